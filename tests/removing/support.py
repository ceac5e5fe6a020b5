"""What the tests of redaction and erasure share."""

import os
import signal
import warnings
from contextlib import suppress
from itertools import count

from strands.memory import MemoryManager

from strands_pond import PondError, PondMemoryStore, PondSessionManager
from strands_pond.testing import Call

from ..support.agents import agent_on, repository_manager, returning, snapshot_manager
from ..support.rounds import ROUNDS

SECRET = "sk-live-4471-swordfish"
TARGETS = ("strands", "claude", "codex", "opencode")


MANAGERS = (PondSessionManager, repository_manager, snapshot_manager)


def convert(pond, session_id, to, cwd, **options):
    """A copy in that client. For a Strands session going to Strands, that is a branch in another project."""
    return pond.resume(session_id, to, cwd, **{"project": f"for-{to}", "write_files": False, **options}).session_id


def fetch(pond, session_id, tool_input, content, manager=PondSessionManager):
    agent = agent_on(manager(session_id, pond), Call("fetch", tool_input), "Fetched.", tools=[returning(content)])
    agent("Fetch it")
    return agent


def recall(pond, session_id, tool, tool_input, manager=PondSessionManager):
    memory = MemoryManager(stores=[PondMemoryStore(pond, project="default", exclude_session=session_id)])
    agent = agent_on(manager(session_id, pond), Call(tool, tool_input), "Recalled.", memory_manager=memory)
    agent("Look it up")
    return agent


def everything_in(pond, session_id):
    return "\n".join(f"{m.text} {m.tool_text}" for m in pond.history(session_id, injected=True))


def kill_points(store):
    """The numbers of the writes to kill a process at. A bucket is slow, so only a long run tries every one there."""
    return count(1, 3) if store.kind == "s3" and ROUNDS == 1 else count()


def killed_at(write_number, store, work):
    """Do the work in a process that is killed just before this write. Returns whether it got that far."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child:
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        return status != 0
    try:
        pond, writes = store.open(), count()

        def fatal(method):
            def call(*arguments):
                if next(writes) == write_number:
                    os.kill(os.getpid(), signal.SIGKILL)
                return method(*arguments)

            return call

        backend = pond._scope.store
        for name in ("write", "erase", "add_task", "remove_task"):
            setattr(backend, name, fatal(getattr(backend, name)))
        with suppress(PondError):
            work(pond)
        os._exit(0)
    finally:
        os._exit(1)
