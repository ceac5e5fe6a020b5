"""A session as every store keeps it: a head, and records in streams."""

from .changes import Change, Plan, amend, differences
from .heads import Copied, FirstPrompt, Head, Info
from .keys import LOOSE, Key, Kind, Tombstone, bans, new_epoch, rules_out
from .records import EDITED, INHERITED, INJECTED, MAIN, ORPHANED, REDACTED, REMOVED, REPEAT, REWOUND, UNBILLED, Record
from .views import (
    View,
    all_entries,
    all_records,
    backwards,
    existing,
    find_message,
    forwards,
    last_entry,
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
    "ORPHANED",
    "REDACTED",
    "REMOVED",
    "REPEAT",
    "REWOUND",
    "UNBILLED",
    "Change",
    "Copied",
    "FirstPrompt",
    "Head",
    "Info",
    "Key",
    "Kind",
    "Plan",
    "Record",
    "Tombstone",
    "View",
    "all_entries",
    "all_records",
    "amend",
    "backwards",
    "bans",
    "differences",
    "existing",
    "find_message",
    "forwards",
    "last_entry",
    "new_epoch",
    "rules_out",
    "stream_backwards",
    "stream_forwards",
    "value_of",
]
