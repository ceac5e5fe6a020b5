"""Codex. A rollout is one `{timestamp, type, payload}` a line."""

from collections.abc import Callable, Container, Iterable

from ...log import INHERITED, MAIN, Info, Record, View
from ...model import Message
from ..base import Client, Echo
from ..importer import Importer
from ..shared.fields import Json
from . import echoes
from .context import context
from .copies import copies, identified
from .headers import OPENING_LINES, described
from .items import UNSENT
from .lines import SOURCE, line_in
from .messages import Reader, read
from .migration import unmarked_repeats
from .resumer import CodexResumer
from .server import CodexOnServer


class Codex(Client):
    source = SOURCE
    name = "Codex"
    revision = 2
    resumer = CodexResumer()
    on_server = CodexOnServer()

    def importer(self) -> type[Importer]:
        from .importer import CodexImporter

        return CodexImporter

    def read(self, record: Record) -> Message | None:
        return read(record)

    def reader(self, view: View) -> Callable[[Record], Message | None]:
        return Reader(view)

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        return context(view, before)

    def describe(self, view: View) -> Info:
        records = view.entries(MAIN, stop=OPENING_LINES)
        # A session that `resume` made has its source's header, or one that says nothing new.
        is_derived = bool(records and records[0].marks & INHERITED)
        return view.head.info if is_derived else described(view.head.info, list(map(line_in, records)))

    def repairs(self, view: View) -> list[Record]:
        return unmarked_repeats(view)

    def identified(self, view: View) -> Iterable[tuple[Record, str]]:
        return identified(view)

    def copies(self, view: View, held: Container[str]) -> list[Record]:
        return copies(view, held)

    def mend(self, old: Json, new: Json, replacement: str) -> Json:
        match new.get("type"):
            case "input_image" | "input_audio":
                return {"type": "input_text", "text": replacement}
            case "reasoning":
                # The encrypted form has the text too. Codex passes over an item of a type that it does not know.
                return {**new, "type": UNSENT, "encrypted_content": None}
        return new

    def owner_of(self, holder: Json) -> str:
        return echoes.owner_of(holder)

    def echo_in(self, entry: Record) -> Echo | None:
        return echoes.echo_in(line_in(entry))
