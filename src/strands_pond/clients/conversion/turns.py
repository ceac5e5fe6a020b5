"""Making any client's conversation one that every model API accepts."""

import re
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from ...log import clock, codec
from ...model import Message, Part, Role
from . import media, note

NO_RESULT = "The call was interrupted before it returned."
NO_OUTPUT = "(no output)"
ONLY_FILES = "(The result is a file.)"
ONLY_DOCUMENTS = "(See the attached file.)"
OPENING = "(The conversation so far follows.)"

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")
"""The one form that every API takes, since Mistral takes no other."""
_TICK = timedelta(milliseconds=1)


def mend(messages: list[Message], file_types: frozenset[str]) -> tuple[list[Message], Counter[str]]:
    """Alternating user and assistant turns, each call answered in the next turn; and what was left out."""
    mender = _Mender(file_types)
    for message in messages:
        mender.omitted.update(message.unknown)
        for part in message.parts:
            mender.add(message, part)
    return mender.finish(), mender.omitted


def has_content(messages: list[Message]) -> bool:
    """Whether there is anything to carry on from."""
    parts = (part for message in messages if message.role != "system" for part in message.parts if not part.injected)
    return any(part.type == "tool_call" or part.data or (part.type == "text" and part.text.strip()) for part in parts)


def input_of(call: Part) -> Any:
    """A call's input as every API takes it: an object, in plain JSON."""
    params = call.params
    return codec.portable(params if isinstance(params, dict) else {"input": params} if params else {})


class _Mender:
    def __init__(self, file_types: frozenset[str]) -> None:
        self.omitted = Counter[str]()
        self._file_types = file_types
        self._turns: list[Message] = []
        self._due: list[Part] = []
        """Results for the calls of the open assistant turn. They are filled in when, and if, they arrive."""
        self._awaited: defaultdict[str, list[Part]] = defaultdict(list)
        self._ids: set[str] = set()

    def add(self, message: Message, part: Part) -> None:
        role: Role = "assistant" if message.role == "assistant" else "user"
        if note.is_note(part):
            return
        if part.injected or message.role == "system":
            self.omitted["injected"] += 1
        elif part.type == "reasoning":
            # It is signed or encrypted for the model that wrote it.
            self.omitted["reasoning"] += 1
        elif part.type == "tool_call":
            self._add_call(message, part)
        elif part.type == "tool_result":
            self._add_result(message, part)
        elif part.type == "file":
            for file in self._taken([part], message, has_room=role == "user"):
                self._open(role, message).parts.append(file)
        elif part.text.strip():
            self._open(role, message).parts.append(Part("text", codec.well_formed(part.text), origin=message.id))

    def finish(self) -> list[Message]:
        if self._due:
            self._open("user", self._turns[-1])
        if self._turns and self._turns[0].role != "user":
            self._turns.insert(0, Message("user", [Part("text", OPENING)], self._turns[0].created_at))
        for turn in self._turns:
            self._limit_files(turn)
        # Clients order by time, and opencode does nothing with a session from the future.
        latest = clock.to_datetime(clock.now() // 1000 * 1000) - _TICK * len(self._turns)
        previous: datetime | None = None
        for turn in self._turns:
            at = min(turn.created_at or previous or latest, latest)
            turn.created_at = previous = at if previous is None else max(at, previous + _TICK)
        return self._turns

    def _open(self, role: Role, source: Message) -> Message:
        if not self._turns or self._turns[-1].role != role:
            self._turns.append(Message(role, self._due, source.created_at, source.model))
            self._due = []
        return self._turns[-1]

    def _add_call(self, message: Message, call: Part) -> None:
        call_id = call.call_id
        while call_id in self._ids or not _CALL_ID.fullmatch(call_id):
            call_id = codec.digest(call_id, str(len(self._ids)))[:9]
        self._ids.add(call_id)
        name = _UNSAFE.sub("_", call.name)[:_LONGEST_NAME] or "tool"
        turn = self._open("assistant", message)
        turn.parts.append(Part("tool_call", call_id=call_id, name=name, params=input_of(call), origin=message.id))
        result = Part("tool_result", NO_RESULT, call_id=call_id, name=name, is_failure=True)
        self._due.append(result)
        self._awaited[call.call_id].append(result)

    def _add_result(self, message: Message, given: Part) -> None:
        awaited = self._awaited[given.call_id]
        if not awaited:
            self.omitted["tool_result"] += 1
            return
        # With a repeated id, the open turn's calls are answered in order, and before any older one.
        result = next((part for part in awaited if any(part is due for due in self._due)), awaited[-1])
        awaited[:] = [part for part in awaited if part is not result]
        # A failure is text alone, to Anthropic's API and to opencode.
        result.files = self._taken(given.files, message, has_room=not given.is_failure)
        result.text = codec.well_formed(given.text) if given.text.strip() else ONLY_FILES if given.files else NO_OUTPUT
        result.is_failure, result.origin = given.is_failure, message.id
        if self._due:
            self._open("user", message)

    def _taken(self, files: list[Part], source: Message, has_room: bool) -> list[Part]:
        """The files that the target can take in this place. The others are counted."""
        taken = [found for file in files if has_room and (found := media.acceptable(file, self._file_types))]
        self.omitted += Counter(file=len(files) - len(taken))
        return [replace(file, origin=source.id) for file in taken]

    def _limit_files(self, turn: Message) -> None:
        room = {True: media.MAX_DOCUMENTS, False: media.MAX_IMAGES}

        def has_room(part: Part) -> bool:
            if part.type != "file":
                return True
            room[is_document := part.media_type == media.PDF] -= 1
            self.omitted += Counter(file=int(room[is_document] < 0))
            return room[is_document] >= 0

        # What the user attached comes before what a tool returned.
        turn.parts = list(filter(has_room, turn.parts))
        for part in turn.parts:
            part.files = list(filter(has_room, part.files))
        kinds = {part.media_type or part.type for part in turn.parts}
        if media.PDF in kinds and "text" not in kinds:
            turn.parts.append(Part("text", ONLY_DOCUMENTS))
