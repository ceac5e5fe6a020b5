"""What Gemini CLI's files say, and how they are imported."""

import json

import pytest

from strands_pond import clients

from ..importing.samples import copied, entries_in
from ..pi.samples import now
from ..resuming.sources import carried, input_tokens, spoken
from .samples import FIRST, HOME, REAL, REAL_ID, SECOND, Session, as_loaded, hash_of, response, tokens


def parts(pond, session_id, kind):
    return [part for message in pond.history(session_id) for part in message.parts if part.type == kind]


def test_a_real_session(pond):
    report = pond.import_path(HOME)

    assert (report.sessions, report.problems, report.unknown) == (1, [], {})
    (session,) = pond.sessions()
    assert (session.id, session.source, session.title) == (REAL_ID, "gemini-cli", "What does notes.txt say?")
    assert (session.project, session.cwd) == ("-home-dev-project", "/home/dev/project")
    _, reply, *_ = history = pond.history(REAL_ID)
    assert len(history) == 5
    assert [part.type for part in reply.parts] == ["reasoning", "text", "tool_call", "tool_result"]
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.cache_read_tokens) == (8, 8, 2)
    assert input_tokens(pond) == {"gemini-3.1-pro-preview": 24}
    assert pond.import_path(REAL).records == 0


def test_a_native_resume_has_the_lines_in_their_order(pond):
    pond.import_path(HOME)

    assert entries_in(pond.resume(REAL_ID, "gemini").paths[0])[: len(entries_in(REAL))] == entries_in(REAL)


def test_its_usual_place_follows_its_variable(home, monkeypatch):
    (place := home / "moved" / ".gemini" / "tmp").mkdir(parents=True)
    monkeypatch.setenv("GEMINI_CLI_HOME", str(home / "moved"))

    assert place in clients.usual_places()


@pytest.mark.parametrize("earlier_turns", [0, 30])
def test_a_reply_that_is_imported_as_it_grows_is_one_message(pond, chats, earlier_turns):
    session, ids = Session(chats), set()
    for _ in range(earlier_turns):
        session.turn("More", "ok", tokens=None)
    session.message("user", "Count")
    for _ in session.command({"command": "ls"}, "Output: ducks"):
        pond.import_path(chats)
        ids.add(pond.search("Running")[0].message_id)

    assert len(ids) == len(pond.search("ducks", tools=True)) == len(parts(pond, FIRST, "tool_call")) == 1
    assert input_tokens(pond) == {"m1": 10}
    assert carried(pond, FIRST)[-3:] == ["Count", "Running", "Output: ducks"]


@pytest.mark.parametrize(
    ("output", "is_failure"),
    [
        ("<untrusted_context>\nOutput: no\nExit Code: 3\nProcess Group PGID: 7\n</untrusted_context>", True),
        (
            "Output: no\nError: (none)\nExit Code: 1\nSignal: (none)\nBackground PIDs: (none)\nProcess Group PGID: 7",
            True,
        ),
        (
            "Output: ok\nError: (none)\nExit Code: 0\nSignal: (none)\nBackground PIDs: (none)\nProcess Group PGID: 7",
            False,
        ),
        ("Output: a log\nExit Code: 1\nof something else\nProcess Group PGID: 7", False),
        ("Output: (empty)\nSignal: 9\nProcess Group PGID: 7", True),
    ],
)
def test_a_command_that_fails_is_a_failure(pond, chats, output, is_failure):
    list(Session(chats).command({}, output))
    pond.import_path(chats)

    assert [part.is_failure for part in parts(pond, FIRST, "tool_result")] == [is_failure]


def test_each_kind_of_change_is_replayed(pond, chats):
    session = Session(chats)
    turns = [session.turn(f"Q{number}", f"A{number}") for number in range(4)]
    (q0, a0), (q1, a1), (_, a2), (q3, _) = ([message["id"] for message in turn] for turn in turns)
    new = {"id": "new", "type": "user", "content": "Listed"}
    steps = [
        ({"$rewindTo": q3}, "Q0 A0 Q1 A1 Q2 A2"),
        ({"$patch": {"removeIds": [q1, a1]}}, "Q0 A0 Q2 A2"),
        ({"$patch": {"orderIds": [q0, a0]}}, "Q2 A2 Q0 A0"),
        ({"$patch": {"id": a2, "content": "Patched"}}, "Q2 Patched Q0 A0"),
        ({**turns[2][0], "content": "Again"}, "Again Patched Q0 A0"),
        ({"$set": {"messages": [*turns[0], new], "summary": "A title"}}, "Q0 A0 Listed"),
        ({"$rewindTo": "unknown"}, ""),
    ]
    for line, live in steps:
        session.add(line)
        assert not pond.import_path(chats).problems
        assert carried(pond, FIRST) == live.split()

    assert spoken(pond, FIRST) == "Q0 A0 Q1 A1 Again A2 Q3 A3 Listed".split()  # noqa: SIM905
    assert (pond.session(FIRST).title, input_tokens(pond)) == ("A title", {"m1": 40})
    assert carried(pond, FIRST, before=pond.history(FIRST)[3]) == ["Q0", "A0", "Q1"]


