"""Telling whether a session has gone on from what its copy holds, or from an earlier state, as after a restore.

Each store numbers a session's versions for itself. So a copy notes the version of every replica whose work it has,
which is a version vector. A store that was put back from a dump or a file uses its numbers a second time. That shows
in its records instead: they do not fit what the copy was given under those numbers.
"""

import secrets
from collections.abc import Sequence

from .. import clients
from ..clients.shared.ledger import Ledger
from ..log import Copied, Head, Info, Record, View, clock, codec, differences


def name_of(head: Head) -> str:
    """Which replica of its session this is. A copy that an earlier version made has no name of its own."""
    return head.info.replica or ("copy" if head.info.copied else str(head.epoch))


def mirrored(source: Head, stored: Head | None, own_version: int) -> Info:
    """The info of a copy that has been made the same as its source."""
    replica = name_of(stored) if stored else secrets.token_hex(4)
    copied = Copied(source.epoch, source.version, own_version)
    return source.info.but(copied=copied, replica=replica, seen=_joined(stored.info.seen if stored else {}, source))


def merged(info: Info, source: Head, stored: Head) -> Info:
    """The same, for one that keeps work of its own."""
    seen = _joined(info.seen, source)
    return info.but(copied=Copied(source.epoch, source.version), replica=name_of(stored), seen=seen)


def version_had(copy: Head, original: Head) -> int:
    """The version of `original` that was last copied into `copy`, or 0."""
    copied = copy.info.copied or Copied()
    return copied.version if copied.epoch == original.epoch else 0


def came_from(copy: Head, original: Head) -> bool:
    had = copy.info.seen.get(name_of(original)) if copy.info.seen else version_had(copy, original)
    return had == original.version


def is_mirror(head: Head) -> bool:
    """Whether nothing has been written to it since it was made the same as another."""
    return (head.info.copied or Copied()).own_version == head.version


def has_work_of(copy: Head, original: Head) -> bool:
    """Whether all that the original holds has reached the copy, by whichever way."""
    return came_from(copy, original) or _includes(copy, _work_in(original))


def has_news(original: Head, copy: Head) -> bool:
    # A copy with work of its own keeps its title, however much later the other is.
    is_retitled = is_mirror(copy) and original.info.described_at > copy.info.described_at
    return is_retitled or original.updated_at > copy.updated_at or not has_work_of(copy, original)


def is_ahead(source: Head, records: Sequence[Record], ledger: Ledger, view: View) -> bool:
    """Whether the view holds an earlier state of the source, and nothing of its own."""
    stored, copied = view.head, view.head.info.copied or Copied()
    is_original = came_from(source, stored)
    if not is_original and (copied.epoch, copied.own_version) != (source.epoch, stored.version):
        return False
    # A store that cannot erase has emptied it, and perhaps begun it again.
    if source.info.cleared or source.info.created_at > stored.updated_at:
        return True
    if stored.info.described_at > source.info.described_at or not ledger.covers(Ledger.of(view)):
        return False
    seen = {} if is_original else stored.info.seen or ({} if source.info.copied else {name_of(source): copied.version})
    if not _includes(source, seen):
        return False
    changed = (r for r in differences(records, view) if codec.digest(r.stream) not in source.info.deleted)
    return all(_follows(record, source, view, seen.get(name_of(source), 0)) for record in changed)


def _work_in(head: Head) -> dict[str, int]:
    """A mirror adds nothing to what it was given. So a backup can be filled through it, and later without it."""
    return head.info.seen if head.info.seen and is_mirror(head) else head.info.seen | {name_of(head): head.version}


def _includes(head: Head, work: dict[str, int]) -> bool:
    seen = head.info.seen | {name_of(head): head.version}
    return all(seen.get(name, 0) >= version for name, version in work.items())


def _joined(seen: dict[str, int], source: Head) -> dict[str, int]:
    work, own = _work_in(source), name_of(source)
    return seen | {name: version for name, version in work.items() if name == own or version > seen.get(name, 0)}


def _follows(offered: Record, source: Head, view: View, had: int) -> bool:
    """Whether the source can have made this change since version `had`, which the view was given."""
    old = view.get(offered.stream, offered.slot)
    if not offered.body:
        return isinstance(offered.slot, str)
    if old is None or isinstance(offered.slot, str):
        return offered.seq > had
    # An entry keeps its seq when it is superseded. One that a copy brought to the source has the seq of that copy.
    is_written_anew = had > 0 and offered.seq > max(had, (source.info.copied or Copied()).own_version)
    return not is_written_anew and not _is_another_message(offered, old, view.head)


def _is_another_message(offered: Record, old: Record, head: Head) -> bool:
    """Whether it was said since the last copy. A message that has only grown may be dated anew too."""
    if offered.body == old.body or offered.is_replacement or not clients.is_known(head.format):
        return False
    new, earlier = clients.read(head.format, offered), clients.read(head.format, old)
    if not (new and new.created_at and earlier and earlier.created_at):
        return False
    is_later = new.created_at != earlier.created_at and clock.to_micros(new.created_at) > head.updated_at
    return is_later and any(part not in new.parts for part in earlier.parts)
