"""These fail when Strands changes something private that `strands_pond.strands.internals` relies on."""

import asyncio
import re
from pathlib import Path

import pytest
from strands.context_manager import Offload
from strands.hooks import MessageAddedEvent
from strands.session import RepositorySessionManager, SnapshotSessionManager
from strands.storage import InMemoryStorage, LocalFileStorage

import strands_pond
from strands_pond import PondRepository, PondSessionManager, UnsupportedError
from strands_pond.clients.strands.messages import has_placeholder
from strands_pond.strands import internals

from ..support.agents import agent_on

CUT_REPLIES = Offload.truncate("assistant_text", {"preview_tokens": 20}).when(block_threshold=50)


def test_the_calling_manager_and_its_agent_can_be_seen(pond):
    seen = []

    class Watched(PondRepository):
        def create_agent(self, *args, **kwargs):
            seen.append(internals.calling_manager())
            super().create_agent(*args, **kwargs)

    agent = agent_on(manager := RepositorySessionManager("chat", session_repository=Watched(pond)))

    assert (seen[0]["self"], seen[0]["agent"]) == (manager, agent)
    assert internals.calling_manager() == {}


def test_a_blocking_call_can_be_told_from_an_applications_loop():
    agent = agent_on(None, *[lambda messages: str(internals.is_in_blocking_call())] * 2)

    assert str(agent("sync")).strip() == "True"
    assert str(asyncio.run(agent.invoke_async("async"))).strip() == "False"


def test_the_state_version_changes_with_the_state():
    agent = agent_on(None)
    first = internals.state_version(agent)
    assert internals.state_version(agent) == first
    agent.state.set("a", 1)
    assert internals.state_version(agent) != first


def test_only_an_archive_in_memory_is_volatile(tmp_path):
    archive = internals.volatile_archive(agent_on(None, context_manager="auto"))
    asyncio.run(archive.load_snapshot({"a_0": {"text": "kept"}}))

    assert (asyncio.run(archive.list()), asyncio.run(archive.retrieve("a_0"))) == (["a_0"], {"text": "kept"})
    assert asyncio.run(internals.archived_bytes(archive, "a_0")) == b'{"text": "kept"}'
    asyncio.run(archive.redact_message(message := {"content": [], "tracking_id": "a"}, archive.owner_ids_of(message)))
    assert asyncio.run(archive.list()) == []
    assert internals.volatile_archive(agent_on(None)) is None
    assert (
        internals.volatile_archive(agent_on(None, context_manager="auto", storage=LocalFileStorage(str(tmp_path))))
        is None
    )


def test_a_callback_can_go_between_the_applications_hooks_and_the_context_manager():
    seen = []

    def hook(event: MessageAddedEvent):
        seen.append("hook")

    agent = agent_on(None, "word " * 9000, hooks=[hook], context_manager={"strategies": [CUT_REPLIES]})
    internals.before_context_manager(agent, lambda message: seen.append(has_placeholder(message)))
    agent("Go")

    assert seen == ["hook", False] * 2 and has_placeholder(agent.messages[-1])


def test_a_namespace_replaces_the_managers_own():
    storage = InMemoryStorage()
    agent_on(SnapshotSessionManager("chat", storage=internals.namespaced(storage, "ann")))("Hello")

    assert asyncio.run(storage.list("")) == ["ann/chat/scopes/agent/default/snapshots/snapshot_latest.json"]


@pytest.mark.parametrize(
    "name",
    [
        "strands._async.run_async",
        "strands.storage.storage._NamespacedStorage",
        "strands.types.json_dict.JSONSerializableDict._get_version",
        "strands._context_manager.archive.Archive.redact_message",
    ],
)
def test_a_private_name_that_has_gone_is_a_clear_error_at_once(pond, monkeypatch, name):
    agent = agent_on(None, context_manager="auto")
    monkeypatch.delattr(name)
    with pytest.raises(UnsupportedError, match=f"strands-agents .* has changed .*{name.rpartition('.')[2]}"):
        PondSessionManager("chat", pond).initialize(agent)


def test_a_repository_manager_that_cannot_be_seen_calling_is_refused(pond, monkeypatch):
    monkeypatch.setattr(RepositorySessionManager, "initialize", lambda self, other: None)
    with pytest.raises(UnsupportedError, match=r"RepositorySessionManager\.initialize"):
        PondRepository(pond)


def test_a_context_manager_whose_hook_has_moved_is_refused(pond, monkeypatch):
    monkeypatch.setattr(internals, "_CONTEXT_MANAGER", "strands.elsewhere.")
    with pytest.raises(UnsupportedError, match="context manager"):
        agent_on(PondSessionManager("chat", pond), context_manager="auto")


def test_no_other_module_imports_anything_private():
    private = re.compile(
        r"^from (strands|claude_agent_sdk)\b\S*(\._| import _)|\b(agent|saved|manager|archive)\._", re.MULTILINE
    )
    sources = Path(strands_pond.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]
