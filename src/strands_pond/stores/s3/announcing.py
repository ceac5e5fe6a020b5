"""Writing a session's heads, and deleting those that are out of date. `heads.py` says what they mean."""

import math
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from ...errors import PondError
from ...log import Head, Info
from ...system.threads import together
from ..frames import Digests, Frame
from .bucket import Bucket, Version
from .catalog import Catalog
from .heads import LEASE_SECONDS, MARKER, Announcement, head_name, heads_of, notice_ending, ranked
from .logs import S3Log
from .packing import Made, changes_info

_LONGEST_POINTER = 16 * 1024
"""Every listing downloads what a pointer points to."""


class Announcer:
    def __init__(self, bucket: Bucket, catalog: Catalog) -> None:
        self._bucket = bucket
        self._catalog = catalog

    def give_notice(self, log: S3Log, frame: Frame, made: Made) -> bool:
        """Say that this commit is coming, and take a lease.

        False if the log turns out to be behind. It may have been erased, and its title must not come back.
        """
        number = log.number
        # A new session has no heads, and a purge lists them afterwards.
        earlier = self._versions(log.digests) if (number or log.announced) and not frame.purged_at else []
        if any(other.number + other.is_notice > number for other in ranked(earlier)):
            log.refresh()
            if log.number != number:
                return False
        started = time.monotonic()
        if changes_info(log.current, frame):
            self._point(log, frame, made)
            self._signal(log)
            log.outdated = earlier
        else:
            self._put(log, _as_notice(frame, frame.head), notice_ending())
            tidy = partial(self._bucket.tidy, partial(self._delete_older, earlier, log.announced))
            together(partial(self._signal, log), tidy)
            log.outdated = []
        _take_lease(log, frame, started)
        return True

    @contextmanager
    def noticing_delay(self, log: S3Log, frame: Frame, made: Made) -> Iterator[None]:
        """Surrounds a commit that has only a lease. If it outlasts that, notice is given after all."""

        def find_outdated() -> None:
            log.outdated = self._versions_before(log.digests, frame.last, log.announced)

        def give_notice() -> None:
            # If this fails, so will the commit or its announcement.
            with suppress(PondError):
                started = time.monotonic()
                self._point(log, frame, made)
                together(partial(self._signal, log), find_outdated)
                _take_lease(log, frame, started)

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

    def confirm(self, log: S3Log, purge: bool = False) -> None:
        """Leave the notice as the only head, now that its commit has landed."""
        if log.pointed_at:
            self._catalog.remember(log.announced, log.as_head())
        if purge:
            self._bucket.delete(self._versions_before(log.digests, log.expected, log.announced))
        else:
            self._bucket.tidy(partial(self._bucket.delete, log.outdated))

    def announce(self, log: S3Log, purge: bool = False, renew: bool = False) -> None:
        """Publish the log's head, and delete its earlier ones. Only a purge fails if they cannot be deleted.

        This ends the writer's lease. With `renew` that goes on instead, or another begins.
        """
        started, lease_ends = time.monotonic(), log.lease_ends if renew else -math.inf
        log.lease_ends = -math.inf
        self._put(log, log.as_head())
        prune = partial(self._prune_behind, log)
        # Caches read the session again when a lease ends, so they need no signal of what is written before that.
        is_leased = time.monotonic() < lease_ends
        signal = [] if is_leased else [partial(self._signal, log)]
        together(prune if purge else partial(self._bucket.tidy, prune), *signal)
        if renew:
            log.lease_ends = lease_ends if is_leased else started + LEASE_SECONDS

    def prune(self, digests: Digests) -> None:
        """Delete all of a session's heads but the newest."""
        self._delete_older(self._versions(digests))

    def _prune_behind(self, log: S3Log) -> None:
        """Even the head just written may be out of date already, and have a title that was erased."""
        versions = self._versions(log.digests)
        if doubtful := [head for head in ranked(versions) if head.number >= log.number and not head.is_certain]:
            log.refresh()
            if log.number > doubtful[0].number:
                self._put(log, log.as_head())
                return self._prune_behind(log)
        return self._delete_older(versions, log.announced)

    def _versions(self, digests: Digests) -> list[Version]:
        return self._bucket.versions(f"{heads_of(*digests)}.")

    def _versions_before(self, digests: Digests, number: int, spared: str) -> list[Version]:
        versions = self._versions(digests)
        kept = {spared, *(head.name for head in ranked(versions) if head.number >= number)}
        return [version for version in versions if version.name not in kept]

    def _point(self, log: S3Log, frame: Frame, made: Made) -> None:
        """Put a pointer to the commit's info, or a blank notice if that is not there or is long."""
        # A commit stays for as long as it is pointed at, and one that deletes a value has its key.
        must_go = frame.purged_at and not all(record.body for record in frame.records)
        if must_go or made.layer.keeps_info or len(pointer := made.frame_range) > _LONGEST_POINTER:
            self._put(log, _as_notice(frame, None), notice_ending())
        else:
            self._put(log, _as_notice(frame, frame.head and _without_text(frame.head)), notice_ending(pointer))

    def _put(self, log: S3Log, frame: Frame, ending: str = "") -> None:
        head = Announcement.parse(head_name(log.digests, frame) + ending)
        self._bucket.put(head.name, frame.encode())
        if head.is_certain:
            self._catalog.remember(head.name, frame)
        log.announced, log.pointed_at = head.name, head.number + 1 if head.pointer else 0

    def _signal(self, log: S3Log) -> None:
        self._bucket.put(f"projects/{log.digests[0]}{MARKER}", secrets.token_bytes(16))

    def _delete_older(self, versions: list[Version], *written: str) -> None:
        heads = ranked([*versions, *map(Version, written)])
        kept = heads[-1:]
        if kept and not kept[0].is_certain:
            # Its commit may never come, so it has to stay in doubt.
            kept = [*heads[-2:], *[head for head in heads if head.is_certain][-1:]]
        names = {head.name for head in kept}
        self._bucket.delete([version for version in versions if version.name not in names])


def _as_notice(commit: Frame, head: Head | None) -> Frame:
    return Frame(commit.last - 1, commit.last - 1, head, tombstones=commit.tombstones)


def _take_lease(log: S3Log, commit: Frame, started: float) -> None:
    log.lease_ends = started + LEASE_SECONDS
    log.expected = 0 if Announcement.parse(log.announced).is_blank else commit.last


def _without_text(head: Head) -> Head:
    """Enough to erase a session whose commit is damaged, and nothing to erase if the commit never comes."""
    info = head.info
    return replace(head, info=Info(info.source, info.created_at).but(format=info.format, children=info.children))
