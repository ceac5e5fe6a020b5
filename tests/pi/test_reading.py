"""What pi's files say, and how they are imported."""

import json

import pytest

from strands_pond import clients

from ..importing.samples import copied, entries_in
from ..resuming.sources import PNG, carried, input_tokens, spoken
from ..support.stores import bytes_under
from .samples import FIRST, REAL, REAL_ID, SECOND, SESSIONS, THIRD, Session, usage


def test_a_real_session(pond):
    report = pond.import_path(SESSIONS)

    assert (report.sessions, report.problems, report.unknown) == (1, [], {})
    (session,) = pond.sessions()
    assert (session.id, session.source, session.title) == (REAL_ID, "pi-coding-agent", "Duck count")
    assert (session.project, session.cwd) == ("-home-dev-project", "/home/dev/project")
    assert [message.role for message in pond.history(REAL_ID)][:4] == ["user", "assistant", "tool", "assistant"]
    assert spoken(pond, REAL_ID)[-2:] == ["How many ducks?", "Three."]
    assert input_tokens(pond) == {"m1": 30}
    assert pond.import_path(SESSIONS).records == 0


def test_a_copy_under_any_name_is_the_same_session(pond, folder):
    copied(REAL, folder).rename(folder / f"{FIRST}.jsonl")
    pond.import_path(folder)

    assert pond.import_path(REAL).records == 0
    assert [(session.id, session.source) for session in pond.sessions()] == [(REAL_ID, "pi-coding-agent")]


def test_a_resume_finds_the_file_that_pi_has_under_any_name(pond, home):
    session = Session(home / ".pi" / "agent" / "sessions" / "--home-dev-project--")
    session.path = session.path.with_name(session.path.name.replace(FIRST, SECOND))
    session.turn("Count", "Three")
    pond.import_path(session.path)

    assert pond.resume(FIRST, "pi").paths == [session.path]


def test_its_usual_places_follow_its_settings(home, tmp_path, monkeypatch):
    agent = home / ".pi" / "agent"
    for place in (agent / "sessions", home / "set", home / "variable", home / "moved" / "sessions"):
        place.mkdir(parents=True)
    (agent / "settings.json").write_text(json.dumps({"sessionDir": "~/set"}))
    assert {agent / "sessions", home / "set"} <= set(clients.usual_places())

    monkeypatch.setenv("PI_CODING_AGENT_DIR", "~/moved")
    monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", str(home / "variable"))
    assert {home / "moved" / "sessions", home / "variable"} <= set(clients.usual_places())


def test_an_abandoned_branch_stays_in_the_history_and_is_not_resumed(pond, folder, cwd):
    session = Session(folder)
    session.turn("Count", "Three")
    shared = session.leaf
    session.turn("Geese?", "None")
    session.leaf = shared
    session.add("branch_summary", summary="Geese were tried", fromId="x")
    session.turn("Herons?", "One")
    pond.import_path(folder)
    *_, geese, _, herons, _ = pond.history(FIRST)

    assert spoken(pond, FIRST) == ["Count", "Three", "Geese?", "None", "Herons?", "One"]
    assert carried(pond, FIRST) == ["Count", "Three", "Geese were tried", "Herons?", "One"]
    assert carried(pond, FIRST, before=geese) == ["Count", "Three"]
    assert carried(pond, pond.resume(FIRST, "pi", cwd, before=herons).session_id)[-2:] == ["Three", "Geese were tried"]


@pytest.mark.parametrize("version", [1, 3])
def test_a_compaction_stands_in_for_all_before_what_it_kept(pond, folder, version):
    session = Session(folder, version=version)
    session.turn("Count", "Three")
    kept = session.turn("Geese?", "None")
    first_kept = {"firstKeptEntryId": kept} if kept else {"firstKeptEntryIndex": 3}
    session.add("compaction", summary="Older", **first_kept)
    session.add("model_change", provider="mock", modelId="m2")
    session.add("compaction", summary="Counted", usage=usage(7), **first_kept)
    session.add("usage", kind="cache_warm", model="m3", usage=usage(5))
    pond.import_path(folder)

    assert carried(pond, FIRST) == ["Counted", "Geese?", "None"]
    assert input_tokens(pond) == {"m1": 20, "m2": 7, "m3": 5}


def test_what_pi_would_not_send_is_not_carried(pond, folder):
    session = Session(folder)
    hidden, changed = session.turn("Hide me", "A"), session.turn("Change me", "B")
    session.add("context_edit", targetId=hidden, replacement=None)
    session.add("context_edit", targetId=changed, replacement={"content": "Changed"})
    session.message("assistant", content=[{"type": "text", "text": "Half"}], stopReason="aborted")
    session.message("bashExecution", command="cat key", output="private", excludeFromContext=True)
    session.message("bashExecution", command="false", output="", exitCode=1)
    session.add("custom_message", customType="note", content="From an extension")
    pond.import_path(folder)

    assert carried(pond, FIRST)[1:] == ["A", "Changed", "B", "$ false\n\n(exit status 1)", "From an extension"]
    assert spoken(pond, FIRST) == ["Hide me", "A", "Change me", "B", "Half"]


def test_a_title_is_the_last_name_or_else_what_was_typed(pond, folder):
    session = Session(folder)
    session.turn('<file name="/p/notes.txt">\nducks\n</file>\nRead this', "Done")
    titles = []
    for name in ("First", "Second", ""):
        session.add("session_info", name=name)
        pond.import_path(folder)
        titles.append(pond.sessions()[0].title)

    assert titles == ["First", "Second", "Read this"]
    assert "ducks" in carried(pond, FIRST)[0]


