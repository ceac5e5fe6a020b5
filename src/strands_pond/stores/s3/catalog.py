"""Announcing sessions, so that they can be listed and searched without reading every log.

    projects/<project>/heads/<session>.<commit>.<updated at>.<source>.<tombstones>     the session's info
    projects/<project>.changed                                                     rewritten after any head

A writer may be killed just after a commit, so it gives *notice* first: a head whose name ends in `-next-<nonce>`, which
tells caches to await the commit after its own. There are three kinds:

- If that commit leaves the info as it is, the notice is its head too.
- If it changes the info, the notice has the new, and is *conditional*: `-next-if-<nonce>`. Listings go to the log for
  as long as there is another head, and the writer deletes those once it has committed.
- Before a first commit, a purge or a tombstone, it is *blank*. Listings go to the log, and a head follows the commit.

Each is a lease: for `LEASE_SECONDS` its writer may commit again without another.
"""

import logging
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache

from ...errors import DamagedError, PondError
from ...log import Head
from ...system.threads import in_parallel
from ..base import Listing
from ..frames import Digests, Frame
from .bucket import Bucket, Version
from .logs import S3Log
from .names import project_folder

logger = logging.getLogger(__name__)

LEASE_SECONDS = 2.0

_AWAITED_SECONDS = 900
"""After this long, a commit that has not come is taken to have died with its writer."""
_NOTICE = "-next-"
_CONDITIONAL = "if-"
_ERASED = "erased"
_MARKER = ".changed"


class Announcement(NamedTuple):
    """What the name of a head says."""

    name: str
    digests: Digests
    number: int
    updated_at: int
    source: str | None
    """None if the session is erased."""
    has_tombstones: bool
    is_notice: bool
    is_conditional: bool
    age: float

    @classmethod
    def parse(cls, name: str, age: float = 0) -> "Announcement":
        _, project, _, rest = name.split("/", 3)
        session, number, updated_at, source, ending = rest.split(".")
        tombstones, notice, nonce = ending.partition(_NOTICE)
        known_source = None if source == _ERASED else source
        flags = tombstones != "0", bool(notice), nonce.startswith(_CONDITIONAL)
        return cls(name, (project, session), int(number), int(updated_at), known_source, *flags, age)

    @property
    def rank(self) -> tuple[int, bool, bool, bool, str]:
        """Any of the notices of one commit may be the one that comes true, so the least certain is last."""
        return self.number, self.is_notice, self.is_blank, self.is_conditional, self.name

    @property
    def is_blank(self) -> bool:
        return self.is_notice and self.source is None

    @property
    def is_awaited(self) -> bool:
        return self.is_notice and self.age < _AWAITED_SECONDS


class Sign(NamedTuple):
    """What a session's heads tell a cache."""

    tag: str
    """It changes when they do."""
    lease_left: float
    expected: int
    """The commit that is on its way, if it has not landed."""

    @classmethod
    def of(cls, heads: list[Announcement]) -> "Sign":
        lease_left = max(LEASE_SECONDS + 1 - min(head.age for head in heads), 0)
        expected = max((head.number + 1 for head in heads if head.is_awaited), default=0)
        return cls(" ".join(head.name for head in heads), lease_left, expected)


def is_in_doubt(heads: list[Announcement]) -> bool:
    """Whether only the log can say what a session's info is."""
    return heads[-1].is_blank or (heads[-1].is_conditional and len(heads) > 1)


def _is_head(name: str) -> bool:
    return name.count(".") == 4


def _ranked(versions: Iterable[Version], *written: str) -> list[Announcement]:
    names = [*written, *(version.name for version in versions if _is_head(version.name))]
    return sorted(map(Announcement.parse, names), key=lambda head: head.rank)


def _name_of(digests: Digests, frame: Frame) -> str:
    head = frame.head
    updated_at, source = (head.updated_at, _in_name(head.info.source)) if head else (0, _ERASED)
    return f"{_heads_of(digests)}{frame.last:012}.{updated_at}.{source}.{len(frame.tombstones)}"


def _notice_ending(is_conditional: bool = False) -> str:
    return _NOTICE + (_CONDITIONAL if is_conditional else "") + secrets.token_hex(4)