def test_what_a_compaction_writes_again_is_shown_once(pond, chats):
    session = Session(chats)
    session.turn("Count", "Three")
    session.message("user", [{"text": "Geese?"}])
    list(session.command({"command": "ls"}, "no geese"))
    for summary in ("Older", "Counted"):
        session.compact(summary, kept=3)
        pond.import_path(chats)
    session.turn("Geese?", "Still none")
    session.fork().turn("Herons?", "One")
    pond.import_path(chats)

    assert spoken(pond, FIRST) == ["Count", "Three", "Geese?", "Running", "Geese?", "Still none"]
    assert carried(pond, FIRST)[:4] == ["<state_snapshot>Counted</state_snapshot>", "Geese?", "Running\n", "no geese"]
    assert pond.session(SECOND).parent == FIRST
    assert [hit.session_id for hit in pond.search("geese", tools=True)] == [FIRST] * 3
    assert input_tokens(pond) == {"m1": 40}


def test_a_history_that_is_cleared_and_listed_again_is_shown_once(pond, chats):
    """Some releases do that at each resume, with new times and no tokens, and repeat each result once more."""
    session = Session(chats)
    session.turn("Count", "Three")
    *_, reply, answer = session.command({"command": "ls"}, "ducks")
    messages = [*session.live.values(), {**answer, "id": f"{reply['id']}_response"}]
    listed = [{"id": m["id"], "timestamp": now(), "type": m["type"], "content": as_loaded(m)} for m in messages]
    for standing in ([], listed):
        session.add({"$set": {"messages": standing}})
        pond.import_path(chats)
    session.live = {message["id"]: message for message in listed}
    session.fork()
    pond.import_path(chats)

    assert len(parts(pond, FIRST, "tool_result")) == 1 and input_tokens(pond) == {"m1": 20}
    assert {hit.session_id for word in ("Count", "ducks") for hit in pond.search(word, tools=True)} == {FIRST}


def test_sessions_that_only_begin_alike_are_not_forks(pond, chats):
    for session_id in (FIRST, SECOND):
        Session(chats, session_id).turn("Count", "Three")
    pond.import_path(chats)

    assert [session.parent for session in pond.sessions()] == [None, None] and len(pond.search("count")) == 2


def test_what_was_supplied_is_not_said_but_is_carried(pond, chats):
    session = Session(chats)
    session.message("user", [{"text": "<session_context>\nToday\n</session_context>"}])
    session.message("user", "Read @a\n--- Content from referenced files ---\nducks")
    session.message("user", [{"text": "Fix the importer"}, {"text": "<hook_context>x"}], displayContent="/fix it")
    session.message("user", "<hook_context>x</hook_context>\n\nGo on")
    session.message("error", "Quota exceeded")
    pond.import_path(chats)

    assert spoken(pond, FIRST) == ["Read @a", "/fix it", "Go on"]
    assert carried(pond, FIRST)[1:] == [
        "\n--- Content from referenced files ---\nducks",
        "/fix it",
        "Fix the importer",
        "Go on",
    ]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_a_session_that_was_copied_twice_by_upgrades_is_one(pond, chats, tmp_path, order):
    session = Session(tmp_path / "unused")
    session.turn("Count", "Three")
    list(session.command({"command": "ls"}, "ducks"))
    session.turn("Geese?", "None")
    paths = [session.save_as_document(chats.parents[1] / hash_of("/home/dev/project") / "chats")]
    for _ in range(2):
        session.live.popitem()
    session.turn("Herons?", "One")
    paths.append(session.save_as_document(chats))
    session.lines = [session.header | {"lastUpdated": "2026-06-01T00:00:00.000Z"}, *session.live.values()]
    session.path = paths[1].with_suffix(".jsonl")
    session.turn("Sure?", "Yes")
    paths.append(session.path)
    for number in (*order, *order):
        assert not pond.import_path(paths[number]).problems

    assert [(found.id, found.cwd) for found in pond.sessions()] == [(FIRST, "/home/dev/project")]
    assert sorted(spoken(pond, FIRST)) == "Count Geese? Herons? None One Running Sure? Three Yes".split()  # noqa: SIM905
    assert carried(pond, FIRST) == ["Count", "Three", "Running", "ducks", "Herons?", "One", "Sure?", "Yes"]
    assert input_tokens(pond) == {"m1": 50}
    assert pond.import_path(chats.parents[1]).records == 0


