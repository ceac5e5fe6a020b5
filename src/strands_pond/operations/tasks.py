"""Work on several sessions that is stored before it starts, so that it is finished even if its process is killed."""

import secrets
from collections.abc import Callable, Iterator, Mapping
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


def finish(scope: Scope, finishers: Mapping[str, Callable[[Any], None]]) -> None:
    """Give each task's work to the finisher of its kind. A kind from a later version is left for that version."""
    if isinstance(store := scope.store, Erasing):
        for task in store.tasks(scope.project):
            if finisher := finishers.get(task.name.rpartition(".")[2]):
                finisher(codec.decode(task.body))
                store.remove_task(task)
