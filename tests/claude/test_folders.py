"""What Claude Code keeps around a transcript, and transcripts that move."""

import shutil
from pathlib import Path

import anyio
import pytest

from strands_pond.claude import PondSessionStore

from .transcripts import CWD, MODEL, PROJECT, Transcript, carried_text, found, said, tokens

OUTPUT = b"1\r\n2\r\n" * 9000 + b"a needle, and a byte that is not UTF-8: \xff"


def with_large_output(root):
    session = Transcript().user("list them").call("a")
    session.result("a", session.spill(root, "b1.txt", OUTPUT)).assistant("many").write(root)
    return session


def test_large_output_is_archived_searched_and_restored(store, tmp_path):
    pond, session = store.open(), with_large_output(tmp_path / "home")
    session.spill(tmp_path / "home", "page.jpg", b"\xff\xd8\xff")
    pond.import_path(session.path(tmp_path / "home"))
    shutil.rmtree(tmp_path / "home")

    assert "a needle" in pond.history(session.id)[2].tool_text
    assert "a needle" not in str(carried_text(pond, session))
    if store.kind != "server":
        assert (found(pond, "needle"), found(pond, "needle", tools=True)) == ([], [session.id])
    pond.resume(session.id, to="claude", folder=tmp_path / "new", write_files=True)
    restored = {path.name: path.read_bytes() for path in (tmp_path / "new").glob(f"*/{session.id}/tool-results/*")}
    assert restored == {"b1.txt": OUTPUT, "page.jpg": b"\xff\xd8\xff"}


def test_large_output_completes_a_result_that_is_already_indexed(pond, tmp_path):
    session = with_large_output(tmp_path / "home")
    key = {"project_key": PROJECT, "session_id": session.id}
    anyio.run(PondSessionStore(pond).append, key, session.entries)
    assert found(pond, "needle", tools=True) == []

    pond.import_path(tmp_path / "home")

    assert found(pond, "needle", tools=True) == [session.id]
    assert anyio.run(PondSessionStore(pond).load, key) == session.entries


def test_a_branch_has_the_large_output_of_its_turns(pond, tmp_path):
    session = with_large_output(tmp_path / "home").turn("and now")
    pond.import_path(session.write(tmp_path / "home"))

    branch = pond.resume(session.id, to="claude", before=pond.history(session.id)[-2].id)

    assert "a needle" in pond.history(branch.session_id)[2].tool_text


def test_no_unchanged_file_is_opened_again(pond, tmp_path, monkeypatch):
    session = with_large_output(tmp_path / "home")
    side_calls(session).write(tmp_path, path=side_calls_path(session, tmp_path / "home"))
    session.path(tmp_path / "home").with_suffix("").joinpath("custom-title.json").write_text("{}")
    pond.import_path(tmp_path / "home")

    monkeypatch.setattr(Path, "open", lambda path, *_, **__: pytest.fail(f"{path} was opened"))
    report = pond.import_path(tmp_path / "home")

    assert (report.records, report.unchanged, report.problems) == (0, 1, [])


def test_a_link_among_the_large_output_is_not_followed(sqlite_store, pond, tmp_path):
    session = with_large_output(tmp_path / "home")
    (tmp_path / "diary.txt").write_text("private")
    (session.path(tmp_path / "home").with_suffix("") / "tool-results" / "link.txt").symlink_to(tmp_path / "diary.txt")
    pond.import_path(tmp_path / "home")

    assert b"private" not in sqlite_store.raw()


def test_a_deleted_subagents_large_output_goes_with_it(sqlite_store, pond, tmp_path):
    session = Transcript().turn("delegate")
    agent = session.subagent("a1").user("list them").call("a")
    agent.result("a", session.spill(tmp_path / "home", "b1.txt", OUTPUT)).write(tmp_path / "home")
    pond.import_path(session.write(tmp_path / "home"))

    key = {"project_key": PROJECT, "session_id": session.id, "subpath": "subagents/agent-a1"}
    anyio.run(PondSessionStore(pond).delete, key)
    pond.import_path(shutil.copytree(tmp_path / "home", tmp_path / "backup"))

    assert b"needle" not in sqlite_store.raw()


