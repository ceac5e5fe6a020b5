"""Gemini CLI. A session is a header and then one change a line, which have to be replayed in order."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial

from ...log import Info, Record, View
from ...model import Message
from ..base import Client
from ..importer import Importer
from ..shared.fields import Json, text
from ..shared.rewriting import Rewriter
from . import forks, lines, messages, outputs, redaction, stored
from .context import context
from .resumer import GeminiResumer


class Gemini(Client):
    source = lines.SOURCE
    name = "Gemini CLI"
    revision = 1
    free_fields = ("args", "resultDisplay")
    id_fields = ("name", lines.REWIND, "projectHash", "startTime", "lastUpdated", "thoughtSignature")
    resumer = GeminiResumer()

    def importer(self) -> type[Importer]:
        from .importer import GeminiImporter

        return GeminiImporter

    def read(self, record: Record) -> Message | None:
        return messages.read_record(record)

    def reader(self, view: View) -> Callable[[Record], Message | None]:
        return partial(outputs.read_in_session, view)

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        return context(stored.Stored.of(view, before))

    def describe(self, view: View) -> Info:
        return forks.with_roots(view.head.info, stored.Stored.of(view).replay)

    def identified(self, view: View) -> Iterable[tuple[Record, str]]:
        return forks.identified(stored.Stored.of(view))

    def copies(self, view: View, held: Container[str]) -> list[Record]:
        return forks.copies(stored.Stored.of(view), held)

    def exported_values(self, view: View) -> Iterable[tuple[str, bytes]]:
        return outputs.files(view)

    def rewrite(self, record: Record, rewriter: Rewriter) -> bytes:
        return redaction.rewritten(record, rewriter)

    def mend(self, old: Json, new: Json, replacement: str) -> Json:
        return redaction.mend(old, new, replacement)

    def owner_of(self, holder: Json) -> str:
        return text(holder, "id") if "content" in holder or "toolCalls" in holder else ""

    def copies_of_redacted(self, view: View, new: Sequence[Record]) -> Iterable[str]:
        return redaction.copies_of_redacted(view, new)

    def attached(self, view: View, entry: Record) -> list[Record]:
        return redaction.repeats_of(stored.Stored.of(view), entry) + outputs.named_in(view, [entry])

    def quoting(self, view: View, entry: Record) -> list[Record]:
        return redaction.changes_to(stored.Stored.of(view), entry)

    def completed_by(self, view: View, values: list[Record]) -> list[Record]:
        return outputs.results_in(view, values)
