"""A secret that was overwritten before it was scrubbed, as when a key in an agent's state is changed.

No record has it any more, so no edit orders a purge. Yet its bytes may still be in the storage.
"""

import re
from contextlib import suppress

from ...errors import DamagedError
from ...log import Change, Key, View
from ..scope import Scope
from .secrets import Secret


def purge(scope: Scope, secret: str | re.Pattern[str], only: Key | None, replacement: str) -> None:
    for key in scope.store.still_holding(scope.project, only, Secret(secret, replacement).is_in):
        # The scrub has reported any damage.
        with suppress(DamagedError):
            scope.writer.write(key, _order_purge)
    scope.store.purge_superseded(only.project if only else scope.project)


def _order_purge(view: View | None) -> Change | None:
    return Change(at=view.head.updated_at, purge=True) if view else None
