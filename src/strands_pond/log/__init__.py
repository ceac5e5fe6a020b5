"""A session as every store keeps it: a head, and records in streams."""

from .changes import Change, Plan, amend, differences
from .heads import Copied, FirstPrompt, Head, Info
from .keys import LOOSE, Key, Tombstone
from .records import EDITED, INHERITED, INJECTED, MAIN, REDACTED, REMOVED, REPEAT, Record
from .views import (
    View,
    all_entries,
    all_records,
    backwards,
    existing,
    find_message,
    stream_backwards,
    stream_forwards,
    value_of,
)

__all__ = [
    "EDITED",
    "INHERITED",
    "INJECTED",
    "LOOSE",
    "MAIN",
    "REDACTED",
    "REMOVED",
    "REPEAT",
    "Change",
    "Copied",
    "FirstPrompt",
    "Head",
    "Info",
    "Key",
    "Plan",
    "Record",
    "Tombstone",
    "View",
    "all_entries",
    "all_records",
    "amend",
    "backwards",
    "differences",
    "existing",
    "find_message",
    "stream_backwards",
    "stream_forwards",
    "value_of",
]
