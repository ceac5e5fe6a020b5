"""Strands sessions: a stream for each agent, with its messages as entries and its state as values."""

import re
from collections.abc import Iterator

from ...errors import InvalidInputError, worded
from ...log import MAIN, Record, View, all_entries, clock, codec
from ...model import Message, Part, Usage
from ..base import Client
from ..importer import Importer
from ..server import ServerLayout
from ..shared.fields import Json, as_object, objects, text
from ..shared.rewriting import Rewriter
from . import agent, interrupts, redaction, rewinding, slots, snapshots
from .drafts import identity_of
from .messages import other_usage, to_message
from .resumer import StrandsResumer

_EXTENSION = re.compile(r"\.\w+$")


class _OnServer(ServerLayout):
    may_redact_prompts = True
    has_distinct_times = False


class Strands(Client):
    source = slots.SOURCE
    name = "Strands"
    has_global_ids = False
    free_fields = ("input", "json", "state", "reason", "response", "custom", "app_data", "shared_context")
    repeats_text = False
    may_wait = True
    resumer = StrandsResumer()
    on_server = _OnServer()
    offloaded_call = staticmethod(slots.offloaded_call)
    waiting = staticmethod(interrupts.waiting)
    waiting_in = staticmethod(interrupts.waiting_in)

    def importer(self) -> type[Importer]:
        from .importer import StrandsImporter

        return StrandsImporter

    def read(self, record: Record) -> Message | None:
        if isinstance(record.slot, str):
            return _stored_value(record.slot, record.body) if record.slot.startswith(slots.STORAGE) else None
        entry = slots.entry_in(record)
        message = to_message(as_object(entry.message))
        message.created_at = clock.parse(entry.created_at)
        if notes := as_object(entry.notes):
            message.model = text(notes, slots.MODEL) or None
            if others := other_usage(objects(notes, slots.OTHERS)):
                message.usage = message.usage or Usage()
                message.usage.others = others
        return message

    def entry_id(self, record: Record) -> str:
        return identity_of(as_object(slots.message_in(record)))

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        stream = _stream(view, before.stream if before else agent_id)
        window, saved = agent.window_before(view, stream, before)
        summary = [saved.summary] if saved and saved.summary and not saved.is_exact else []
        messages = [to_message(message, for_model=True) for message in summary]
        for placed in window:
            messages.append(to_message(placed.message, for_model=True))
            messages[-1].id = Record(stream, placed.position, b"").message_id
        return messages

    def rewind(self, view: View, before: Record) -> list[Record]:
        return rewinding.rewind(view, before)

    def identified(self, view: View) -> Iterator[tuple[Record, str]]:
        # A branch keeps each message's place and time.
        return ((entry, f"{entry.message_id} {slots.entry_in(entry).created_at}") for entry in all_entries(view))

    def exported_values(self, view: View) -> Iterator[tuple[str, bytes]]:
        for stream in filter(None, view.streams()):
            if (saved := agent.load(view, stream)) and saved.state:
                yield f"agents/{stream}/state.json", codec.to_json(saved.state).encode()
        for key in (name.removeprefix(slots.STORAGE) for name in view.names(MAIN, slots.STORAGE)):
            # A snapshot is the same messages and state again.
            if not (to := snapshots.place(key)).agent_id:
                yield f"storage/{key}", snapshots.read_value(view, key, to) or b""

    def rewrite(self, record: Record, rewriter: Rewriter) -> bytes:
        return redaction.rewrite(record, rewriter)

    def mend(self, old: Json, new: Json, replacement: str) -> Json:
        return redaction.mend(old, new, replacement)

    def attached(self, view: View, entry: Record) -> list[Record]:
        return list(redaction.attached(view, entry))

    def quoting(self, view: View, entry: Record) -> list[Record]:
        return list(redaction.quoting(view, entry))

    def is_outdated(self, view: View, record: Record) -> bool:
        return redaction.is_outdated(view, record)


def _stream(view: View, agent_id: str | None) -> str:
    agents = [stream for stream in view.streams() if view.end(stream)]
    if agent_id is None and len(agents) <= 1:
        return agents[0] if agents else slots.DEFAULT_AGENT
    if (agent_id or slots.DEFAULT_AGENT) not in agents:
        raise InvalidInputError(
            f"Name one of the session's agents in {worded('agent_id', '--agent')}: {', '.join(map(repr, agents))}."
        )
    return agent_id or slots.DEFAULT_AGENT


def _stored_value(name: str, body: bytes) -> Message | None:
    """A `Storage` value as the SDK searches it: its key without the extension, and its text."""
    data = codec.decode(body)
    if not isinstance(data, bytes):
        return None
    key = _EXTENSION.sub("", name.removeprefix(slots.STORAGE))
    is_binary = b"\0" in data[:1024]
    return Message("system", [Part("text", key), Part("text", "" if is_binary else data.decode(errors="replace"))])
