"""What happens to an opencode session in real use: undo, forks, attachments, upgrades."""

import base64
import json
import os
import shutil
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from strands_pond import Pond
from strands_pond.clients import usual_places

from .opencode_databases import create, sample_export
from .opencode_samples import (
    TOKENS,
    message_2,
    prompt_1,
    prompt_2,
    reply_1,
    reply_2,
    session,
    synthetic_1,
    tool_1,
    tool_2,
    write_storage,
)
from .samples import said_in

RELEASED_STORE = Path(__file__).parent.parent / "data" / "imported" / "opencode-0.1.db"

both_versions = pytest.mark.parametrize(("prompt", "reply"), [(prompt_1, reply_1), (prompt_2, reply_2)], ids="12")


@pytest.fixture
def take(pond, tmp_path):
    """Imports exports, one after another. Returns the last report."""
    numbers = count()

    def take(*exports, into=pond):
        for export in exports:
            (path := tmp_path / f"{next(numbers)}.json").write_text(json.dumps(export))
            report = into.import_path(path)
        return report

    return take


def carried(pond, session_id, **options):
    history = pond.history(pond.resume(session_id, "strands", **options).session_id)
    return [part.text or part.type for message in history for part in message.parts if not part.injected]


def output_tokens(pond):
    return pond.sql("SELECT sum(output_tokens) AS tokens FROM messages")[0]["tokens"]


def exported(pond, session_id):
    return json.loads(pond.resume(session_id, "opencode").paths[0].read_bytes())


@both_versions
@pytest.mark.parametrize("order", [1, -1], ids=["in order", "older export last"])
def test_turns_that_an_undo_deleted_are_kept_and_not_resumed(pond, take, prompt, reply, order):
    before = session("a", prompt(1, "One"), reply(2, "1"), prompt(3, "Wrong"), reply(4, "Oops"))
    after = session("a", prompt(1, "One"), reply(2, "1"), prompt(5, "Right"), reply(6, "Good"))
    take(*[before, after][::order])

    assert sorted(said_in(pond, "ses_a")) == ["1", "Good", "One", "Oops", "Right", "Wrong"]
    assert output_tokens(pond) == 15
    assert len(exported(pond, "ses_a")["messages"]) == 4
    assert carried(pond, "ses_a") == ["One", "1", "Right", "Good"]


@both_versions
def test_a_branch_has_what_stood_at_that_point(pond, take, prompt, reply):
    first = prompt(1, "One"), reply(2, "1")
    take(
        session("a", *first, prompt(3, "Two")),
        session("a", *first, prompt(4, "Three"), reply(5, "3")),
        session("a", prompt(6, "Afresh")),
    )
    (three,) = (message.id for message in pond.history("ses_a") if message.text == "3")

    assert carried(pond, "ses_a", before=three) == ["One", "1", "Three"]
    assert carried(pond, "ses_a") == ["Afresh"]


@both_versions
def test_an_undo_alone_is_imported_and_so_is_a_redo(pond, take, prompt, reply):
    messages = prompt(1, "One"), reply(2, "1"), prompt(3, "Two")
    take(session("a", *messages), session("a", *messages, updated=4, revert={"messageID": "msg_0003a"}))
    assert carried(pond, "ses_a") == ["One", "1"]

    take(session("a", *messages, updated=5))
    assert carried(pond, "ses_a") == ["One", "1", "Two"]


def test_an_undo_from_the_middle_of_a_reply(pond, take):
    whole = prompt_1(1, "One"), reply_1(2, "Kept", "Undone")
    take(session("a", *whole, revert={"messageID": "msg_0002a", "partID": "prt_000201a"}))
    assert carried(pond, "ses_a") == ["One", "Kept"]

    take(session("a", prompt_1(1, "One"), reply_1(2, "Kept"), prompt_1(3, "Two")))
    assert carried(pond, "ses_a") == ["One", "Kept", "Two"]
    assert said_in(pond, "ses_a") == ["One", "Kept\nUndone", "Two"]


def test_a_row_that_has_gone_bad_is_not_taken_for_deleted(pond, tmp_path):
    with closing(create(tmp_path / "opencode.db", session("a", prompt_1(1, "One"), reply_1(2, "1")))) as database:
        pond.import_path(tmp_path / "opencode.db")
        database.execute("UPDATE message SET data = '[]', time_updated = 2 WHERE id = 'msg_0002a'")
    (problem,) = pond.import_path(tmp_path / "opencode.db").problems

    assert "msg_0002a" in problem
    assert carried(pond, "ses_a") == ["One", "1"]


