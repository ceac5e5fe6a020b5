import pytest

from strands_pond.clients.shared.lines import zstd

from ..importing.samples import COMPRESSED, FORK, PARENT, PLAIN, PROJECT, copied, entries_in, jsonl, rollout_id, said_in

FORK_HISTORY = ["Count the ducks", "Checking.", "Done: 3 ducks.", "Fork me", "ok"]


def test_a_folder_of_rollouts(store):
    pond = store.open()
    report = pond.import_path(PLAIN.parents[3])

    assert (report.sessions, report.problems) == (4, [])
    assert {(s.project, s.source, s.cwd) for s in pond.sessions()} == {(PROJECT, "codex-cli", "/home/dev/project")}
    assert said_in(pond, rollout_id(PLAIN)) == [*FORK_HISTORY[:3], "Fill up", "Full.", "And now?", "ok"]
    assert said_in(pond, rollout_id(COMPRESSED)) == ["hi", "ok"]
    assert said_in(pond, rollout_id(FORK)) == FORK_HISTORY
    assert pond.import_path(PLAIN.parents[3]).records == 0


def test_a_rollout_that_was_compressed_since_is_not_doubled(pond, tmp_path):
    pond.import_path(PLAIN)
    (aged := tmp_path / f"{PLAIN.name}.zst").write_bytes(zstd.compress(PLAIN.read_bytes()))
    report = pond.import_path(aged)
    assert (report.records, report.unchanged) == (0, 1)


def test_what_precedes_the_damage_in_a_compressed_rollout_is_imported(pond, tmp_path):
    entries = entries_in(PLAIN)
    cut = tmp_path / f"{PLAIN.name}.zst"
    cut.write_bytes(zstd.compress(jsonl(entries[:25])) + zstd.compress(jsonl(entries[25:]))[:-10])

    (problem,) = pond.import_path(cut).problems

    assert "cannot be decompressed" in problem
    assert said_in(pond, rollout_id(PLAIN)) == FORK_HISTORY[:3]


@pytest.mark.parametrize("place", ["sessions/2027/01/02", "sessions/2026/12/31", "archived_sessions"])
def test_a_fork_named_alone_finds_its_parent(pond, tmp_path, place):
    copied(PARENT, tmp_path / place)
    report = pond.import_path(copied(FORK, tmp_path / "sessions/2027/01/02"))

    assert (report.sessions, report.problems) == (2, [])
    assert said_in(pond, rollout_id(FORK)) == FORK_HISTORY


def test_a_fork_without_its_parent_is_completed_later(store, tmp_path):
    pond, fork = store.open(), copied(FORK, tmp_path / "alone")
    (problem,) = pond.import_path(fork).problems
    assert rollout_id(PARENT) in problem
    assert said_in(pond, rollout_id(FORK)) == FORK_HISTORY[3:]

    pond.import_path(PARENT)
    assert pond.import_path(fork).problems == []

    fresh = store.open()
    assert said_in(fresh, rollout_id(FORK)) == FORK_HISTORY
    assert fresh.session(rollout_id(FORK)).parent == rollout_id(PARENT)


def test_a_fork_takes_nothing_that_its_parent_said_later(pond, tmp_path):
    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Later"}]}
    later = {"ordinal": len(entries_in(PARENT)), "type": "response_item", "payload": said}
    (tmp_path / PARENT.name).write_bytes(PARENT.read_bytes() + jsonl([later]))
    pond.import_path(copied(FORK, tmp_path))

    assert said_in(pond, rollout_id(PARENT))[-1] == "Later"
    assert said_in(pond, rollout_id(FORK)) == FORK_HISTORY


def test_shared_history_is_found_and_counted_once(pond):
    total = "SELECT sum(output_tokens) AS n FROM messages WHERE session_id = ?"
    pond.import_path(FORK)
    own = [line["payload"]["usage"] for line in entries_in(FORK) if line["type"] == "token_usage_record"]

    assert [hit.session_id for hit in pond.search("Checking")] == [rollout_id(PARENT)]
    assert pond.sql(total, (rollout_id(FORK),)) == [{"n": sum(usage["output_tokens"] for usage in own)}]


def test_erasing_a_parent_reaches_its_fork_for_good(pond):
    pond.import_path(FORK)
    pond.erase(rollout_id(PARENT), cascade=True)

    report = pond.import_path(FORK)
    assert (report.erased, report.problems, pond.sessions()) == (2, [], [])


def test_an_older_rollout_has_no_labels_to_tell_what_was_typed(pond, tmp_path):
    texts = ["# AGENTS.md instructions for /p\ngeese", "<environment_context>swans</environment_context>", "ducks"]
    items = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]} for text in texts]
    lines = [{"type": "session_meta", "payload": {"id": "old", "cwd": "/p"}}]
    lines += [{"type": "response_item", "payload": item} for item in items]
    lines += [{"type": "event_msg", "payload": {"type": "user_message", "message": "ducks"}}]
    (tmp_path / "old.jsonl").write_bytes(jsonl(lines))
    pond.import_path(tmp_path / "old.jsonl")

    assert (said_in(pond, "old"), pond.session("old").title) == (["ducks"], "ducks")
    assert [len(pond.search(word)) for word in ("geese", "swans", "ducks")] == [0, 0, 1]


def test_a_rollout_whose_first_line_is_lost_keeps_its_id_and_project(pond, tmp_path):
    (path := tmp_path / PLAIN.name).write_bytes(PLAIN.read_bytes()[50:])
    assert len(pond.import_path(path).problems) == 1
    assert [(session.id, session.project) for session in pond.sessions()] == [(rollout_id(PLAIN), PROJECT)]
