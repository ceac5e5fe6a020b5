"""Storing many messages quickly, without running an agent."""

from strands_pond.clients.strands import slots
from strands_pond.clients.strands.agent import new_info
from strands_pond.log import Change, Key, Record

from .agents import said


def conversation(lines, at=""):
    """A plan that appends these messages. Strings are the user's and the assistant's in turn."""

    def message(line, position):
        return said(("user", "assistant")[position % 2], line) if isinstance(line, str) else line

    def plan(view):
        start = view.end("default") if view else 0
        records = [
            slots.entry("default", position, message(line, position), at) for position, line in enumerate(lines, start)
        ]
        values = [] if view else [Record("default", name, b"{}") for name in (slots.STATE, slots.INTERNALS)]
        return Change(records + values, None if view else new_info())

    return plan


def store_lines(pond, sessions, project="default", at=""):
    """`sessions` maps each session's id to its lines."""
    writes = [(Key(project, name), conversation(lines, at)) for name, lines in sessions.items()]
    for outcome in pond._scope.writer.write_many(writes):
        if isinstance(outcome, Exception):
            raise outcome