def family(prompt, reply):
    shared = prompt(1, "Count the mallards"), reply(2, "Three mallards")
    fork = session("b", *shared, prompt(11, "And geese?"), reply(12, "Two"), born=10, title="Mallards (fork #1)")
    return session("a", *shared, prompt(3, "Thanks")), fork


@both_versions
@pytest.mark.parametrize("order", [1, -1], ids=["parent first", "fork first"])
def test_a_forks_copy_is_inherited(pond, take, prompt, reply, order):
    take(*family(prompt, reply)[::order])

    assert pond.session("ses_b").parent == "ses_a"
    assert [message.inherited for message in pond.history("ses_b")] == [True, True, False, False]
    assert {hit.session_id for hit in pond.search("three")} == {"ses_a"}
    assert output_tokens(pond) == 10


def test_a_session_that_only_began_at_the_same_moment_is_no_fork(pond, take):
    take(session("a", prompt_1(1, "Ducks")), session("b", prompt_1(1, "Geese"), born=10))
    assert (pond.session("ses_b").parent, len(pond.search("geese"))) == (None, 1)


@both_versions
def test_a_fork_of_an_erased_session_brings_only_its_own_turns(sqlite_store, take, prompt, reply):
    pond = sqlite_store.open()
    parent, fork = family(prompt, reply)
    take(parent, into=pond)
    pond.erase("ses_a")
    take(parent, fork, into=pond)

    assert said_in(pond, "ses_b") == ["And geese?", "Two"]
    assert b"allards" not in sqlite_store.raw()


def test_what_opencode_1_adds_to_a_prompt_is_carried_unless_it_is_an_instruction(pond, take):
    file = {"type": "file", "mime": "text/plain", "url": "file:///spec.md", "filename": "spec.md"}
    added = map(synthetic_1, ["Called the Read tool", "The spec", "<system-reminder>Plan mode</system-reminder>"])
    ignored = {"type": "text", "text": "Only for the screen", "ignored": True}
    take(session("a", prompt_1(1, *added, file, ignored, "Follow it")))

    assert pond.session("ses_a").title == "Follow it"
    assert carried(pond, "ses_a") == ["Called the Read tool", "The spec", "Follow it"]
    assert pond.resume("ses_a", "strands").omitted == {"injected": 2}


def test_what_opencode_2_adds_to_a_conversation_is_carried_unless_it_is_an_instruction(pond, take):
    file = {"mime": "text/plain", "name": "spec.md", "data": base64.b64encode(b"The spec").decode()}
    shell = message_2(3, "shell", command="ls", shellID="sh_1", status="exited", metadata={"background": True})
    rest = message_2(4, "synthetic", text="ls gave ducks"), message_2(5, "system", text="Tools"), message_2(6, "idle")
    report = take(session("a", prompt_2(1, "Follow it", files=[file]), message_2(2, "skill", text="How"), shell, *rest))

    assert not report.unknown
    assert carried(pond, "ses_a") == ["Follow it", "Attached file: spec.md\n\nThe spec", "How", "ls gave ducks"]


def test_a_command_that_goes_to_a_subagent_was_said(pond, take):
    take(session("a", prompt_1(1, {"type": "subtask", "prompt": "Review the diff", "command": "review"})))
    assert said_in(pond, "ses_a") == ["Review the diff"]


@pytest.mark.parametrize(("reply", "tool"), [(reply_1, tool_1), (reply_2, tool_2)], ids="12")
def test_a_command_that_exits_badly_is_a_failure(pond, take, reply, tool):
    endings = [{}, {"exit": 0}, {"exit": 3}, {"exit": None}, {"timeout": True}]
    take(session("a", reply(1, *(tool(f"c{number}", "out", **ending) for number, ending in enumerate(endings)))))

    results = [part for part in pond.history("ses_a")[0].parts if part.type == "tool_result"]
    assert [part.is_failure for part in results] == [False, False, True, True, True]


