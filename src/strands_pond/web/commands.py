"""Commands for the reader to paste into a shell, where an id stays an id."""

import os
import shlex

from ..errors import AmbiguousError
from ..model import Session
from ..pond import Pond


def resume_commands(pond: Pond, session: Session, is_usual_store: bool) -> dict[str, str]:
    """By the client to resume in. There are none for an id that no command line can hold."""
    options = [] if is_usual_store else ["--url", pond.url]
    if pond.confined_to or _is_ambiguous(pond, session):
        options += ["--project", session.project]
    if not all(map(_is_argument, [*options, session.id])):
        return {}

    def words(target: str) -> list[str]:
        return ["--to", target, "--", session.id] if session.id.startswith("-") else [session.id, "--to", target]

    return {
        target: " ".join(map(_quoted, ["strands-pond", *options, "resume", *words(target)]))
        for target in pond.resume_targets(session.source)
    }


def _is_ambiguous(pond: Pond, session: Session) -> bool:
    try:
        return pond.session(session.id).project != session.project
    except AmbiguousError:
        return True


def _is_argument(word: str) -> bool:
    try:
        return b"\0" not in os.fsencode(word)
    except UnicodeEncodeError:
        return False


def _quoted(word: str) -> str:
    if not word.isprintable():
        # A terminal acts on a control character that is pasted, even inside quotes.
        return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
    # In fish a backslash escapes inside single quotes too, so it is written outside them.
    return shlex.quote(word).replace("\\", r"'\\'")
