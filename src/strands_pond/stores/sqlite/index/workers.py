"""Indexing on another core while a large import runs, so that the search after it has less left to do.

The worker is a process that does only what a search would, so it may be killed at any moment.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ....errors import PondError
from ....log.codec import to_bytes, to_text
from ....log.limits import MIB
from ....system import forks
from ...indexing.shelves import Shelf, Stage, project_number
from ..database import Database
from . import segments
from .upkeep import Upkeep

_LARGE = 4 * MIB
_PATIENCE = 0.3
"""How long an import waits for the worker once it is done, as a share of its own time."""
_REST_SECONDS = 0.02

# Unlike `multiprocessing`, this neither forks nor imports the caller's main module again. Records make many
# objects and hardly any cycles, so the collector seldom runs.
_PROGRAM = (
    "import gc, sys; gc.set_threshold(200_000); sys.path[:] = sys.argv[3:]; "
    f"from {__name__} import work; work(*sys.argv[1:3])"
)


@contextmanager
def indexing_meanwhile(path: Path, upkeep: Upkeep, project: str | None) -> Iterator[Callable[[int], None]]:
    """It yields a function to call with how many bytes the import will likely write in all. The worker ends with it."""
    began, is_large = time.monotonic(), False
    worker: subprocess.Popen[bytes] | None = None

    def expect(size: int) -> None:
        nonlocal is_large, worker
        if size >= _LARGE and not is_large:
            is_large = True
            # Whatever the worker fails to do is left for the next search, which reports any error.
            with suppress(OSError, ValueError):
                worker = _start(path, project) if _can_start() else None

    try:
        yield expect
        if worker:
            _help_to_finish(worker, upkeep, project, deadline=time.monotonic() + _PATIENCE * (time.monotonic() - began))
    finally:
        if worker:
            with worker:
                worker.kill()


def _help_to_finish(worker: "subprocess.Popen[bytes]", upkeep: Upkeep, project: str | None, deadline: float) -> None:
    """While the worker reads the last records, this process has a core to pack the earlier ones on."""
    assert worker.stdin is not None
    with suppress(OSError):
        os.write(worker.stdin.fileno(), b".")
    with suppress(PondError), forks.postponed():
        segments.pack(upkeep.file(), Shelf(Stage.SPOKEN, project_number(project)), until=deadline)
    with suppress(subprocess.TimeoutExpired):
        worker.communicate(timeout=max(deadline - time.monotonic(), 0))


def work(path: str, project_hex: str) -> None:
    """Keep the index up with the store until a byte of input says that the import is done."""
    project, parent = to_text(bytes.fromhex(project_hex)) or None, os.getppid()
    shelf, is_ending = Shelf(Stage.SPOKEN, project_number(project)), threading.Event()

    def watch() -> None:
        if not os.read(0, 1):
            # The importing process is gone.
            os._exit(1)
        is_ending.set()

    threading.Thread(target=watch, daemon=True).start()
    upkeep = Upkeep(Database(Path(path), fsync=False, create=False))
    # A process that was forked from the importing one would keep the input open after that is gone.
    while not is_ending.is_set() and os.getppid() == parent:
        upkeep.catch_up(shelf, project)
        # Packing is cheaper in large batches, so it gets only the time that is spare.
        if not (upkeep.lag(project) or is_ending.wait(_REST_SECONDS) or upkeep.lag(project)):
            segments.pack(upkeep.file(), shelf)
    upkeep.catch_up(shelf, project)
    # All is committed, and the import is waiting.
    os._exit(0)


def _can_start() -> bool:
    """Where Python is frozen into a program or embedded in one, `sys.executable` is that program."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    is_python = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
    return cores > 1 and is_python


def _start(path: Path, project: str | None) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, str(path), to_bytes(project or "").hex(), *map(str, sys.path)],
        stdin=subprocess.PIPE,
        # It writes nothing, but a pipe that closes tells of its end sooner than polling does.
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