@pytest.mark.parametrize(("error", "expected"), [("MessageAbortedError", ["One", "Half"]), ("APIError", ["One"])])
def test_a_reply_that_was_cut_short_is_carried_and_one_that_failed_is_not(pond, take, error, expected):
    take(session("a", prompt_1(1, "One"), reply_1(2, "Half", error={"name": error})))
    assert carried(pond, "ses_a") == expected


def test_an_old_message_with_several_responses(pond, take):
    start, finish = {"type": "step-start"}, {"type": "step-finish", "tokens": TOKENS}
    take(session("a", prompt_1(1, "One"), reply_1(2, start, tool_1("c", "out"), finish, start, "Done", finish)))

    assert output_tokens(pond) == 10
    assert carried(pond, "ses_a") == ["One", "tool_call", "out", "Done"]


@pytest.mark.parametrize(
    ("model", "total", "expected"), [("gpt-5", 21, 8), ("gpt-5", 18, 5), ("gpt-5", None, 5), ("gemini-3", None, 8)]
)
def test_reasoning_is_counted_once(pond, take, model, total, expected):
    take(session("a", reply_1(1, "Hm", modelID=model, tokens={**TOKENS, "reasoning": 3, "total": total})))
    assert output_tokens(pond) == expected


@pytest.mark.parametrize(
    ("compaction", "expected"),
    [
        ({"summary": "So far", "metadata": {"keepID": "msg_0003a"}}, ["So far", "Two", "2", "Three"]),
        ({"summary": "So far", "metadata": {"recent": "[User]: Two"}}, ["So far", "[User]: Two", "Three"]),
        ({"summary": "", "native": {"messages": []}}, ["One", "1", "Two", "2", "Three"]),
        ({"summary": "So f", "status": "running"}, ["One", "1", "Two", "2", "Three"]),
    ],
)
def test_compaction_in_opencode_2(pond, take, compaction, expected):
    earlier = prompt_2(1, "One"), reply_2(2, "1"), prompt_2(3, "Two"), reply_2(4, "2")
    summary = message_2(5, "compaction", **{"status": "completed", "tokens": TOKENS, **compaction})
    take(session("a", *earlier, summary, prompt_2(6, "Three")))

    assert output_tokens(pond) == 15
    assert carried(pond, "ses_a") == expected


@pytest.mark.parametrize("order", [1, -1], ids=["original first", "upgraded first"])
def test_an_upgraded_session_is_the_same_session(pond, take, order):
    original = session("a", prompt_1(1, "One"), reply_1(2, "1"), prompt_1(3, "Undone"))
    take(*[original, session("a", prompt_2(1, "One"), reply_2(2, "1"), prompt_2(4, "Two"))][::order])

    assert sorted(said_in(pond, "ses_a")) == ["1", "One", "Two", "Undone"]
    assert output_tokens(pond) == 5
    assert carried(pond, "ses_a") == ["One", "1", "Two"]


@pytest.mark.parametrize("upgraded_first", [False, True])
def test_an_upgrade_keeps_no_copy_of_what_was_redacted(sqlite_store, take, upgraded_first):
    pond = sqlite_store.open()
    upgraded = session("a", prompt_2(1, "The key is hunter2"), reply_2(2, "Noted"), prompt_2(3, "Two"))
    take(session("a", prompt_1(1, "The key is hunter2"), reply_1(2, "Noted")), *[upgraded][:upgraded_first], into=pond)
    pond.redact("ses_a", "0")
    take(upgraded, into=pond)

    assert carried(pond, "ses_a") == ["[redacted]", "Noted", "Two"]
    assert b"hunter2" not in sqlite_store.raw()


def test_an_upgrade_alone_adds_nothing(take):
    assert take(session("a", prompt_1(1, "One")), session("a", prompt_2(1, "One"))).records == 0


@pytest.mark.parametrize(
    "messages",
    [
        [prompt_1(1, "One", {"type": "hologram"}), reply_1(2, role="oracle")],
        [prompt_2(1, "One"), reply_2(2, {"type": "hologram"}), message_2(3, "oracle")],
    ],
    ids="12",
)
def test_unknown_kinds_are_kept_and_counted(pond, take, messages):
    report = take(session("a", *messages))

    assert (report.unknown, report.problems) == ({"hologram": 1, "oracle": 1}, [])
    assert pond.resume("ses_a", "strands").omitted == {"hologram": 1, "oracle": 1}
    assert "hologram" in str(exported(pond, "ses_a"))