def side_calls(session):
    """Two requests that overlap, so each answer follows the other's request."""
    calls, requests = session.subagent("model-calls"), []
    for model in ("first-model", "second-model"):
        calls.leaf = None
        requests.append(calls.attach("model_call", sent={"model": model}).user("[client text]", isMeta=True).leaf)
    for number, request in enumerate(requests, 1):
        calls.leaf = request
        calls.attach("model_call", came={"usage": {"input_tokens": 100 * number, "output_tokens": number}})
    return calls


def side_calls_path(session, root):
    return session.path(root).with_suffix("") / "subagents" / "model-calls" / "calls.jsonl.record"


def test_the_tokens_of_claudes_own_requests_are_counted(pond, tmp_path):
    session = Transcript().turn("count the otters")
    written = side_calls(session).write(tmp_path, path=side_calls_path(session, tmp_path / "home"))
    assert not pond.import_path(session.write(tmp_path / "home")).unknown

    assert tokens(pond) == {MODEL: (10, 5), "first-model": (100, 1), "second-model": (200, 2)}
    assert len(pond.history(session.id, injected=True)) == 2
    pond.resume(session.id, to="claude", folder=tmp_path / "new" / "projects", write_files=True)
    assert side_calls_path(session, tmp_path / "new").read_bytes() == written.read_bytes()


def test_housekeeping_is_billed_but_was_not_said(pond, tmp_path):
    session = Transcript().user("Warmup", isSidechain=True).assistant("geese")
    session.entries[-1]["isSidechain"], session.leaf = True, None
    session.turn("count the otters")
    session.subagent("a1").turn("Warmup", "geese").write(tmp_path)
    session.subagent("a2", version="2.0.50").assistant("geese").write(tmp_path)
    compaction = session.subagent("acompact-9f2")
    compaction.entries = [entry | compaction.fields for entry in session.entries[2:]]
    compaction.turn("Summarise the geese", "geese").write(tmp_path)
    session.write(tmp_path)
    pond.import_path(tmp_path)

    assert said(pond, session) == ["count the otters", "noted"]
    assert (pond.session(session.id).title, found(pond, "geese")) == ("count the otters", [])
    assert tokens(pond) == {MODEL: (50, 25)}


def test_a_subagent_that_is_forked_does_not_repeat_its_parent(pond, tmp_path):
    session = Transcript().user("delegate").call("a", "Agent", response="msg_1")
    agent = session.subagent("a1", cwd="/elsewhere").note("fork-context-ref").call("a", "Agent", response="msg_1")
    agent.result("a", "started").assistant("voles").write(tmp_path, "-elsewhere")
    session.result("a", "voles").assistant("done").write(tmp_path)
    pond.import_path(tmp_path)

    assert [(listed.project, listed.cwd) for listed in pond.sessions()] == [(PROJECT, CWD)]
    assert pond.sql("SELECT count(*) AS calls FROM parts WHERE type = 'tool_call'") == [{"calls": 1}]
    assert tokens(pond) == {MODEL: (30, 15)}


@pytest.mark.parametrize("by", ["Claude", "the user"])
def test_a_session_that_has_moved_resumes_in_its_new_folder(pond, tmp_path, by):
    session = Transcript().turn("count the otters").user("in a subfolder", cwd=f"{CWD}/pond")
    pond.import_path(first := session.write(tmp_path))
    assert pond.session(session.id).cwd == CWD
    first.unlink()
    if by == "Claude":
        session.note("relocated", relocatedCwd="/home/dev/side")
    else:
        session.fields["cwd"] = "/home/dev/side"
    pond.import_path(session.turn("and the voles").write(tmp_path, "-home-dev-side"))

    resumed = pond.resume(session.id, to="claude")
    assert (resumed.session_id, resumed.cwd, len(pond.sessions())) == (session.id, "/home/dev/side", 1)
    key = {"project_key": "-home-dev-side", "session_id": session.id}
    assert anyio.run(PondSessionStore(pond).load, key) == session.entries
    assert anyio.run(PondSessionStore(pond).load, key | {"project_key": "-home-dev-other"}) is None


def test_a_transcript_of_an_unknown_shape_is_kept_and_reported(pond, tmp_path):
    session = Transcript()
    session.entries.append({"role": "user", "text": "count the otters"})
    session.write(tmp_path)
    report = pond.import_path(tmp_path)

    assert (report.records, report.unknown) == (1, {"untyped": 1})
    assert "no conversation could be read" in report.problems[0]
