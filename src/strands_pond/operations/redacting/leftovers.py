"""A secret that was overwritten before it was scrubbed, as when a key in an agent's state is changed.

No record has it any more, so no edit orders a purge. Yet its bytes may still be in the storage.
"""

from collections.abc import Iterable

from ...log import Change, Key, View
from ..scope import Scope
from .secrets import Secret


def purge(scope: Scope, key: Key, stored: Iterable[bytes], secret: Secret) -> None:
    """`stored` is what the store keeps of the session, superseded or not."""
    if any(secret.is_in(data.decode(errors="surrogateescape")) for data in stored):
        scope.writer.write(key, _order_purge)


def _order_purge(view: View | None) -> Change | None:
    return Change(at=view.head.updated_at, purge=True) if view else None