@pytest.mark.parametrize("message", [{"kind": "utterance", "words": "Hi"}, "Hi"])
def test_an_export_of_which_nothing_is_understood_is_a_problem(take, message):
    (problem,) = take({"info": {"id": "ses_a"}, "messages": [message]}).problems
    assert "no conversation could be read" in problem


@pytest.mark.parametrize(
    ("change", "expected"), [("CREATE TABLE session_v3 (id)", "session_v3"), ("DELETE FROM session", "1 sessions")]
)
def test_conversation_in_a_database_that_no_session_leads_to_is_a_problem(pond, tmp_path, change, expected):
    with closing(create(tmp_path / "opencode.db", sample_export())) as database:
        database.execute(change)
    (problem,) = pond.import_path(tmp_path / "opencode.db").problems
    assert expected in problem


def test_the_old_folders_are_found_and_read_as_their_export(pond, home):
    storage = write_storage(home / ".local" / "share" / "opencode" / "storage", export := sample_export())

    assert usual_places() == [storage]
    assert pond.import_path(storage).problems == []
    assert exported(pond, export["info"]["id"]) == export


def test_the_oldest_folders_are_one_for_each_project(pond, home):
    export = session("a", prompt_1(1, "One"), reply_1(2, "1", path={"cwd": "/work"}))
    del export["info"]["directory"]
    storage = write_storage(home / ".local" / "share" / "opencode" / "project" / "work" / "storage", export)
    for old, new in {"session/global": "info", "message": "message", "part": "part/ses_a"}.items():
        os.renames(storage / old, storage / "session" / new)

    assert usual_places() == [storage]
    assert pond.import_path(storage).problems == []
    assert (said_in(pond, "ses_a"), pond.session("ses_a").cwd) == (["One", "1"], "/work")


def test_old_folders_that_have_not_changed_are_not_read(pond, tmp_path):
    pond.import_path(storage := write_storage(tmp_path / "storage", session("a", prompt_1(1, "One"))))
    (part,) = storage.glob("part/*/*")
    status = part.stat()
    part.write_bytes(b"?" * status.st_size)
    os.utime(part, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert pond.import_path(storage).problems == []

    part.touch()
    (problem,) = pond.import_path(storage).problems
    assert problem.startswith(str(part))
    assert said_in(pond, "ses_a") == ["One"]


def test_old_messages_whose_session_file_is_gone_are_a_problem(pond, tmp_path):
    shutil.rmtree(write_storage(tmp_path / "storage", session("a", prompt_1(1, "One"))) / "session")
    (problem,) = pond.import_path(tmp_path / "storage").problems
    assert "ses_a" in problem


def test_a_second_resume_of_a_session_that_has_grown_is_the_same_session(pond, take):
    take(session("a", prompt_1(1, "One")))
    first = pond.resume("ses_a", "opencode")
    take(session("a", prompt_1(1, "One"), reply_1(2, "1")))
    second = pond.resume("ses_a", "opencode")

    assert second.session_id == "ses_a"
    assert [len(json.loads(resumed.paths[0].read_bytes())["messages"]) for resumed in (first, second)] == [1, 2]


def test_a_store_that_version_0_1_filled_is_put_right(take, tmp_path):
    """It has `family` in opencode 1, with "Thanks" since undone, and an export of opencode 2 that it could not read."""
    with Pond(shutil.copy(RELEASED_STORE, tmp_path / "old.db")) as pond:
        assert said_in(pond, "ses_c") == ["Swans?", "None"]
        parent = session("a", prompt_1(1, "Count the mallards"), reply_1(2, "Three mallards"), prompt_1(20, "Again"))
        take(parent, session("c", prompt_2(31, "Swans?"), reply_2(32, "None"), born=30), into=pond)

        assert {each.id: each.parent for each in pond.sessions()} == {"ses_a": None, "ses_b": "ses_a", "ses_c": None}
        assert pond.session("ses_c").cwd == "/home/dev/project"
        assert output_tokens(pond) == 15
        assert said_in(pond, "ses_a") == ["Count the mallards", "Three mallards", "Thanks", "Again"]
        assert carried(pond, "ses_a") == ["Count the mallards", "Three mallards", "Again"]