def _heads_of(digests: Digests) -> str:
    return f"{project_folder(digests[0])}heads/{digests[1]}."


def _frame_of(log: S3Log, head: Head | None) -> Frame:
    return Frame(log.number, log.number, head, tombstones=log.tombstones)


def _in_name(source: str) -> str:
    return source.replace(".", "_")


class Catalog:
    def __init__(self, bucket: Bucket, new_log: Callable[[Digests], S3Log]) -> None:
        self._bucket = bucket
        self._new_log = new_log
        self._frames: LRUCache[str, Frame] = LRUCache(50_000)
        self._lock = threading.Lock()

    def give_notice(self, log: S3Log, head: Head | None, is_conditional: bool) -> bool:
        """Say that the log's next commit is coming. `head` is what that results in, or None for a blank notice.

        False if the log turns out to be behind. It may have been erased, and its title must not come back.
        """
        earlier = self._bucket.versions(_heads_of(log.digests)) if head else []
        number = log.number
        if any(other.number + other.is_conditional > number for other in _ranked(earlier)):
            log.refresh()
            if log.number != number:
                return False
        if is_conditional and any(version.is_current for version in earlier):
            self._put(log, head, _notice_ending(is_conditional=True))
            self._signal(log)
            log.outdated = earlier
        else:
            # With no earlier head, a conditional notice would be believed at once.
            name = self._put(log, None if is_conditional else head, _notice_ending())
            _together(partial(self._signal, log), partial(_if_possible, partial(self._delete_older, earlier, name)))
        return True

    def confirm(self, log: S3Log) -> None:
        """Make a conditional notice the head, now that its commit has landed."""
        _if_possible(partial(self._bucket.delete, log.outdated))

    @contextmanager
    def noticing_delay(self, log: S3Log) -> Iterator[None]:
        """Surrounds a commit that has only a lease. If it outlasts that, caches are told to wait for it."""
        blank = _frame_of(log, None)

        def give_notice() -> None:
            # If this fails, so will the commit or its announcement.
            with suppress(PondError):
                self._bucket.put(_name_of(log.digests, blank) + _notice_ending(), blank.encode())
                self._signal(log)

        timer = threading.Timer(log.lease_ends - time.monotonic(), give_notice)
        # No thread can start once the interpreter is exiting.
        with suppress(RuntimeError):
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()

    def announce(self, log: S3Log, purge: bool = False, signal: bool = True) -> None:
        """Publish the log's head, and delete its earlier ones. Only a purge fails if they cannot be deleted.

        The project's marker can do without a `signal` if caches are awaiting this very commit.
        """
        prune = partial(self.prune, log.digests, self._put(log, log.current))
        _together(prune if purge else partial(_if_possible, prune), partial(self._signal, log) if signal else None)

    def prune(self, digests: Digests, *written: str) -> None:
        """Delete all of a session's heads but the newest. Even the one just written may be out of date already."""
        self._delete_older(self._bucket.versions(_heads_of(digests)), *written)

    def page(self, listing: Listing, announced: list[Announcement], newer: Mapping[Digests, Head | None]) -> list[Head]:
        """The names give the order, so only the heads of the page are downloaded. `newer` ones replace theirs."""
        source = listing.source and _in_name(listing.source)
        waiting = [
            found
            for found in announced
            if found.digests not in newer and found.source and source in (None, found.source)
        ]

        def is_passed(found: Announcement) -> bool:
            return listing.before is not None and found.updated_at > listing.before[0]

        # Those that earlier pages have passed can only be on this one if they are silent, and so come last.
        waiting = [found for found in waiting if not is_passed(found) or listing.for_people]
        waiting.sort(key=lambda found: (not is_passed(found), found.updated_at), reverse=True)
        heads = listing.page(filter(None, newer.values()))
        while waiting:
            # Those that are newer than all the rest are sure of their places.
            settled = sum(
                not listing.sinks(head) and (head.updated_at > waiting[0].updated_at or is_passed(waiting[0]))
                for head in heads
            )
            size = len(waiting) if listing.limit is None else listing.limit - settled
            if not size:
                break
            # Ties are broken by key, and a prefix is of the key too, which no name gives.
            size = len(waiting) if listing.id_prefix or listing.before_is_silent else min(size, len(waiting))
            batch = waiting[:size] + [
                found for found in waiting[size:] if found.updated_at == waiting[size - 1].updated_at
            ]
            waiting = waiting[len(batch) :]
            heads = listing.page([*heads, *(frame.head for frame in self.frames(batch).values() if frame.head)])
        return heads

    def markers(self, project_digest: str | None) -> dict[str, str]:
        """For each project, a tag that changes whenever one of its heads does."""
        listed = self._bucket.objects(f"projects/{project_digest}." if project_digest else "projects/", recursive=False)
        return {
            item.name.removeprefix("projects/").removesuffix(_MARKER): item.etag
            for item in listed
            if item.name.endswith(_MARKER)
        }

    def listed(self, project_digest: str, session_digest: str = "") -> list[Announcement]:
        """Each session's newest head."""
        sessions = self.by_session(project_digest, session_digest).values()
        from_logs = in_parallel(self._from_log, filter(is_in_doubt, sessions))
        return [heads[-1] for heads in sessions if not is_in_doubt(heads)] + from_logs

    def signs(self, project_digest: str) -> dict[Digests, Sign]:
        return {digests: Sign.of(heads) for digests, heads in self.by_session(project_digest).items()}

    def by_session(self, project_digest: str, session_digest: str = "") -> dict[Digests, list[Announcement]]:
        """Each session's heads, the newest last. There is one, unless a write is under way or was cut short."""
        items = self._bucket.objects(f"{project_folder(project_digest)}heads/{session_digest}")
        heads = (Announcement.parse(item.name, item.age) for item in items if _is_head(item.name))
        found = defaultdict(list)
        for head in sorted(heads, key=lambda head: head.rank):
            found[head.digests].append(head)
        return found

    def frames(self, announcements: list[Announcement]) -> dict[Digests, Frame]:
        with self._lock:
            known = {found.digests: self._frames.get(found.name) for found in announcements}
        missing = [found for found in announcements if known[found.digests] is None]
        known.update(zip((found.digests for found in missing), in_parallel(self._download, missing), strict=True))
        return {digests: frame for digests, frame in known.items() if frame}

    def _put(self, log: S3Log, head: Head | None, ending: str = "") -> str:
        frame = _frame_of(log, head)
        name = _name_of(log.digests, frame) + ending
        self._bucket.put(name, frame.encode())
        self._remember(name, frame)
        log.announced = name
        return name

    def _signal(self, log: S3Log) -> None:
        self._bucket.put(f"projects/{log.digests[0]}{_MARKER}", secrets.token_bytes(16))

    def _delete_older(self, versions: list[Version], *written: str) -> None:
        heads = _ranked(versions, *written)
        # The commit that a blank or conditional notice is for may never come.
        certain = [head for head in heads if not head.is_blank and not head.is_conditional]
        kept = {head.name for head in heads[-1:]}
        if heads and heads[-1] not in certain:
            kept.update(head.name for head in (*heads[-2:], *certain[-1:]))
        self._bucket.delete([version for version in versions if version.name not in kept])

    def _from_log(self, heads: list[Announcement]) -> Announcement:
        """The head that the log itself has."""
        log = self._new_log(heads[-1].digests)
        try:
            log.refresh()
        except DamagedError:
            return next((head for head in reversed(heads) if not head.is_blank), heads[-1])
        frame = _frame_of(log, log.current)
        self._remember(name := _name_of(log.digests, frame), frame)
        return Announcement.parse(name)

    def _remember(self, name: str, frame: Frame) -> None:
        with self._lock:
            self._frames[name] = frame

    def _download(self, announcement: Announcement) -> Frame | None:
        if (data := self._bucket.get(announcement.name)) is None:
            # A newer head has replaced it since the listing.
            newer = [found for found in self.listed(*announcement.digests) if found.name != announcement.name]
            return self.frames(newer).get(announcement.digests)
        frame = Frame.decode(data, f"{self._bucket.url}/{announcement.name}")
        self._remember(announcement.name, frame)
        return frame


def _together(*steps: Callable[[], None] | None) -> None:
    in_parallel(lambda step: step(), filter(None, steps))


def _if_possible(prune: Callable[[], None]) -> None:
    try:
        prune()
    except PondError as error:
        logger.warning("A session's earlier heads were not deleted: %s", error)
