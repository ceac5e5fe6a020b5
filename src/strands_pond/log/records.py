"""A record: a body of bytes, in a slot of a stream.

A slot that is a number makes the record an *entry*, which is ordered; a string makes it a *value*, which is named.
Writing to a slot that is taken supersedes what was there, and writing an empty body removes it.
"""

from typing import Final

from msgspec import Struct

MAIN: Final = ""
"""The stream of a client's main transcript, and of values that belong to a session as a whole."""
REMOVED: Final = b""

# A record's marks are these, joined by `|`.
INHERITED: Final = 1
"""Copied from the session's parent, where it is searched and its tokens are counted."""
ORPHANED: Final = 32
"""With `INHERITED`: the session that it came from has been erased, so it is searched and counted here after all."""
UNBILLED: Final = 64
"""With `ORPHANED`: its tokens are counted in a sibling."""
REPEAT: Final = 2
"""A client wrote this message again, changed. It is kept for a native restore, and not shown twice."""
INJECTED: Final = 8
"""No one said it, though its body does not show that. A conversation manager's summary is one."""
REWOUND: Final = 128
"""It was taken back. It is out of the window, the history and search, and its tokens still count."""
REDACTED: Final = 4
"""It took the place of text that must not come back, here or in any copy."""
EDITED: Final = 20
"""It took the place of a message that the application rewrote."""

# These two share a bit, so `Record`'s properties are the way to tell them apart.
_REPLACED: Final = REDACTED | EDITED


class Record(Struct, gc=False):
    stream: str
    slot: int | str
    body: bytes
    marks: int = 0
    seq: int = 0
    """Its place in the session, which the store gives it. An entry keeps that place when it is superseded."""

    @property
    def position(self) -> int:
        assert isinstance(self.slot, int)
        return self.slot

    @property
    def message_id(self) -> str:
        return f"{self.stream}:{self.slot}" if self.stream else str(self.slot)

    @property
    def counts_elsewhere(self) -> bool:
        """Whether another session has the original, so that search and SQL pass this over."""
        return self.marks & (INHERITED | ORPHANED) == INHERITED

    @property
    def is_rewound(self) -> bool:
        return bool(self.marks & REWOUND)

    @property
    def is_redaction(self) -> bool:
        return self.marks & _REPLACED == REDACTED

    @property
    def is_edit(self) -> bool:
        return self.marks & _REPLACED == EDITED

    @property
    def is_replacement(self) -> bool:
        """Whether it is a redaction or an edit. Either way, the bytes that it superseded have to go."""
        return bool(self.marks & _REPLACED)

    @property
    def redaction_marks(self) -> int:
        """The marks for a record that redacts this one."""
        return self.marks & ~_REPLACED | REDACTED
