"""What every adapter shares: finding its store and project, and raising its SDK's own error."""

import inspect
import os
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

from cachetools import LRUCache

from .errors import PondError
from .pond import Pond, PondLike
from .stores import resolve_url
from .system import forks

_Function = TypeVar("_Function", bound=Callable[..., Any])

UNSET: Any = ...
"""The default for `project`, since None must be an error: a missing user id never means everyone."""

_shared: LRUCache[tuple[str, ...], Pond] = LRUCache(16)
_shared_lock = forks.new_lock()


class Adapter:
    """The base of each class that implements an SDK's interface on a pond."""

    def __init__(self, pond: PondLike, project: str, default_project: str | None) -> None:
        handle = pond if isinstance(pond, Pond) else _shared_pond(resolve_url(pond))
        if project is not UNSET:
            handle = handle.project(project)
        elif handle._scope.project is None and default_project is not None:
            handle = handle.project(default_project)
        self.pond = handle
        """The store, confined to this adapter's project."""
        self._scope = handle._scope
        self._writer = handle._scope.writer

    def close(self) -> None:
        """Finish removing redacted bytes, and disconnect. Others that share the store reconnect by themselves."""
        self._writer.release()


class _SharedPond(Pond):
    """A handle that every adapter on its URL uses, so that none of them may close it for good."""

    def close(self) -> None:
        self._scope.writer.release()


def _shared_pond(url: str) -> Pond:
    """One handle for each URL, so that an adapter for each request shares its connections."""
    settings = (
        sorted(f"{name}={os.environ[name]}" for name in os.environ if name.startswith("AWS_"))
        if url.startswith("s3:")
        else []
    )
    with _shared_lock:
        pond = _shared.get((url, *settings))
        if pond is None or pond._scope.store.is_stale():
            pond = _shared[(url, *settings)] = _SharedPond(url)
        return pond


def raising(sdk_error: type[Exception]) -> Callable[[_Function], _Function]:
    """Make each `PondError` from a function, plain or async, the SDK's own error as well."""

    def translated(error: PondError) -> Exception:
        return _as_both(type(error), sdk_error, *error.args)

    def decorate(function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except PondError as error:
                raise translated(error) from error

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            try:
                return await function(*args, **kwargs)
            except PondError as error:
                raise translated(error) from error

        return wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)

    return decorate


def _as_both(kind: Any, sdk_error: Any, *args: object) -> Exception:
    return _both(kind, sdk_error)(*args)


@cache
def _both(kind: type[PondError], sdk_error: type[Exception]) -> type[Exception]:
    if issubclass(kind, sdk_error):
        return kind

    def reduce(error: Exception) -> tuple[Any, ...]:
        return _as_both, (kind, sdk_error, *error.args)

    return type(kind.__name__, (kind, sdk_error), {"__module__": kind.__module__, "__reduce__": reduce})
