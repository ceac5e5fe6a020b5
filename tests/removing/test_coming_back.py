"""Writers that have missed a redaction, or several."""

from asyncio import run

import pytest
from claude_agent_sdk import InMemorySessionStore, fork_session_via_store, project_key_for_directory

from strands_pond import ConflictError, Pond
from strands_pond.claude import TeeSessionStore
from strands_pond.operations.redacting import applying
from strands_pond.testing import REDACTED

from ..support.agents import agent_on, chat, texts
from .support import MANAGERS, SECRET, convert

OTHER = "tok-9988-marlin"
BOTH = f"{SECRET} and {OTHER}"


@pytest.fixture
def backup(tmp_path):
    with Pond(tmp_path / "backup.db") as other:
        yield other


@pytest.mark.parametrize("manager", MANAGERS)
def test_a_live_agent_after_two_scrubs_of_one_string(pond, sqlite_store, manager):
    agent = agent_on(manager("chat", pond), state={"env": BOTH})
    agent(BOTH)
    pond.scrub(SECRET)
    pond.scrub(OTHER)

    agent.state.set("more", 1)
    agent("Carry on")

    assert OTHER.encode() not in sqlite_store.raw()
    assert agent_on(manager("chat", pond)).state.get() == {"env": f"{REDACTED} and {REDACTED}", "more": 1}


def test_a_copy_carries_two_scrubs_into_its_own_conversion(pond, backup, tmp_path):
    chat(pond, "chat", BOTH, "ok")
    pond.copy_to(backup)
    converted = convert(backup, "chat", "claude", tmp_path)
    pond.scrub(SECRET)
    pond.scrub(OTHER)

    pond.copy_to(backup)

    assert backup.history("chat")[0].text == backup.history(converted)[0].text == f"{REDACTED} and {REDACTED}"


@pytest.mark.parametrize("to", ["strands", "claude"])
@pytest.mark.parametrize("is_redacted_first", [True, False])
def test_a_conversion_that_is_copied_back(pond, backup, tmp_path, to, is_redacted_first):
    chat(pond, "chat", SECRET, "ok", SECRET, "ok")
    pond.copy_to(backup)
    converted = convert(backup, "chat", to, tmp_path)
    chat(pond, "chat", "Carry on", "ok")
    steps = [lambda: pond.redact("chat", "default:0"), lambda: backup.copy_to(pond)]

    for step in steps if is_redacted_first else reversed(steps):
        step()

    assert texts(pond.history("chat"))[:4] == texts(pond.history(converted)) == [REDACTED, "ok", SECRET, "ok"]


def test_a_copy_says_so_if_each_store_has_lost_another_secret_of_one_string(pond, backup):
    chat(pond, "chat", BOTH, "ok")
    pond.copy_to(backup)
    pond.scrub(SECRET)
    backup.scrub(OTHER)

    with pytest.raises(ConflictError):
        pond.copy_to(backup)

    pond.scrub(OTHER)
    backup.scrub(SECRET)
    pond.copy_to(backup)
    assert backup.history("chat")[0].text == f"{REDACTED} and {REDACTED}"


@pytest.mark.parametrize("to", ["strands", "claude"])
def test_a_copy_that_is_made_during_the_redaction(pond, tmp_path, monkeypatch, to):
    chat(pond, "chat", SECRET, "ok", SECRET, "ok")
    made, apply = [], applying.apply

    def convert_first(*arguments):
        monkeypatch.undo()
        made.append(convert(pond, "chat", to, tmp_path))
        apply(*arguments)

    monkeypatch.setattr(applying, "apply", convert_first)
    pond.redact("chat", "default:0")

    assert texts(pond.history("chat")) == texts(pond.history(made[0])) == [REDACTED, "ok", SECRET, "ok"]


def test_the_title_of_a_later_fork(pond, sqlite_store, tmp_path):
    key = {"project_key": project_key_for_directory(tmp_path), "session_id": "0b7e6c52-9d1f-4a53-8c0e-5f2f6f1d7a10"}
    prompt = {
        "type": "user",
        "uuid": "first",
        "parentUuid": None,
        "message": {"role": "user", "content": f"Use {SECRET}"},
    }

    async def scrub_then_fork():
        tee = TeeSessionStore(InMemorySessionStore(), pond)
        await tee.append(key, [{**prompt, "sessionId": key["session_id"], "timestamp": "2026-01-01T00:00:00Z"}])
        await tee.flush()
        pond.scrub(SECRET)
        fork = await fork_session_via_store(tee, key["session_id"], str(tmp_path))
        await tee.flush()
        return fork.session_id

    assert pond.session(run(scrub_then_fork())).title == f"Use {REDACTED} (fork)"
    assert SECRET.encode() not in sqlite_store.raw()
