import json

import anyio
import pytest
from claude_agent_sdk import import_session_to_store

from strands_pond.claude import PondSessionStore

from .samples import (
    CLAUDE,
    COMPACTED,
    DELEGATING,
    PROJECT,
    SESSION,
    SUBAGENT,
    copied,
    entries_in,
    jsonl,
    loaded,
    said_in,
    sdk_key,
    transcript,
    turns,
)

MAIN_FILE = CLAUDE / f"{DELEGATING}.jsonl"


def subagent_entries():
    sidecar = json.loads((CLAUDE / DELEGATING / f"{SUBAGENT}.meta.json").read_text())
    return [*entries_in(CLAUDE / DELEGATING / f"{SUBAGENT}.jsonl"), {"type": "agent_metadata", **sidecar}]


def mirror(pond, entries, session_id=SESSION):
    anyio.run(PondSessionStore(pond).append, sdk_key(session_id), entries)


def test_a_project_comes_back_entry_for_entry(store):
    report = store.open().import_path(CLAUDE.parent)

    pond = store.open()
    assert (report.sessions, report.problems) == (2, [])
    assert loaded(pond, DELEGATING) == entries_in(MAIN_FILE)
    assert loaded(pond, DELEGATING, SUBAGENT) == subagent_entries()
    assert {(s.project, s.source, s.cwd) for s in pond.sessions()} == {(PROJECT, "claude-code", "/home/dev/project")}
    again = pond.import_path(CLAUDE.parent)
    assert (again.records, again.unchanged) == (0, 2)


def test_a_named_transcript_brings_its_subagents(pond):
    pond.import_path(MAIN_FILE)
    assert loaded(pond, DELEGATING, SUBAGENT) == subagent_entries()


def test_a_renamed_copy_is_the_same_session(pond, tmp_path):
    pond.import_path(copied(MAIN_FILE, tmp_path).rename(tmp_path / "bug report.txt"))
    assert loaded(pond, DELEGATING) == entries_in(MAIN_FILE)
    assert pond.import_path(MAIN_FILE).records == len(subagent_entries())


def test_an_older_clients_subagent_joins_its_session(pond, tmp_path):
    main = transcript(tmp_path, jsonl(turns("Delegate")))
    side = [{**entry, "isSidechain": True} for entry in turns("Subtask")]
    main.with_name("agent-a1b2c3d.jsonl").write_bytes(jsonl(side))

    assert pond.import_path(main.parent).sessions == 1
    assert loaded(pond, subpath="subagents/agent-a1b2c3d") == side


def test_different_entries_under_one_uuid_are_all_kept(pond):
    kept = []
    for entry in entries_in(CLAUDE / f"{COMPACTED}.jsonl"):
        if "uuid" not in entry or entry not in kept:
            kept.append(entry)
    uuids = [entry["uuid"] for entry in kept if "uuid" in entry]
    assert len(set(uuids)) < len(uuids)

    pond.import_path(CLAUDE)
    assert loaded(pond, COMPACTED) == kept


@pytest.mark.parametrize("first_import", range(1, 9))
def test_only_an_equal_repeat_of_a_uuid_is_dropped(pond, tmp_path, first_import):
    (prompt,), (blanked,) = turns("Hello"), turns("[cleared]")
    plan, edit = {"type": "mode", "mode": "plan"}, {"type": "mode", "mode": "edit"}
    entries = [prompt, plan, dict(reversed(prompt.items())), edit, blanked, plan, blanked, edit]

    pond.import_path(transcript(tmp_path, jsonl(entries[:first_import])))
    pond.import_path(transcript(tmp_path, jsonl(entries)))

    assert loaded(pond) == [prompt, plan, edit, blanked, plan, edit]
    assert said_in(pond) == ["Hello"]


def test_the_last_custom_title_wins_until_the_user_sets_one(pond, tmp_path):
    entries = [*turns("Hello"), *({"type": "custom-title", "customTitle": title} for title in ("Draft", "Ducks"))]
    pond.import_path(transcript(tmp_path, jsonl(entries)))
    assert pond.session(SESSION).title == "Ducks"

    pond.update(SESSION, title="Mine")
    pond.import_path(transcript(tmp_path, jsonl([*entries, *turns("Hello", "Hi")[1:]])))
    assert pond.session(SESSION).title == "Mine"


