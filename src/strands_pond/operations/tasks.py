"""Work on several sessions that is stored before it starts, so that it is finished even if its process is killed."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from ..log import clock, codec
from ..stores.base import Erasing, Task
from .scope import Scope


@contextmanager
def stored(scope: Scope, project: str, kind: str, work: Any) -> Iterator[None]:
    """Keep the task for as long as the block has not run to its end."""
    body = codec.encode(msgspec.to_builtins(work))
    task = Task(codec.digest(project), f"{clock.now()}-{secrets.token_hex(8)}.{kind}", body)
    if not isinstance(store := scope.store, Erasing):
        yield
        return
    store.add_task(task)
    yield
    store.remove_task(task)


def unfinished(scope: Scope) -> Iterator[tuple[str, Any]]:
    """Each task's kind and work. A task is removed once the caller comes back for the next."""
    if isinstance(store := scope.store, Erasing):
        for task in store.tasks(scope.project):
            yield task.name.rpartition(".")[2], codec.decode(task.body)
            store.remove_task(task)
