"""Claude Code. A transcript is one JSON entry a line, linked by `parentUuid`."""

from collections.abc import Callable, Container, Iterable
from functools import partial

from ...errors import InvalidInputError
from ...log import MAIN, Info, Record, View, codec, stream_forwards
from ...model import Message
from ..base import Client, Echo
from ..importer import Importer
from ..shared.fields import Json, object_in, text
from ..shared.rewriting import Rewriter
from . import echoes, entries, forks, noting, reading, redaction, spills
from .context import context
from .resumer import ClaudeResumer
from .server import ClaudeOnServer


class Claude(Client):
    source = entries.SOURCE
    name = "Claude Code"
    revision = 1
    free_fields = ("input", "toolUseResult")
    resumer = ClaudeResumer()
    on_server = ClaudeOnServer()

    def importer(self) -> type[Importer]:
        from .importer import ClaudeImporter

        return ClaudeImporter

    def read(self, record: Record) -> Message | None:
        return reading.read(record)

    def reader(self, view: View) -> Callable[[Record], Message | None]:
        return partial(reading.read_in_session, view)

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        if before and before.stream != MAIN:
            raise InvalidInputError(
                f"Message {before.message_id!r} is a subagent's. Branch at one of the main agent's."
            )
        return context(view, before)

    def is_subagent(self, stream: str) -> bool:
        return stream != MAIN

    def entry_id(self, record: Record) -> str:
        return text(object_in(record), "uuid")

    def describe(self, view: View) -> Info:
        return noting.described(view)

    def repairs(self, view: View) -> list[Record]:
        return noting.repairs(view)

    def identified(self, view: View) -> Iterable[tuple[Record, str]]:
        return forks.identified((record, object_in(record)) for record in stream_forwards(view, MAIN))

    def copies(self, view: View, held: Container[str]) -> list[Record]:
        return forks.copies(((record, object_in(record)) for record in stream_forwards(view, MAIN)), held)

    def exported_values(self, view: View) -> Iterable[tuple[str, bytes]]:
        return spills.files(view)

    def rewrite(self, record: Record, rewriter: Rewriter) -> bytes:
        # A spilled file is nothing but output.
        old = codec.decode(record.body)
        new = rewriter.visit(old, "" if isinstance(record.slot, int) else "output")
        return record.body if new is old else codec.encode(new)

    def mend(self, old: Json, new: Json, replacement: str) -> Json:
        return redaction.mend(old, new, replacement)

    def owner_of(self, holder: Json) -> str:
        return echoes.owner_of(holder)

    def echo_in(self, entry: Record) -> Echo | None:
        return echoes.echo_in(object_in(entry))

    def attached(self, view: View, entry: Record) -> list[Record]:
        return spills.named_in(view, [entry])

    def completed_by(self, view: View, values: list[Record]) -> list[Record]:
        return spills.results_in(view, values)
