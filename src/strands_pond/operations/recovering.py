"""Finishing the erasures and redactions of a process that was killed."""

from typing import Any

import msgspec

from . import aftermath, tasks
from .redacting import applying
from .redacting.calls import reach_late_copies
from .redacting.planning import Step
from .scope import Scope


def recover(scope: Scope) -> None:
    """When it returns, none of what they took out is left."""
    finish_tasks(scope)
    scope.store.recover(scope.project)


def finish_purges(scope: Scope) -> None:
    """A write to a file leaves the bytes that it superseded for later, if a reader is in the way. This waits."""
    if scope.store.is_local:
        scope.store.recover(scope.project)


def finish_tasks(scope: Scope) -> None:
    def redaction(work: Any) -> None:
        steps = msgspec.convert(work, list[Step])
        applying.finish(scope, steps)
        reach_late_copies(scope, steps, {step.key for step in steps})

    def erasure(work: Any) -> None:
        aftermath.finish(scope, msgspec.convert(work, list[aftermath.Aftermath]))

    tasks.finish(scope, {applying.TASK: redaction, aftermath.TASK: erasure})