def test_what_is_not_understood_is_kept_and_reported(pond, folder, home):
    session = Session(folder)
    session.message("user", content=[{"type": "text", "text": "Listen"}, {"type": "audio"}])
    session.message("narrator", content="?")
    session.add("hologram")
    Session(folder, SECOND).add("hologram")
    report = pond.import_path(folder)

    assert report.unknown == {"audio": 1, "narrator": 1, "hologram": 2}
    assert len(report.problems) == 1 and SECOND in report.problems[0]
    assert pond.resume(FIRST, "strands").omitted == {"audio": 1, "narrator": 1, "hologram": 1}
    assert entries_in(pond.resume(FIRST, "pi").paths[0]) == session.entries


def test_a_file_whose_header_went_bad_is_known_by_its_name(pond, folder, cwd):
    session = Session(folder)
    session.turn("Count", "Three")
    session.path.write_bytes(session.path.read_bytes()[5:])

    assert len(pond.import_path(folder).problems) == 1
    assert spoken(pond, FIRST) == ["Count", "Three"]
    assert entries_in(pond.resume(FIRST, "pi", cwd).paths[0])[1:] == session.entries[1:]


def test_an_id_that_a_user_chose_in_two_folders_is_two_sessions(pond, folder):
    for name in ("north", "south"):
        (session := Session(folder / name, "main", cwd=f"/{name}")).turn(name, "ok")
    session.fork(FIRST).turn("more", "ok")
    for _ in range(2):
        pond.import_path(folder)
        session.turn("again", "ok")
    north, south = (pond.search(name)[0].session_id for name in ("north", "south"))

    assert len(pond.sessions()) == 3
    assert (north, spoken(pond, north)) == ("main", ["north", "ok"])
    assert spoken(pond, south) == ["south", "ok", "again", "ok"]
    assert pond.session(FIRST).parent == south


@pytest.mark.parametrize("version", [1, 3])
def test_a_fork_of_a_missing_fork_is_still_counted_once(pond, folder, version):
    first = Session(folder, version=version)
    first.turn("Count the ducks", "Three")
    second = first.fork(SECOND)
    second.turn("Geese?", "None")
    second.fork(THIRD).turn("Herons?", "One")
    second.path.unlink()
    pond.import_path(folder)

    assert pond.session(THIRD).parent == FIRST
    assert [hit.session_id for hit in pond.search("ducks")] == [FIRST]
    assert input_tokens(pond) == {"m1": 30}


def test_a_fork_of_an_erased_fork_keeps_what_is_not_that_ones(pond, sqlite_store, folder, cwd):
    first = Session(folder)
    first.turn("Count", "Three")
    second = first.fork(SECOND)
    second.add("session_info", name="kingfisher")
    second.turn("A kingfisher!", "Where?")
    pond.import_path(folder)
    pond.erase(SECOND)
    third = second.fork(THIRD)
    kept = third.turn("Herons?", "One")
    third.add("compaction", summary="They saw a kingfisher", firstKeptEntryId=kept)
    third.turn("Sure?", "Yes")
    pond.import_path(folder)

    assert b"kingfisher" not in bytes_under(sqlite_store.folder)
    assert carried(pond, THIRD) == ["Count", "Three", "Herons?", "One", "Sure?", "Yes"]
    _, *written = entries_in(pond.resume(THIRD, "pi").paths[0])
    assert [entry["parentId"] for entry in written[1:]] == [entry["id"] for entry in written[:-1]]


def test_a_redaction_reaches_images_titles_and_later_forks(pond, sqlite_store, folder):
    session = Session(folder)
    picture = {"type": "image", "data": PNG, "mimeType": "image/png"}
    session.message("user", content=[{"type": "text", "text": "My kingfisher is at the old mill"}, picture])
    session.add("session_info", name="My kingfisher is at")
    pond.import_path(folder)
    pond.redact(FIRST, pond.history(FIRST)[0])
    session.fork(SECOND).turn("Herons?", "One")
    pond.import_path(folder)

    stored = bytes_under(sqlite_store.folder)
    assert b"kingfisher" not in stored and PNG.encode() not in stored
    assert carried(pond, SECOND) == ["[redacted]", "[redacted]", "Herons?", "One"]


def test_a_scrub_leaves_what_pi_needs(pond):
    pond.import_path(REAL)
    pond.scrub("read")
    pond.scrub("mock")
    messages = [entry["message"] for entry in entries_in(pond.resume(REAL_ID, "pi").paths[0])[6:8]]

    assert messages[0]["content"][0]["text"] == "I will [redacted] it."
    assert (messages[0]["provider"], messages[0]["content"][1]["name"]) == ("mock", messages[1]["toolName"])


def test_redacting_a_short_text_leaves_it_in_other_entries(pond, folder):
    session = Session(folder)
    session.turn("ok", "Three")
    session.message("bashExecution", command="make test", output="ok")
    pond.import_path(folder)
    pond.redact(FIRST, pond.history(FIRST)[0])
    session.message("custom", content="ok")
    session.fork(SECOND)
    pond.import_path(folder)

    for session_id in (FIRST, SECOND):
        assert carried(pond, session_id) == ["[redacted]", "Three", "$ make test\nok", "ok"]
