import json
from asyncio import run

import anyio
import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

from strands_pond import ErasedError, InvalidInputError, UnsupportedError
from strands_pond.claude import PondSessionStore

from ..support.agents import texts
from ..support.stores import TRANSCRIPTS

SESSION = "33f2da52-b6c7-4294-8980-9d6cc32da956"
KEY = {"project_key": "-home-dev-project", "session_id": SESSION}


def prompt(uuid, text, **fields):
    return {"type": "user", "uuid": uuid, "message": {"role": "user", "content": text}, **fields}


class Apart:
    """A store that looks empty, by giving its projects names of their own. The suite wants a fresh one each time."""

    def __init__(self, pond, prefix):
        self._store, self._prefix = PondSessionStore(pond), prefix

    def __getattr__(self, name):
        def call(where, *rest):
            moved = (
                self._prefix + where
                if isinstance(where, str)
                else {**where, "project_key": self._prefix + where["project_key"]}
            )
            return getattr(self._store, name)(moved, *rest)

        return call


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_the_sdks_conformance_suite(store, loop):
    pond, numbers = store.open(), iter(range(100))
    skipped = frozenset({"delete"} if store.kind == "server" else ())

    async def check():
        await run_session_store_conformance(lambda: Apart(pond, f"{next(numbers)}-"), skip_optional=skipped)

    anyio.run(check, backend=loop)
    assert pond.sessions(source="claude-code")


def test_a_real_transcript_loses_only_deep_equal_repeats(store):
    entries = [json.loads(line) for line in (TRANSCRIPTS / f"claude/projects/-home-dev-project/{SESSION}.jsonl").open()]
    expected = [entry for index, entry in enumerate(entries) if "uuid" not in entry or entry not in entries[:index]]
    sessions = PondSessionStore(store.open())
    for start in range(0, len(entries), 50):
        run(sessions.append(KEY, entries[start : start + 50]))

    assert run(PondSessionStore(store.open()).load(KEY)) == expected
    said = {entry["uuid"] for entry in entries if entry.get("message", {}).get("content") == "TOOLS"}
    assert texts(store.open().history(SESSION)).count("TOOLS") == len(said)


def test_a_retried_batch_is_harmless_even_from_another_process(store):
    batch = [prompt("1", "nul \0 half \ud83d", extra={"b": 1, "a": 2}), prompt("2", "two")]
    run(PondSessionStore(store.open()).append(KEY, batch))
    run(PondSessionStore(store.open()).append(KEY, [dict(reversed(entry.items())) for entry in batch]))

    assert run(PondSessionStore(store.open()).load(KEY)) == batch


def test_a_project_stands_in_for_the_sdks_key(store):
    pond = store.open()
    for name in ("ann", "bob"):
        run(PondSessionStore(pond, project=name).append(KEY, [prompt("1", f"I am {name}")]))
    ann = PondSessionStore(pond.project("ann"))

    assert run(ann.load({**KEY, "project_key": "another-folder"})) == [prompt("1", "I am ann")]
    assert run(PondSessionStore(pond).load(KEY)) is None
    assert [(hit.project, hit.text) for hit in pond.project("bob").search("ann bob")] == [("bob", "I am bob")]


def test_the_sdks_helpers_see_titles_and_tags(pond, tmp_path):
    store, where = PondSessionStore(pond), {"directory": str(tmp_path)}
    run(store.append({**KEY, "project_key": sdk.project_key_for_directory(tmp_path)}, [prompt("1", "Count the ducks")]))
    run(sdk.rename_session_via_store(store, SESSION, "Ducks", **where))
    run(sdk.tag_session_via_store(store, SESSION, "birds", **where))

    [info] = run(sdk.list_sessions_from_store(store, **where))
    assert (info.custom_title, info.tag, info.first_prompt) == ("Ducks", "birds", "Count the ducks")
    assert pond.session(SESSION).title == "Ducks"


def test_imported_sessions_get_summaries_without_seeming_newer(pond):
    pond.import_path(TRANSCRIPTS / "claude")
    before = pond.sessions()

    summaries = run(PondSessionStore(pond).list_session_summaries(KEY["project_key"]))
    assert {summary["data"]["first_prompt"] for summary in summaries} == {"Delegate it", "e"}
    assert pond.sessions() == before


def test_injected_text_is_not_searchable(pond):
    entries = [
        prompt("1", "<system-reminder>otter</system-reminder>\nheron"),
        prompt("2", "otter", isMeta=True),
        prompt("3", "<local-command-stdout>otter</local-command-stdout>"),
        prompt("4", "otter", isCompactSummary=True),
    ]
    run(PondSessionStore(pond).append(KEY, entries))

    assert pond.search("otter") == []
    assert texts(pond.search("heron")) == texts(pond.history(SESSION)) == ["heron"]
    assert len(pond.history(SESSION, injected=True)) == 4


def test_delete_is_erasure(own_store):
    sessions, subagent = PondSessionStore(own_store.open()), {**KEY, "subpath": "subagents/agent-1"}
    run(sessions.append(KEY, [prompt("1", "swordfish")])), run(sessions.append(subagent, [prompt("2", "marlin")]))

    run(sessions.delete(subagent))
    assert b"marlin" not in own_store.raw() and b"swordfish" in own_store.raw()
    run(sessions.delete(KEY))
    assert b"swordfish" not in own_store.raw()
    with pytest.raises(ErasedError):
        run(sessions.append(KEY, [prompt("3", "again")]))


def test_delete_on_a_server_changes_nothing(server_store):
    sessions = PondSessionStore(server_store.open())
    run(sessions.append(KEY, [prompt("1", "stays")]))

    with pytest.raises(UnsupportedError, match="cannot erase"):
        run(sessions.delete(KEY))
    assert run(sessions.load(KEY)) == [prompt("1", "stays")]


@pytest.mark.parametrize(("key", "entry"), [({**KEY, "subpath": ""}, {}), (KEY, "text"), (KEY, {"data": b"bytes"})])
def test_a_bad_batch_writes_nothing(pond, key, entry):
    with pytest.raises(InvalidInputError):
        run(PondSessionStore(pond).append(key, [prompt("1", "fine"), entry]))
    assert pond.sessions() == []
