"""What sessions are waiting for. A head says so, unless the first version began its session."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from msgspec import structs

from .. import clients
from ..clients.shared.fields import Json
from ..errors import DamagedError
from ..log import Head
from ..stores.base import Listing
from .scope import Scope


def heads(scope: Scope, listing: Listing) -> list[Head]:
    """The store's listing, with `waiting` right for every session."""
    if listing.waiting is None:
        return scope.store.heads(listing)
    found = (with_interrupts(scope, head) for head in scope.store.heads(replace(listing, waiting=None, limit=None)))
    return list(islice(filter(listing.admits, found), listing.limit))


def with_interrupts(scope: Scope, head: Head) -> Head:
    client = clients.of(head.format)
    if head.info.notes_interrupts or not client.may_wait:
        return head
    interrupts: Sequence[Json] = ()
    # Only the many that wait for nothing are remembered, so no text is kept that could then be redacted.
    with scope.writer.memo(("not waiting", head.key), set[tuple[int, int]]) as idle_versions:
        if (head.epoch, head.version) not in idle_versions:
            # `status` reports damage. It must not keep every other session from being listed.
            with suppress(DamagedError), scope.store.read(head.key) as view:
                if view and not (interrupts := client.waiting_in(view)):
                    idle_versions.add((view.head.epoch, view.head.version))
    return structs.replace(head, info=head.info.but(interrupts=interrupts))