@pytest.mark.parametrize(
    ("name", "sort_keys"), [("export.JSON", False), ("session-2026-01-01T00-00-00000001.json", True)]
)
def test_a_document_is_known_by_its_opening_or_its_name(pond, tmp_path, name, sort_keys):
    (session := Session(tmp_path / "unused")).turn("Count", "Three")
    document = {**session.header, "messages": session.lines[1:]}
    (tmp_path / name).write_text(json.dumps(document, sort_keys=sort_keys), "utf-8-sig")
    pond.import_path(tmp_path / name)

    assert spoken(pond, FIRST) == ["Count", "Three"]


def test_a_result_that_a_document_later_cuts_short_stays_whole(pond, chats, tmp_path):
    session = Session(tmp_path / "unused")
    *_, reply, _ = session.command({}, "all the ducks")
    session.live.popitem()
    pond.import_path(session.save_as_document(chats))
    reply["toolCalls"][0]["result"] = [response(reply["toolCalls"][0]["id"], "<tool_output_masked>")]
    pond.import_path(session.save_as_document(chats))

    assert [part.text for part in parts(pond, FIRST, "tool_result")] == ["all the ducks"]


def test_a_folder_that_only_its_hash_names_is_found_in_the_session_or_later(pond, chats, tmp_path):
    named, silent = Session(tmp_path / "loose", cwd="/my work/app"), Session(tmp_path / "loose", SECOND)
    list(named.command({"file_path": "/my work/app/src/a.py"}, ""))
    silent.turn("Count", "Three")
    pond.import_path(tmp_path / "loose")
    assert [pond.session(name).cwd for name in (FIRST, SECOND)] == ["/my work/app", None]

    silent.path = chats / silent.path.name
    silent.turn("Geese?", "None")
    pond.import_path(chats)
    assert len(pond.sessions()) == 2 and pond.session(SECOND).cwd == "/home/dev/project"


@pytest.mark.parametrize("is_older", [False, True])
def test_a_subagent_belongs_to_its_parent(pond, chats, tmp_path, is_older):
    Session(chats).turn("Count", "Three")
    subagent = Session(tmp_path / "unused", FIRST if is_older else SECOND, kind="subagent")
    subagent.path = subagent.path if is_older else chats / FIRST / f"{SECOND}.jsonl"
    subagent.turn("Look for kingfishers", "None")
    if is_older:
        subagent.save_as_document(chats)
    pond.import_path(chats)

    assert [session.id for session in pond.sessions()] == [FIRST] and spoken(pond, FIRST) == ["Count", "Three"]
    (found,) = (session for session in pond.sessions(subagents=True) if session.subagent)
    assert (found.source, found.parent) == ("gemini-cli", FIRST)
    assert entries_in(pond.resume(found.id, "gemini").paths[0])[0]["kind"] == "main"
    pond.erase(FIRST)
    pond.import_path(chats)
    assert pond.sessions(subagents=True) == []


def test_what_is_not_understood_is_kept_and_reported(pond, chats):
    session = Session(chats)
    session.message("user", [{"text": "Listen"}, {"hologram": {}}])
    reply = session.message("gemini", [{"smell": 1}])
    session.add({**reply, "tokens": tokens(1)})
    session.message("narrator", "?")
    session.add({"$merge": {}})
    Session(chats, SECOND).message("narrator", "?")
    (chats / "session-2026-01-01T00-00-33333333.json").write_text('{"messages": ["Count"]}')
    (chats / "session-2026-01-01T00-00-44444444.jsonl").write_text('{"id": "a", "type": "user", "content": "Count"}\n')
    (chats / "session-2026-01-01T00-00-55555555.jsonl").write_text('{"id": "a", "type": "info", "content": "Saved"}\n')
    (chats.parent / "logs.json").write_text("[{}]")
    report = pond.import_path(chats.parents[1])

    assert report.unknown == {"hologram": 1, "smell": 1, "narrator": 2, "$merge": 1}
    assert [sum(name in problem for problem in report.problems) for name in (SECOND, "3333", "4444", "5555")] == [
        1,
        1,
        1,
        0,
    ]
    assert pond.resume(FIRST, "strands").omitted == {"hologram": 1, "smell": 1, "narrator": 1, "$merge": 1}
    assert entries_in(pond.resume(FIRST, "gemini").paths[0])[:-1] == session.lines


