"""Strands' `Storage`."""

import builtins
from typing import Any
from weakref import WeakKeyDictionary

from strands.storage import Storage
from strands.storage.search import KeywordSearchStrategy
from strands.storage.storage import StorageSearchResult
from strands.types.exceptions import StorageError

from ..adapter import UNSET, Adapter, raising
from ..clients.shared.projects import DEFAULT_PROJECT
from ..errors import UnsupportedError
from ..pond import PondLike
from ..search.english import STOP_WORDS
from ..search.words import fold, words
from .internals import calling_agent, namespaced, require_async, require_snapshots
from .values import Lives, Values
from .workers import off_the_loop

_storage_errors = raising(StorageError)
_seen: WeakKeyDictionary[Any, dict[str, Lives]] = WeakKeyDictionary()


class PondStorage(Adapter):
    """Bytes under keys, for `SnapshotSessionManager` and anything else that takes a `Storage`. Keys are opaque.

    Args:
        pond: A `Pond`, or its URL or path.
        project: Whose values these are. By default the project of a confined `pond`, else `"default"`.
    """

    @_storage_errors
    def __init__(self, pond: PondLike = None, *, project: str = UNSET) -> None:
        require_async()
        require_snapshots()
        super().__init__(pond, project, DEFAULT_PROJECT)
        self._values = Values(self._writer, self._scope.project or DEFAULT_PROJECT)

    @_storage_errors
    async def write(self, key: str, data: bytes) -> None:
        await off_the_loop(self._values.write, key, data, self._lives())

    @_storage_errors
    async def read(self, key: str) -> bytes | None:
        return await off_the_loop(self._values.read, key, self._lives())

    @_storage_errors
    async def delete(self, key: str) -> None:
        await off_the_loop(self._values.delete, key)

    @_storage_errors
    async def list(self, query: str = "") -> builtins.list[str]:
        return await off_the_loop(self._values.names, query)

    @_storage_errors
    async def search(self, query: str) -> builtins.list[StorageSearchResult]:
        """Every value that has any of the query's words in its key or its text, best first."""
        has_content = not STOP_WORDS.issuperset(map(fold, words(query)))
        try:
            found = await off_the_loop(self._values.search, query) if has_content else []
        except UnsupportedError:
            return await KeywordSearchStrategy().search(self, query)
        return [StorageSearchResult(*result) for result in found]

    def _lives(self) -> Lives:
        """What the calling agent has seen. A snapshot does not say which life of an id it belongs to."""
        caller = calling_agent()
        return {} if caller is None else _seen.setdefault(caller, {}).setdefault(self.pond.url, {})

    def namespace(self, prefix: str) -> Storage:
        """A view of the keys under a prefix."""
        return namespaced(self, prefix)
