"""A head: what is known of a session without reading its records."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from ..model import Interrupt, Session
from . import clock, codec
from .keys import Key, Kind, Tombstone


class FirstPrompt(NamedTuple):
    message_id: str
    opening: str


class Copied(NamedTuple):
    """What a copy knows of the original that it was last brought up to date with."""

    epoch: int = 0
    version: int = 0
    own_version: int = 0
    """The copy's version just after that, or 0 if it has work of its own."""


class Info(Struct, forbid_unknown_fields=True, gc=False):
    source: str
    created_at: int
    format: str | None = None
    """The format of its records, if that is not the source's own."""
    cwd: str | None = None
    title: str | None = None
    """One that a person gave."""
    generated_title: str | None = None
    """One that the client made up."""
    first_prompt: FirstPrompt | None = None
    metadata: dict[Any, Any] = {}
    parent: Key | None = None
    parent_inferred: bool = False
    """Whether the parent was worked out from the relatives in the store, and so may give way to a better one."""
    origin: str | None = None
    """The id of the session that its client says it was forked or spawned from. The store may not have that."""
    roots: Sequence[str] = ()
    """Names that it shares with its forks, such as its first message's id. They must not give away any text."""
    compared: bool = False
    """Whether it has been compared with its relatives since it last grew."""
    revision: int = 0
    """The `Client.revision` that described it."""
    silent: bool = False
    unreadable: bool = False
    """Whether it is silent, but has records that are not understood."""
    children: Sequence[Key] = ()
    subagent: bool = False
    """Whether it holds only a subagent's work."""
    cleared: bool = False
    """Whether it was deleted in a store that cannot erase. It is not listed until it is written again."""
    files: Sequence[str] = ()
    """Files that `resume` wrote."""
    imported: dict[str, list[int]] = {}
    """The numbers of each imported file's `Stamp`, by its name."""
    deleted: Sequence[str] = ()
    """The digests of streams that were deleted, which an import must not bring back."""
    sources: Sequence[str] = ()
    """Files that it was imported from."""
    redacted: bool = False
    """Whether it has a `Ledger` of text that was taken out."""
    recalled: bool = False
    """Whether a tool has quoted it in another session."""
    annotated: bool = False
    """Whether any of its messages has annotations."""
    rewinds: int = 0
    """How many times it has been rewound. An agent that saw another number is out of date."""
    unclaimed: bool = False
    """Whether it was given a title before any client wrote to it, so that its source is only a guess."""
    interrupts: Sequence[dict[str, Any]] = ()
    """The fields of each `Interrupt` that has no answer yet."""
    notes_interrupts: bool = False
    """Whether `interrupts` has been kept from the start. The first version did not keep it."""
    copied: Copied | None = None
    replica: str = ""
    """What tells this copy of a session from those in other stores."""
    seen: dict[str, int] = {}
    """The version of each replica whose work has been copied into it."""
    described_at: int = 0
    """When `update` last changed its title or metadata."""
    summary: dict[str, Any] | None = None
    """The Claude SDK's summary, if it is current."""
    unknown: dict[str, Any] = field(default={}, name="")
    """Fields that a later version wrote. They are stored beside the others, and written back as they came."""

    def but(self, **changes: Any) -> "Info":
        return msgspec.structs.replace(self, **changes)

    def encode(self) -> bytes:
        known = {name: value for name in _FIELDS if (value := getattr(self, name)) or name in _REQUIRED}
        return codec.encode(known | self.unknown)

    @classmethod
    def decode(cls, body: bytes) -> "Info":
        try:
            return _decode_plain(body)
        except ValueError:
            # It has fields that are new, or what only the exact codec reads, such as bytes among its metadata.
            fields = codec.decode(body)
            known = {name: fields.pop(name) for name in _FIELDS if name in fields}
            return msgspec.convert(known, cls).but(unknown=fields)


_FIELDS = tuple(filter(None, Info.__struct_encode_fields__))
_REQUIRED = ("source", "created_at")
_decode_plain = msgspec.json.Decoder(Info).decode


class Head(Struct, frozen=True, gc=False):
    key: Key
    epoch: int
    """Tells this session from an erased one that had the same id."""
    version: int
    updated_at: int
    info: Info

    @property
    def format(self) -> str:
        return self.info.format or self.info.source

    @property
    def life(self) -> tuple[int, int]:
        """It changes when the session is erased or rewound, and what was read of it earlier no longer holds."""
        return self.epoch, self.info.rewinds

    @property
    def title(self) -> str | None:
        return (
            self.info.title
            or self.info.generated_title
            or (self.info.first_prompt.opening if self.info.first_prompt else None)
        )

    def tombstones(self, final: bool) -> list[Tombstone]:
        """What erasing it leaves. With `final`, its id is banned."""
        marks = [(self.epoch, Kind.BANNED if final else Kind.CLEARED), (self.updated_at, Kind.DATED)]
        return [Tombstone(*self.key.digests, number, kind) for number, kind in marks if number]

    def session(self) -> Session:
        info = self.info
        parent_project, parent = info.parent or (None, None)
        return Session(
            id=self.key.session_id,
            project=self.key.project,
            source=info.source,
            title=self.title,
            metadata=codec.decode(codec.encode(info.metadata)) if info.metadata else {},
            cwd=info.cwd,
            parent=parent,
            parent_project=parent_project,
            created_at=clock.to_datetime(info.created_at),
            updated_at=clock.to_datetime(self.updated_at),
            subagent=info.subagent,
            silent=info.silent,
            interrupts=_interrupts(info) if info.interrupts else [],
        )


def _interrupts(info: Info) -> list[Interrupt]:
    """Each once, though an agent's is also that of the agent which called it. That one saves last."""
    return list({item["id"]: Interrupt(**item) for item in codec.decode(codec.encode(info.interrupts))}.values())
