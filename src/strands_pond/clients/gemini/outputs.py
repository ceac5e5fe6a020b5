"""Tool output that is too large for a session's file. Gemini CLI saves it apart, and keeps only its start and end.

Each is a value of the session, named for its call. The files that it saves later, as it shortens old results, hold
nothing that the session lacks.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, Record, View, codec, stream_forwards, value_of
from ...model import Message, Part
from ..shared.answers import document_without_answers
from ..shared.lines import read_bytes
from .messages import read_record

FOLDER = "tool-outputs"

_NOTICE = re.compile(rf"{FOLDER}[/\\](?:(session-[\w-]+)[/\\])?([\w-]+\.txt)", re.ASCII)


def name_of(call_id: str) -> str:
    return f"{FOLDER}/{_file_name(call_id)}"


def saved_for(project: Path, problems: list[str], message: Message) -> Iterator[Record]:
    """The whole of each result that was cut short. It is looked for in this project, which may have been moved."""
    for part in _shortened(message):
        notices = _NOTICE.findall(part.text)
        # A tool may have printed the path of any other file.
        own = [project / FOLDER / folder / name for folder, name in notices if name.endswith(_file_name(part.call_id))]
        try:
            # So may a link lead to one.
            if own and own[0].is_file() and own[0].resolve().is_relative_to(project.resolve() / FOLDER):
                output = document_without_answers(read_bytes(own[0])).decode(errors="surrogateescape")
                yield Record(MAIN, name_of(part.call_id), codec.encode(output, "the output"))
        except (InvalidInputError, OSError) as error:
            problems.append(f"{own[0]}: {getattr(error, 'strerror', error)}")


def read_in_session(view: View, record: Record) -> Message | None:
    message = read_record(record)
    for part in _shortened(message):
        part.text = value_of(view, MAIN, name_of(part.call_id), part.text)
    return message


def files(view: View) -> Iterator[tuple[str, bytes]]:
    return ((name, value_of(view, MAIN, name).encode(errors="surrogateescape")) for name in view.names(MAIN, FOLDER))


def named_in(view: View, entries: Iterable[Record]) -> list[Record]:
    """The outputs that the session has for these entries' results."""
    return list(filter(None, (view.get(MAIN, name) for name in sorted(set[str]().union(*map(_names_in, entries))))))


def results_in(view: View, outputs: Iterable[Record]) -> list[Record]:
    names = {output.slot for output in outputs}
    return [entry for entry in stream_forwards(view, MAIN) if names & _names_in(entry)] if names else []


def _names_in(entry: Record) -> set[str]:
    message = read_record(entry) if FOLDER.encode() in entry.body else None
    return {name_of(part.call_id) for part in _shortened(message)}


def _shortened(message: Message | None) -> list[Part]:
    parts = message.parts if message else ()
    return [part for part in parts if part.type == "tool_result" and part.call_id and FOLDER in part.text]


def _file_name(call_id: str) -> str:
    """How the name of a call's file ends."""
    return re.sub(r"[^a-z0-9_-]", "_", call_id.lower())[-200:] + ".txt"
