"""Indexing on other cores while a large import runs, so that the search after it has little left to do.

One process makes documents, and another packs them. Each does only what a search would, and may be killed at any time.
"""

import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ....log.codec import to_bytes, to_text
from ....log.limits import MIB
from ...indexing.shelves import Shelf, Stage, project_number
from ..database import Database
from . import segments
from .upkeep import Upkeep

_LARGE = 4 * MIB
_PATIENCE = 0.3
"""How long an import waits for the workers once it is done, as a share of its own time."""
_REST_SECONDS = 0.02

# Unlike `multiprocessing`, this neither forks nor imports the caller's main module again.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import work; work(*sys.argv[1:4])"


@contextmanager
def indexing_meanwhile(path: Path, project: str | None) -> Iterator[Callable[[int], None]]:
    """It yields a function to call with each number of bytes that is about to be written. No worker outlives it."""
    began, written, workers = time.monotonic(), 0, list[subprocess.Popen[bytes]]()

    def expect(size: int) -> None:
        nonlocal written
        if written < _LARGE <= written + size and _can_start():
            # Whatever the workers fail to do is left for the next search, which reports any error.
            with suppress(OSError):
                workers.extend(_start(job, path, project) for job in ("read", "pack"))
        written += size

    try:
        yield expect
        deadline = time.monotonic() + _PATIENCE * (time.monotonic() - began)
        with suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.communicate(timeout=max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            with worker:
                worker.kill()


def work(job: str, path: str, project_hex: str) -> None:
    """Do a job over and over. When the input ends, as the import is done or its process is gone, do it once more."""
    project = to_text(bytes.fromhex(project_hex)) or None
    shelf, is_ending = Shelf(Stage.SPOKEN, project_number(project)), threading.Event()

    def watch() -> None:
        os.read(0, 1)
        is_ending.set()

    threading.Thread(target=watch, daemon=True).start()
    # Records make many objects and hardly any cycles.
    gc.set_threshold(100_000)
    if hasattr(os, "nice"):
        # Where cores are short, the import goes first. Packing goes last, since it is cheaper in large batches.
        os.nice(10 if job == "pack" else 3)
    upkeep, is_last = Upkeep(Database(Path(path), fsync=False, create=False)), False
    while not is_last:
        is_last = is_ending.wait(_REST_SECONDS)
        if job == "pack":
            segments.pack(upkeep.file(), shelf)
        else:
            upkeep.catch_up(shelf, project)
    # All is committed, and the import is waiting.
    os._exit(0)


def _can_start() -> bool:
    """Where Python is frozen into a program or embedded in one, `sys.executable` is that program."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    is_python = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
    return cores > 1 and is_python


def _start(job: str, path: Path, project: str | None) -> "subprocess.Popen[bytes]":
    arguments = [job, str(path), to_bytes(project or "").hex(), *map(str, sys.path)]
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
