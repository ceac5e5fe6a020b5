"""Writing a session for Gemini CLI, so that it neither deletes nor hides that session or any other.

At each start it deletes the files in its project's folder that it cannot resume, or that were last updated too long
ago; and with each of them, every file whose name ends in the same eight characters of an id.
"""

import os
import re
from datetime import datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from ...errors import InvalidInputError
from ...log import MAIN, Record, View, clock, codec
from ...model import Message
from ..resumer import Resumer, Target
from ..shared.answers import without_answers
from ..shared.fields import IMAGE_TYPES, Json, as_object, obj, objects, text
from ..shared.lines import read_lines
from ..shared.shell import in_folder
from . import layout, outputs, writing
from .documents import header_and_messages
from .lines import SET, calls_in, id_of, is_header, listed_in, parts_of
from .replay import Replay
from .stored import Stored

_ID = re.compile(r"(?!latest\Z|\d+\Z)\w[\w-]{0,200}", re.ASCII)
"""It takes a number for a place in its list."""
_FRESH = timedelta(hours=12)
"""Users can have it keep sessions for as little as a day."""
_OWN_FIELDS = ("sessionId", "projectHash", "startTime", "lastUpdated", "kind")


class GeminiResumer(Resumer):
    name = "gemini"
    file_types = IMAGE_TYPES - {"image/gif"} | {"application/pdf"}
    max_tokens = 120_000
    id_form = _ID

    def write(self, turns: list[Message], target: Target) -> list[Record]:
        lines = [_new_header(target), *writing.messages(turns, target.session_id)]
        return [Record(MAIN, position, codec.encode(line)) for position, line in enumerate(lines)]

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        stored = Stored.of(view, before)
        if not _is_resumable(stored.replay):
            raise InvalidInputError(
                f"Gemini CLI would delete a copy of session {view.head.key.session_id!r}: it takes each prompt there "
                "for a command, and none has a reply."
            )
        records = [Record(MAIN, 0, codec.encode(_new_header(target)))]
        for record, line in stored.lines:
            settings = {field: value for field, value in obj(line, SET).items() if field not in _OWN_FIELDS}
            if not is_header(line) and (settings or SET not in line):
                body = codec.encode({SET: settings}) if settings else record.body
                records.append(replace(record, slot=len(records), body=body))
        return records + outputs.named_in(view, records)

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        """None at all for a session that it would delete."""
        session_id, stored = view.head.key.session_id, Stored.of(view)
        if not _ID.fullmatch(session_id):
            raise InvalidInputError(f"{session_id!r} is not an id that Gemini CLI can keep in a file name.")
        header = stored.replay.header
        if header.get("kind") == "subagent" or not _is_resumable(stored.replay):
            return {}
        bodies = [record.body for record, _ in stored.as_written()]
        if header.get("sessionId") != session_id or not text(header, "projectHash"):
            bodies.append(codec.encode({SET: {"sessionId": session_id, "projectHash": layout.hash_of(cwd)}}))
        if (updated := clock.parse(text(header, "lastUpdated"))) and updated < _now() - _FRESH:
            bodies.append(codec.encode({SET: {"lastUpdated": clock.iso(_now())}}))
        started = clock.parse(text(header, "startTime")) or clock.to_datetime(view.head.info.created_at)
        chats = layout.project_for(cwd, folder or layout.home_folder()) / layout.CHATS
        new = chats / f"{layout.PREFIX}{clock.iso(started)[:16].replace(':', '-')}-{session_id[:8]}.jsonl"
        # Of several, it resumes the latest. One in the way that is another session's is not complete.
        return {
            max(
                layout.namesakes(chats, session_id[:8]), key=lambda path: _rank(path, session_id), default=new
            ): _joined(bodies)
        }

    def markers(self, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        project = layout.project_for(cwd, folder or layout.home_folder())
        is_older = project.name == layout.hash_of(cwd)
        return {} if is_older else {project / layout.MARKER: os.fsencode(os.path.normcase(cwd))}

    def is_complete(self, path: Path, content: bytes) -> bool:
        theirs, ours = _lines_in(path), _lines_of(content)
        if Replay(theirs).header.get("sessionId") != Replay(ours).header["sessionId"]:
            return False
        # The store may also have messages that are gone, from an earlier state of a document.
        standing = Replay(ours).live
        wanted = {line["id"]: line for line in ours if id_of(line) in standing}
        present = {_fingerprint(message) for line in theirs for message in (line, *listed_in(line))}
        return all(_fingerprint(message) in present for message in wanted.values())

    def is_untouched(self, path: Path, content: bytes) -> bool:
        """But for the time at which it was written."""
        files = (_lines_in(path), _lines_of(content))
        theirs, ours = ([line for line in lines if obj(line, SET).keys() != {"lastUpdated"}] for lines in files)
        return theirs == ours

    def can_load(self, own: dict[Path, bytes], inherited: dict[Path, bytes]) -> bool:
        return bool(own)

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        project = layout.project_of(paths[0]) if paths else None
        if project is None or project.parents[1].name == layout.HOME:
            return in_folder(target.cwd, ["gemini", "--resume", target.session_id])
        return in_folder(target.cwd, ["gemini", "--session-file", str(paths[0])])


def _now() -> datetime:
    return clock.to_datetime(clock.now())


def _new_header(target: Target) -> Json:
    now = clock.iso(_now())
    header = dict(zip(_OWN_FIELDS, (target.session_id, layout.hash_of(target.cwd), now, now, "main"), strict=True))
    return header | ({"summary": codec.well_formed(target.title)} if target.title else {})


def _is_resumable(replay: Replay) -> bool:
    def counts(message: Json) -> bool:
        parts = parts_of(message)
        if message.get("type") == "user":
            return not writing.is_dropped(parts)
        has_content = any(text(part, "text").strip() or "text" not in part for part in parts)
        return message.get("type") == "gemini" and bool(
            has_content or calls_in(message) or objects(message, "thoughts")
        )

    return any(map(counts, replay.live.values()))


def _rank(path: Path, session_id: str) -> tuple[bool, bool, str]:
    replay = Replay(_lines_in(path))
    return replay.header.get("sessionId") == session_id, _is_resumable(replay), text(replay.header, "lastUpdated")


def _lines_in(path: Path) -> list[Json]:
    if path.suffix != ".json":
        return [line.entry for line in read_lines(path, [])]
    try:
        header, messages = header_and_messages(path)
    except InvalidInputError:
        return []
    return [header, *messages]


def _lines_of(content: bytes) -> list[Json]:
    return [as_object(codec.parse_json(body)) for body in content.split(b"\n") if body]


def _joined(bodies: list[bytes]) -> bytes:
    return b"".join(map(codec.to_line, bodies))


def _fingerprint(line: Json) -> bytes:
    return codec.fingerprint(without_answers(line))
