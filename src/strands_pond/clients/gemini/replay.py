"""Replaying a session's lines as Gemini CLI does, and noting on the way which messages only repeat others."""

from collections.abc import Container, Iterable
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from ..shared.fields import Json, obj, objects, text, texts
from .lines import (
    PATCH,
    REWIND,
    SET,
    SPOKEN,
    call_id,
    calls_in,
    id_of,
    is_made_up,
    listed_in,
    parts_of,
    responses_in,
    results_in,
    settings_in,
    updates_in,
)
from .messages import ACKNOWLEDGEMENT, is_instruction, read


class Opening(NamedTuple):
    prompt: Json
    reply: str
    """The words of the first reply that has any."""


class Outline(NamedTuple):
    """What is the same in a message's copy. That may have its results cut short, and its text in other pieces."""

    type: str
    calls: tuple[str, ...]
    words: str

    @classmethod
    def of(cls, given: Json) -> "Outline":
        message = read({"type": given["type"], "content": given.get("content")})
        calls = map(call_id, (*calls_in(given), *responses_in(parts_of(given))))
        return cls(given["type"], tuple(calls), "".join(message.text.split()) if message else "")


class Replay:
    """`redacted` has the ids of the messages that no longer say what the client wrote."""

    def __init__(self, lines: Iterable[Json] = (), redacted: Container[str] = ()) -> None:
        self.header: Json = {}
        self.last_updated = ""
        """The latest that any header has had."""
        self.live: dict[str, Json] = {}
        """The messages that stand, by id and in order."""
        self.originals: dict[str, str] = {}
        """For each message that repeats an earlier one under a new id, the id of the first that said it."""
        self.summaries: set[str] = set()
        self.loaded: set[str] = set()
        """The messages that came from a checkpoint, which may be another session's."""
        self.openings: list[Opening] = []
        """Each way that the conversation has at some time begun."""
        self.redacted = redacted
        self._callers: dict[str, str] = {}
        self._holders: dict[str, str] = {}
        """By a call's id, the message that made it and the first that had its result."""
        for line in lines:
            self.play(line)

    def play(self, line: Json) -> None:
        if id_of(line):
            self._put(line)
        elif isinstance(line.get(REWIND), str):
            # An id that it does not know takes everything back.
            while self.live and self.live.popitem()[0] != line[REWIND]:
                pass
        elif patch := obj(line, PATCH):
            for update in updates_in(line):
                self._update(update)
            self._remove(set(texts(patch, "removeIds")))
            for message_id in texts(patch, "orderIds"):
                if message := self.live.pop(message_id, None):
                    self.live[message_id] = message
        else:
            self._set(line)
        self._note_opening(line)

    def kept_in(self, messages: Iterable[Json]) -> list[Json]:
        """If they begin with a summary, that and what its compaction wrote again."""
        turns = list(filter(_is_turn, messages))
        if not turns or id_of(turns[0]) not in self.summaries:
            return []
        kept = list(takewhile(lambda message: not message.get("model"), turns))
        # What a model then answers was said afterwards.
        return kept[:-1] if len(kept) < len(turns) and kept and kept[-1]["type"] == "user" else kept

    def _note_opening(self, line: Json) -> None:
        last = self.openings[-1] if self.openings else None
        if last and id_of(last.prompt) in self.live and (last.reply or not _reply_in(line)):
            return
        messages = iter(self.live.values())
        if prompt := next(filter(_is_prompt, messages), None):
            self.openings.append(Opening(prompt, next(filter(None, map(_reply_in, messages)), "")))

    def _put(self, message: Json) -> None:
        if message.get("type") == "gemini":
            self._note_reply(message)
        else:
            self._note_results(message)
        self.live[message["id"]] = message

    def _note_reply(self, reply: Json) -> None:
        for name in map(call_id, calls_in(reply)):
            # Where calls have no ids of their own, a later one may have the same name.
            if self._callers.get(name) != reply["id"]:
                self._callers[name] = reply["id"]
                self._holders.pop(name, None)
        self._holders.update(dict.fromkeys(results_in(reply), id_of(reply)))
        if self.live and reply["id"] not in self.live and _is_acknowledgement(reply):
            self.summaries.add(next(reversed(self.live)))

    def _note_results(self, message: Json) -> None:
        parts = parts_of(message)
        holders = [self._holders.setdefault(call_id(response), message["id"]) for response in responses_in(parts)]
        if holders and message["id"] not in holders and not any("text" in part for part in parts):
            self.originals.setdefault(message["id"], self.originals.get(holders[0]) or holders[0])

    def _update(self, update: Json) -> None:
        if message := self.live.get(update["id"]):
            new = {
                text(call, "id"): {"result": call["result"]}
                for call in objects(update, "toolCalls")
                if "result" in call
            }
            calls = [call | new.get(text(call, "id"), {}) for call in objects(message, "toolCalls")]
            content = update.get("content", message.get("content"))
            self.live[update["id"]] = {**message, "content": content, "toolCalls": calls}

    def _set(self, line: Json) -> None:
        settings, listed = settings_in(line), listed_in(line)
        self.header |= settings
        self.last_updated = max(self.last_updated, text(settings, "lastUpdated"))
        for message in listed:
            self._put(message)
        if isinstance(obj(line, SET).get("messages"), list):
            kept = {message["id"]: message for message in listed}
            self._remove(self.live.keys() - kept.keys())
            self.live = kept

    def _remove(self, ids: set[str]) -> None:
        if not ids:
            return
        spoken = list(filter(_is_turn, self.live.values()))
        gone = [message for message in spoken if message["id"] in ids]
        rest = spoken[len(gone) :]
        # An export does not show the removal, so that comes only after its later turns.
        if ids.isdisjoint(map(id_of, rest)):
            rest = self.kept_in(rest) or rest
        # A compaction writes what it keeps again, with new ids and no model, and then removes all that was before.
        if not any(message["id"] in ids or message.get("model") for message in rest):
            self._note_copies(gone, [message for message in rest if message["id"] not in self.summaries])
            # `/chat resume` does the same with all of a checkpoint.
            if any(map(is_made_up, rest)):
                self.loaded |= {message["id"] for message in rest} - self.originals.keys()
        for message_id in ids:
            self.live.pop(message_id, None)

    def _note_copies(self, gone: list[Json], new: list[Json]) -> None:
        outline_at = cache(lambda place: Outline.of(gone[place]))
        end = len(gone)
        for message in (message for message in reversed(new) if not _is_acknowledgement(message)):
            kind, calls, words = Outline.of(message)
            for place in reversed(range(end)):
                original, outline = id_of(gone[place]), outline_at(place)
                may_differ = bool(calls) or original in self.redacted or message["id"] in self.redacted
                if (outline.type, outline.calls) == (kind, calls) and (outline.words == words or may_differ):
                    self.originals[message["id"]], end = self.originals.get(original, original), place
                    break


def _is_acknowledgement(message: Json) -> bool:
    return "model" not in message and parts_of(message) == [{"text": ACKNOWLEDGEMENT}]


def _is_context(message: Json) -> bool:
    parts = parts_of(message)
    return bool(parts) and all(map(is_instruction, parts))


def _is_turn(message: Json) -> bool:
    return message.get("type") in SPOKEN and not _is_context(message)


def _is_prompt(message: Json) -> bool:
    return message.get("type") == "user" and not _is_context(message)


def _reply_in(line: Json) -> str:
    return Outline.of(line).words if line.get("type") == "gemini" else ""
