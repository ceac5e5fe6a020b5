"""Leaving an erased thread's text out of a fork of it."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice
from pathlib import Path

from ...model import Message
from ..shared import lines
from ..shared.fields import objects, text
from .copies import end_of_first_write, extent_of_copy, identity, identity_of
from .items import is_prompt, read_item
from .lines import Line, parse
from .messages import is_summary, read_line

_Turn = list[tuple[lines.Line, Line]]


def length_of_copy(path: Path, still_held: Container[str], is_stored: bool) -> int:
    """How many of the file's lines may be another thread's. Where the file does not tell, it errs towards more."""

    def read() -> Iterator[Line]:
        return (parse(line.entry) for line in lines.read_lines(path, []))

    at_least, at_most = extent_of_copy(read())
    if at_least == at_most:
        return at_most
    if is_stored:
        # What follows a reply that the store has was said since.
        replies = (n for n, line in enumerate(read()) if _is_reply(line) and identity(line) in still_held)
        at_most = min(max(replies, default=at_most) + 1, at_most)
    return min(end_of_first_write(read()) or at_most, at_most)


def without_erased(file: Iterator[lines.Line], copied: int, still_held: Container[str]) -> Iterator[lines.Line]:
    """The header, the copied turns that the store has anyway, and the thread's own.

    A compaction repeats earlier prompts and sums up their turns. Without one, Codex sends the thread's own in full.
    """
    yield next(file)
    own, is_whole = set[str](), True
    for turn in _turns(islice(file, max(copied - 1, 0))):
        names = [identity(line) for _, line in turn if (message := read_line(line)) and not _is_setting(message)]
        if names and all(name in still_held for name in names) and (is_whole or not _compactions(turn)):
            yield from (raw for raw, _ in turn)
        else:
            is_whole &= not names
    for turn in _turns(file):
        own.update(filter(None, (identity(line) for _, line in turn if is_prompt(read_line(line)))))
        retold = (name for line in _compactions(turn) for name in _prompts_in(line))
        is_clean = is_whole and all(name in own or name in still_held for name in retold)
        yield from (raw for raw, line in turn if is_clean or not (line.kind == "compacted" or is_summary(line)))


def _turns(file: Iterable[lines.Line]) -> Iterator[_Turn]:
    turn: _Turn = []
    for raw in file:
        if is_prompt(read_line(line := parse(raw.entry))):
            yield turn
            turn = []
        turn.append((raw, line))
    yield turn


def _compactions(turn: _Turn) -> list[Line]:
    return [line for _, line in turn if line.kind == "compacted"]


def _prompts_in(compaction: Line) -> Iterator[str]:
    summary = text(compaction.payload, "message")
    for message in map(read_item, objects(compaction.payload, "replacement_history")):
        if message and is_prompt(message) and not (summary and summary in message.text):
            yield identity_of(message)


def _is_reply(line: Line) -> bool:
    return line.payload.get("role") == "assistant"


def _is_setting(message: Message) -> bool:
    """Whether it is instructions, which Codex words afresh for a subagent."""
    return message.role == "system" and not message.unknown