def test_what_the_sdk_mirrored_is_not_doubled(pond, home):
    folder = copied(CLAUDE, home / ".claude" / "projects")
    anyio.run(import_session_to_store, DELEGATING, PondSessionStore(pond))
    (folder / f"{COMPACTED}.jsonl").unlink()

    report = pond.import_path(folder)

    assert (report.records, report.unchanged) == (0, 1)
    assert loaded(pond, DELEGATING) == entries_in(MAIN_FILE)


@pytest.mark.parametrize("mirror_first", [True, False])
def test_a_session_that_is_both_mirrored_and_imported_is_whole(pond, tmp_path, mirror_first):
    entries = entries_in(MAIN_FILE)
    if mirror_first:
        mirror(pond, entries[:20], DELEGATING)
    else:
        pond.import_path(transcript(tmp_path, jsonl(entries[:20]), DELEGATING))
        mirror(pond, entries[20:30], DELEGATING)

    pond.import_path(transcript(tmp_path, jsonl(entries), DELEGATING))
    assert loaded(pond, DELEGATING) == entries


def test_mirroring_what_was_imported_doubles_no_message(pond):
    pond.import_path(MAIN_FILE)
    before = pond.history(DELEGATING)
    mirror(pond, entries_in(MAIN_FILE), DELEGATING)
    assert pond.history(DELEGATING) == before


def test_a_deleted_session_does_not_come_back(own_store):
    pond = own_store.open()
    pond.import_path(CLAUDE)
    anyio.run(PondSessionStore(pond).delete, sdk_key(DELEGATING))

    report = pond.import_path(CLAUDE)

    assert (report.records, report.erased, report.problems) == (0, 1, [])
    assert [session.id for session in pond.sessions()] == [COMPACTED]
    assert b"SUBTASK" not in own_store.raw()


def test_a_deleted_subagent_does_not_come_back(pond, tmp_path):
    pond.import_path(CLAUDE)
    anyio.run(PondSessionStore(pond).delete, sdk_key(DELEGATING, SUBAGENT))

    assert pond.import_path(copied(CLAUDE, tmp_path)).records == 0
    assert loaded(pond, DELEGATING, SUBAGENT) is None
    assert loaded(pond, DELEGATING) == entries_in(MAIN_FILE)


def test_injected_text_is_not_searchable(pond, tmp_path):
    entries = turns("ducks <system-reminder>geese</system-reminder>", "ok", "swans", "ok", "herons")
    entries[2]["isMeta"] = entries[4]["isCompactSummary"] = True
    pond.import_path(transcript(tmp_path, jsonl(entries)))

    assert [word for word in ("ducks", "geese", "swans", "herons") if pond.search(word)] == ["ducks"]


def test_usage_is_counted_once_for_each_reply(pond):
    replies = [entry["message"] for entry in entries_in(CLAUDE / f"{COMPACTED}.jsonl") if entry["type"] == "assistant"]
    tokens = {reply["id"]: reply["usage"]["output_tokens"] for reply in replies}
    assert len(tokens) < len(replies)

    pond.import_path(CLAUDE)
    query = "SELECT sum(output_tokens) AS total FROM messages WHERE session_id = ?"
    assert pond.sql(query, (COMPACTED,)) == [{"total": sum(tokens.values())}]


def test_a_file_of_several_batches_grows_without_doubling(store, tmp_path):
    mode = {"type": "mode", "mode": "plan"}
    entries = [entry for turn in turns(*(f"{n} {'x' * 300_000}" for n in range(30))) for entry in (turn, mode)]
    pond = store.open()

    assert pond.import_path(transcript(tmp_path, jsonl(entries[:41]))).records == 41
    assert pond.import_path(transcript(tmp_path, jsonl([*entries, entries[0]]))).records == 19
    assert loaded(pond) == entries
