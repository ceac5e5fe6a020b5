"""What a client's folder provides: first of all, the meaning of its records."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from ..errors import UnsupportedError
from ..log import MAIN, Info, Record, View, codec
from ..model import Message, Role
from .importer import Importer
from .resumer import Resumer
from .server import ServerLayout
from .shared.fields import Json
from .shared.rewriting import Rewriter


class Echo(NamedTuple):
    roles: Sequence[Role]
    directions: Sequence[int] = (-1, 1)
    """Whether the message comes before its echo, or after."""


class Client:
    """One program. Each default is that of a program of which nothing is known."""

    source = ""
    """Its name as pond spells it, which is also the name of its records' format."""
    name = ""
    """Its name as people write it."""
    has_global_ids = True
    """Whether an id means one session wherever it is found. An application's own ids mean one only in a project."""
    revision = 0
    """Raise it when `describe` or `repairs` learns something. The next import then applies both to older sessions."""
    free_fields: tuple[str, ...] = ("input", "arguments")
    """The fields of its records whose shape is up to a user or a tool."""
    id_fields: tuple[str, ...] = ()
    """The fields that hold an id or structure, though their names do not show it. No redaction edits them."""
    repeats_text = True
    """Whether its bookkeeping entries may repeat what was said."""
    may_wait = False
    """Whether its sessions can stop for an answer to an interrupt."""
    resumer: Resumer | None = None
    """None for a client that is only imported from."""
    on_server = ServerLayout()
    offloaded_call: Callable[[str], str | None] | None = None
    """If it keeps tool results among a project's loose values: given a value's name, the id of its call."""

    def importer(self) -> type[Importer]:
        """A method, so that only an import loads the code."""
        return Importer

    def read(self, record: Record) -> Message | None:
        """The record's message, or None if it is bookkeeping. It takes any JSON, since odd records are kept."""
        return None

    def entry_id(self, record: Record) -> str:
        """What its adapter finds an entry by, to tell whether it is stored. Stores index it, so it never changes."""
        return ""

    def reader(self, view: View) -> Callable[[Record], Message | None]:
        """`read`, for a client whose records need earlier ones to be understood. It is given records in any order."""
        return self.read

    def context(self, view: View, before: Record | None, agent_id: str | None) -> list[Message]:
        """What the client would send its model now, or just before that record: one branch, after compaction."""
        records = view.entries(MAIN, stop=before.position) if before else view.entries(MAIN)
        return list(filter(None, map(self.reader(view), records)))

    def rewind(self, view: View, before: Record) -> list[Record]:
        """The records that take back this entry and all after it: each marked `REWOUND`, and the client's state."""
        raise UnsupportedError(
            f"Session {view.head.key.session_id!r} cannot be rewound in place, since {view.head.info.source} keeps its "
            f"own copy. Branch it with `resume(..., before={before.message_id!r})`."
        )

    def is_subagent(self, stream: str) -> bool:
        """Whether this stream of a session holds a subagent's work."""
        return False

    def describe(self, view: View) -> Info:
        """The session's info, with all that an import would have noted from its records."""
        return view.head.info

    def waiting(self, before: Sequence[Json], records: Iterable[Record]) -> Sequence[Json]:
        """A session's `Info.interrupts` once these records are written. It is `before` itself if they do not change."""
        return before

    def waiting_in(self, view: View) -> Sequence[Json]:
        """The same, from what the session has stored."""
        return ()

    def repairs(self, view: View) -> list[Record]:
        """Records that put right what an earlier revision stored."""
        return []

    def identified(self, view: View) -> Iterable[tuple[Record, str]]:
        """The entries that a fork may copy, each with an *identity* that is the same in the copy."""
        return ()

    def identities(self, view: View) -> set[str]:
        return {identity for _, identity in self.identified(view)}

    def copies(self, view: View, held: Container[str]) -> list[Record]:
        """The entries that the session copied from relatives that hold these identities."""
        return []

    def exported_values(self, view: View) -> Iterable[tuple[str, bytes]]:
        """What the session holds of its user's besides messages, as files by their paths."""
        return ()

    def rewrite(self, record: Record, rewriter: Rewriter) -> bytes:
        """The record's body with some text taken out."""
        old = codec.decode(record.body)
        return record.body if (new := rewriter.visit(old)) is old else codec.encode(new)

    def mend(self, old: Json, new: Json, replacement: str) -> Json:
        """Put right an object that text was taken out of, so that the model's API still accepts it.

        An emptied file has to become text, and reasoning that no longer matches its signature is not to be sent.
        """
        return new

    def owner_of(self, holder: Json) -> str:
        """The id of the message that this object in a record is, or repeats. Empty if it is none, or does not say.

        Text too short to be known by itself, such as "ok", is then taken only from the message that was redacted.
        """
        return ""

    def echo_in(self, entry: Record) -> Echo | None:
        """If it is bookkeeping that repeats one message nearby, and names none: which message that may be."""
        return None

    def copies_of_redacted(self, view: View, new: Sequence[Record]) -> Iterable[str]:
        """The other ids that a redacted message has once these records are written. It needs `owner_of`."""
        return ()

    def attached(self, view: View, entry: Record) -> list[Record]:
        """Other records that hold this entry's content. One that is given an empty body is removed when that goes."""
        return []

    def quoting(self, view: View, entry: Record) -> list[Record]:
        """Other records that repeat this entry's content among things of their own, which stay."""
        return []

    def completed_by(self, view: View, values: list[Record]) -> list[Record]:
        """The entries whose `reader` takes text from these values. When one changes, they are indexed again."""
        return []

    def is_outdated(self, view: View, record: Record) -> bool:
        """Whether a writer has made this record from a message that has been redacted since it read it."""
        return False
