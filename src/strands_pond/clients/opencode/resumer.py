"""Writing a session as a file that the installed opencode can import."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import platformdirs

from ...errors import InvalidInputError
from ...log import MAIN, Record, View, clock, codec
from ...model import Message
from ..conversion.note import is_note
from ..conversion.turns import has_content, mend
from ..resumer import Resumer, Target
from ..shared.fields import IMAGE_TYPES, Json, as_object, obj, objects, text
from ..shared.lines import read_whole
from ..shared.shell import in_folder
from . import entries, installed, writing
from .entries import INFO, fields_of, id_of, session_in, standing, version_in

_IMPORT_COMMANDS = {1: ["opencode", "import"], 2: ["opencode", "session", "import"]}


class OpencodeResumer(Resumer):
    name = "opencode"
    file_types = IMAGE_TYPES | {"application/pdf"}
    id_form = re.compile(r"ses_[0-9A-Za-z_]{1,64}")

    def new_id(self, seed: str) -> str:
        return f"ses_{codec.digest(seed)[:26]}"

    def write(self, turns: list[Message], target: Target) -> list[Record]:
        version = installed.version() or 1
        session = codec.portable({"title": target.title or "Resumed session"})
        return _new_session(version, session, writing.messages_for(version, turns, target.cwd), target)

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        # The branch is no one's subagent or fork, has nothing to undo, and has not been shared.
        session = _without(session_in(view), "parentID", "fork", "revert", "share")
        messages = list(standing(view, before).values())
        return _new_session(version_in(messages), session, messages, target)

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        session_id = view.head.key.session_id
        version, session, messages = self._export(view, cwd)
        if version == 1:
            _make_importable(messages)
            _name_a_model(session, messages, cwd)
        elif (model := _model_name(session)) and installed.lacks(model, cwd):
            # Given none, opencode 2 chooses for itself.
            del session["model"]
        content = codec.to_line(codec.encode({"info": session, "messages": messages}))
        path = (folder or platformdirs.user_data_path("strands-pond") / "opencode") / f"{session_id}.json"
        if _is_other_export(path, session_id, content):
            path = path.with_stem(f"{session_id}-{codec.digest(content)[:8]}")
        return {path: content}

    def omitted(self, view: View) -> Counter[str]:
        live = standing(view, None)
        return Counter() if installed.version() in (None, version_in(live.values())) else self._converted(live)[1]

    def is_blocked(self, view: View, cwd: str, in_place: bool) -> bool:
        """opencode's import does not replace a session that it has, which may lack turns or have others."""
        from .database import message_ids

        version, _, messages = self._export(view, cwd)
        if not (there := message_ids(installed.database(), view.head.key.session_id, version)):
            return False
        if not in_place:
            return not there <= set(map(id_of, messages))
        # An upgraded database has the session under the ids that it had before.
        return not any(id_of(last) in there for last in (*messages[-1:], *list(standing(view, None).values())[-1:]))

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        version = installed.version() or (version_in(objects(_read_export(paths[0]), "messages")) if paths else 1)
        importing = [*_IMPORT_COMMANDS[version], *map(str, paths)]
        return in_folder(target.cwd, importing, ["opencode", "--session", target.session_id])

    def _export(self, view: View, cwd: str) -> tuple[int, Json, list[Json]]:
        """The session for the version that is installed. Neither can import the other's."""
        session_id = view.head.key.session_id
        session, live = _without(session_in(view), "revert"), standing(view, None)
        messages = list(live.values())
        own = version_in(messages)
        version = installed.version() or own
        if version != own:
            turns, _ = self._converted(live)
            messages = writing.messages_for(version, turns, cwd)
            writing.give_new_ids(messages, session_id, session_id + codec.to_json(messages))
            session = {name: session[name] for name in ("id", "title", "time", "model") if name in session}
        return version, _completed(version, session, cwd), messages

    def _converted(self, live: dict[str, Json]) -> tuple[list[Message], Counter[str]]:
        """The turns to write for another version, and what they lack."""
        context = entries.context(live)
        turns, omitted = mend(context, self.file_types)
        unsent = (entries.read(live[name]) for name in live.keys() - {message.id for message in context})
        omitted += Counter(unsent_message=sum(has_content([message]) for message in unsent if message))
        # If another client began the session, the note that says so still holds.
        for turn in turns[:1]:
            turn.parts += [part for message in context for part in message.parts if is_note(part)]
        return turns, omitted


def _without(session: Json, *names: str) -> Json:
    return {name: value for name, value in session.items() if name not in names}


def _new_session(version: int, session: Json, messages: list[Json], target: Target) -> list[Record]:
    now = clock.now() // 1000
    session = _without(session, "directory", "location")
    session.update(id=target.session_id, time={"created": now, "updated": now})
    writing.give_new_ids(messages, target.session_id, target.session_id)
    records = [Record(MAIN, number, codec.encode(message)) for number, message in enumerate(messages)]
    return [Record(MAIN, INFO, codec.encode(_completed(version, session, target.cwd))), *records]


def _completed(version: int, session: Json, cwd: str) -> Json:
    """A session's `info`, with all that this version's import requires."""
    if version == 1:
        return {"slug": "resumed", "title": "Resumed session", "version": "0.0.0", "directory": cwd} | session
    required = {"projectID": "global", "cost": 0, "tokens": writing.no_tokens(), "location": {"directory": cwd}}
    # It refuses a subagent whose parent it lacks.
    return required | _without(session, "parentID")


def _make_importable(messages: list[Json]) -> None:
    """Add the fields that opencode 1 has come to require since it first wrote sessions."""
    prompt_id = ""
    for info in map(fields_of, messages):
        info.setdefault("agent", text(info, "mode") or "build")
        if info.get("role") == "user":
            prompt_id = text(info, "id")
            info.setdefault("model", {"providerID": writing.PROVIDER, "modelID": writing.MODEL})
        else:
            info.setdefault("mode", info["agent"])
            info.setdefault("parentID", prompt_id)


def _name_a_model(session: Json, messages: list[Json], cwd: str) -> None:
    """opencode 1 goes on with the session's model, or in older releases the last prompt's, and never its default."""
    prompt = next((info for info in map(fields_of, reversed(messages)) if info.get("role") == "user"), {})
    own = _model_name(session) or _model_name(prompt)
    if own and not own.startswith(f"{writing.PROVIDER}/"):
        # A conversation that has a model goes to another only if the user chose that.
        model = installed.chosen_model(cwd) if installed.lacks(own, cwd) else None
    else:
        model = installed.chosen_model(cwd) or installed.any_model(cwd)
    if model:
        provider, _, name = model.partition("/")
        if "model" in session:
            session["model"] = {"providerID": provider, "id": name}
        prompt["model"] = {"providerID": provider, "modelID": name}


def _model_name(holder: Json) -> str:
    model = obj(holder, "model")
    name = text(model, "id") or text(model, "modelID")
    return name and f"{text(model, 'providerID')}/{name}"


def _is_other_export(path: Path, session_id: str, content: bytes) -> bool:
    """Whether an earlier resume left the session there, as it was then."""
    export = _read_export(path)
    return obj(export, "info").get("id") == session_id and path.read_bytes() != content


def _read_export(path: Path) -> Json:
    with suppress(OSError, InvalidInputError):
        return as_object(read_whole(path))
    return {}