def test_an_id_that_a_user_chose_in_two_folders_is_two_sessions(pond, tmp_path):
    for name in ("north", "south"):
        Session(tmp_path / "loose" / name, "main", f"/{name}").turn(name, "ok")
    pond.import_path(tmp_path / "loose")
    south = f"main-{hash_of('/south')[:8]}"

    assert (spoken(pond, "main"), spoken(pond, south)) == (["north", "ok"], ["south", "ok"])
    pond.import_path(pond.resume(south, "gemini").paths[0])
    assert len(pond.sessions()) == 2 and spoken(pond, south) == ["south", "ok"]


def test_a_second_file_that_has_lost_its_header_goes_with_the_first(pond, chats):
    session = Session(chats)
    session.turn("Count", "Three")
    session.lines, session.path = [], chats / f"session-2025-01-01T00-00-{FIRST[:8]}.jsonl"
    session.turn("Geese?", "None")

    assert not pond.import_path(chats).problems
    assert spoken(pond, FIRST) == ["Count", "Three", "Geese?", "None"]


def test_a_long_file_is_imported_in_runs_as_a_short_one_is(pond, chats, monkeypatch):
    session = Session(chats)
    for _ in range(3):
        session.turn("Count", "Three")
        list(session.command({"command": "ls"}, "ducks"))
        session.compact("Counted", kept=3)
    pond.project("at once").import_path(chats)
    monkeypatch.setattr("strands_pond.clients.shared.transcripts.BATCH_BYTES", 1)
    pond.project("in runs").import_path(chats)

    assert len(history := pond.project("in runs").history(FIRST)) == 9
    assert history == pond.project("at once").history(FIRST)


def test_a_copy_in_a_folder_of_any_name_is_the_same_session(pond, tmp_path):
    copied(REAL, tmp_path / "loose").rename(tmp_path / "loose" / f"{FIRST}.jsonl")
    pond.import_path(tmp_path / "loose")

    assert pond.import_path(HOME).records == 0
    assert [(session.id, session.source) for session in pond.sessions()] == [(REAL_ID, "gemini-cli")]


def test_on_a_server(server_store):
    pond = server_store.open()
    pond.import_path(HOME)

    assert pond.import_path(REAL).records == 0
    assert len(server_store.open().history(REAL_ID)) == 5
    assert len(pond.search("notes")) == 1
    assert entries_in(pond.resume(REAL_ID, "gemini").paths[0])[: len(entries_in(REAL))] == entries_in(REAL)


@pytest.mark.parametrize("state", ["gone", "link"])
def test_large_output_is_read_only_from_its_own_file(pond, chats, tmp_path, state):
    session = Session(chats)
    other, own = session.large_output("about a heron"), session.large_output("about a kingfisher")
    list(session.command({}, f"For full output see: {other}"))
    own.rename(tmp_path / "elsewhere")
    if state == "link":
        own.symlink_to(tmp_path / "elsewhere")

    assert not pond.import_path(chats).problems
    assert len(pond.search("heron", tools=True)) == 1 and not pond.search("kingfisher", tools=True)


@pytest.mark.parametrize("file_is", ["older", "level", "newer", "first"])
def test_an_export_of_a_compacted_session_and_its_file_double_nothing(pond, chats, tmp_path, file_is):
    session = Session(chats)
    session.turn("Count", "Three"), session.turn("Herons?", "One")
    session.compact("Counted", kept=2)
    session.turn("Geese?", "None")
    older = session.path.read_bytes()
    if file_is == "first":
        pond.import_path(chats)
    session.compact("Counted again", kept=4)
    session.turn("Swans?", "Two")
    pond.import_path(session.save_as_document(tmp_path / "exports"))
    if file_is in ("older", "first"):
        session.path.write_bytes(older)
    more = ["Coots?", "Ten"] if file_is == "newer" else []
    if more:
        session.turn(*more)
    pond.import_path(chats)

    standing = ["Herons?", "One", "Geese?", "None", "Swans?", "Two", *more]
    assert pond.import_path(session.path).records == 0
    assert sorted(spoken(pond, FIRST)) == sorted(["Count", "Three", *standing]) and len(pond.search("herons")) == 1
    assert input_tokens(pond) == {"m1": 10 * (4 + bool(more))}
    assert [text.strip() for text in carried(pond, FIRST)[-len(standing) :]] == standing
