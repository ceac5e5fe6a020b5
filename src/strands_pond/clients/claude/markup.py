"""Telling the user's words from what Claude Code writes in the user's name."""

import re

from ...model import Part
from .kinds import SETTING_COMMANDS

_COMMAND = re.compile(r"\s*<command-(name|message)>")
_SHELL_INPUT = "<bash-input>"
_WORK = re.compile(r"\s*<(?:task-notification|bash-std\w+|ide_selection)>")
_NOISE = re.compile(
    r"\s*(?:<(?:local-command-\w+|user-prompt-submit-hook|session-start-hook|system-reminder|ide_\w+)>|"
    r"\[Request interrupted by user)"
)
_EDITOR_CONTEXT = re.compile(r"\s*<(ide_\w+)>")
_REMINDER_START, _REMINDER_END = "<system-reminder>", "</system-reminder>"


def user_parts(said: str) -> list[Part]:
    """The user's words, apart from the client's that share a block with them."""
    if "<" not in said and "[" not in said:
        return [Part("text", said)]
    if _COMMAND.match(said):
        typed = typed_command(said)
        return [Part("text", typed or said, injected=not typed)]
    if said.startswith(_SHELL_INPUT):
        return [Part("text", "!" + _element(said, "bash-input"))]
    parts, start = [], 0
    while (opening := _EDITOR_CONTEXT.match(said, start)) and (end := said.find(f"</{opening[1]}>", start)) >= 0:
        end += len(f"</{opening[1]}>")
        parts.append(Part("text", said[start:end].strip(), injected=True))
        start = end
    return [*parts, *_without_reminders(said[start:].strip())] if parts else _without_reminders(said)


def typed_command(said: str) -> str:
    """The slash command as it was typed, if this is one that asks something of the model."""
    if not (opening := _COMMAND.match(said)):
        return ""
    name = (_element(said, "command-name") or _element(said, "command-message")).removeprefix("/")
    arguments = _element(said, "command-args")
    # Claude puts the message first in a command that expands to a prompt, and the name first in one that it runs.
    is_request = opening[1] == "message" or (arguments and name not in SETTING_COMMANDS)
    return f"/{name} {arguments}".strip() if is_request else ""


def is_work(injected: str) -> bool:
    """Whether it is the output of a command or a task, or a selection in the editor. The next model needs those."""
    return bool(_WORK.match(injected))


def is_noise(injected: str) -> bool:
    return bool(_NOISE.match(injected)) and not is_work(injected)


def as_reminder(injected: str) -> str:
    return f"{_REMINDER_START}\n{injected}\n{_REMINDER_END}"


def _element(said: str, name: str) -> str:
    return said.partition(f"<{name}>")[2].rpartition(f"</{name}>")[0].strip()


def _without_reminders(said: str) -> list[Part]:
    if _WORK.match(said) or (_NOISE.match(said) and not said.lstrip().startswith(_REMINDER_START)):
        return [Part("text", said, injected=True)]
    if _REMINDER_END not in said:
        return [Part("text", said)] if said else []
    parts = []
    *closed, rest = said.split(_REMINDER_END)
    for piece in closed:
        before, start, reminder = piece.partition(_REMINDER_START)
        parts += [Part("text", before.strip()), Part("text", start + reminder + _REMINDER_END, injected=True)]
    return [part for part in [*parts, Part("text", rest.strip())] if part.text]
