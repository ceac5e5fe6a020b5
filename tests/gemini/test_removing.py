"""Gemini CLI says most things several times over. What is taken out has to go from all of them, and stay out."""

import pytest

from ..importing.samples import entries_in
from ..resuming.sources import PNG, carried, spoken
from ..support.stores import bytes_under
from .samples import FIRST, SECOND, THIRD, Session, response


@pytest.fixture
def is_stored(sqlite_store):
    return lambda text: text.encode() in bytes_under(sqlite_store.folder)


@pytest.mark.parametrize("how", ["scrub", "redact"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_it_goes_from_patches_compactions_and_forks(pond, chats, is_stored, how, when):
    def repeat():
        session.load()
        session.compact("Counted", kept=4)
        session.fork().turn("Herons?", "One")
        pond.import_path(chats)

    session = Session(chats)
    session.turn("Count", "Three")
    session.turn(
        "Use kingfisher", "I have kingfisher", thoughts=[{"subject": "Key", "description": "It is kingfisher"}]
    )
    list(session.command({"pin": "kingfisher"}, "kingfisher!"))
    pond.import_path(chats)
    if when == "after":
        repeat()
    for message in pond.history(FIRST)[2:]:
        pond.redact(FIRST, message) if how == "redact" else pond.scrub("kingfisher")
    assert not is_stored("kingfisher")
    if when == "before":
        repeat()

    for path in chats.iterdir():
        assert pond.import_path(path).records == 0
    assert not is_stored("kingfisher")
    assert len(pond.history(FIRST)) == 5 and carried(pond, SECOND)[-2:] == ["Herons?", "One"]


def test_a_result_that_is_redacted_in_a_fork_goes_from_its_origin(pond, chats, is_stored):
    session = Session(chats)
    session.turn("Count", "Three")
    list(session.command({"command": "ls"}, "a kingfisher"))
    session.compact("Counted", kept=2)
    session.fork()
    pond.import_path(chats)
    pond.redact(SECOND, pond.history(SECOND)[-1])

    assert not is_stored("kingfisher") and spoken(pond, FIRST)[-1] == "Running"


def test_it_stays_out_of_a_reply_that_is_still_growing(pond, chats, is_stored):
    session = Session(chats)
    for step, _ in enumerate(session.command({"command": "echo kingfisher"}, "done")):
        pond.import_path(chats)
        if step == 1:
            pond.scrub("kingfisher")

    assert pond.import_path(session.path).records == 0
    assert not is_stored("kingfisher") and carried(pond, FIRST)[-2:] == ["Running", "done"]


@pytest.mark.parametrize("how", ["scrub", "redact"])
@pytest.mark.parametrize("where", ["session", "fork"])
def test_it_stays_out_of_a_result_that_is_later_cut_short(pond, chats, is_stored, how, where):
    session = Session(chats)
    session.turn("Count", "Three")
    answers = [list(session.command({}, f"{bird} and much more"))[-1] for bird in ("kingfisher", "heron")]
    pond.import_path(chats)
    pond.scrub("kingfisher") if how == "scrub" else pond.redact(FIRST, pond.history(FIRST)[2])
    for answer, bird in zip(answers, ("kingfisher", "heron"), strict=True):
        preview = response(answer["content"][0]["functionResponse"]["id"], f"<tool_output_masked>\n{bird} and")
        session.live[answer["id"]] = {**answer, "content": [preview]}
        for message in (message for message in session.live.values() if f"{bird} and much" in str(message)):
            session.live[message["id"]] = {**message, "toolCalls": [{**message["toolCalls"][0], "result": [preview]}]}
    session.load()
    last = session.fork() if where == "fork" else session
    last.turn("Geese?", "None")
    pond.import_path(chats)

    assert pond.import_path(last.path).records == 0 and not is_stored("kingfisher")
    assert carried(pond, last.header["sessionId"])[-3:] == ["<tool_output_masked>\nheron and", "Geese?", "None"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_short_text_stays_in_the_other_messages_that_have_it(pond, chats, when):
    def repeat():
        session.load()
        session.compact("Counted", kept=7)
        session.load()
        session.fork().load()
        pond.import_path(chats)

    session = Session(chats)
    session.turn("Count", "Three")
    session.turn("ok", "ok")
    list(session.command({}, "ok"))
    session.turn("ok", "The first of the tests:\nok")
    pond.import_path(chats)
    if when == "after":
        repeat()
    pond.redact(FIRST, pond.history(FIRST)[3])
    if when == "before":
        repeat()

    for session_id in (FIRST, SECOND):
        said = [text.strip() for text in carried(pond, session_id)[-6:]]
        assert said == ["ok", "[redacted]", "Running", "ok", "ok", "The first of the tests:\nok"]


@pytest.mark.parametrize("how", ["scrub", "redact", "erase"])
def test_it_goes_from_large_output(pond, chats, is_stored, how):
    session = Session(chats)
    session.turn("Count", "Three")
    session.large_output("first\na kingfisher\nlast")
    pond.import_path(chats)
    pond.resume(FIRST, "gemini", project="other")
    assert pond.search("kingfisher", tools=True)
    if how == "erase":
        pond.erase(FIRST)
    else:
        pond.scrub("kingfisher") if how == "scrub" else pond.redact(FIRST, pond.history(FIRST)[-1])
    session.fork().turn("Herons?", "One")
    for path in chats.iterdir():
        pond.import_path(path)

    assert not is_stored("kingfisher") and not pond.search("kingfisher", tools=True)
    assert how != "scrub" or pond.history(SECOND)[2].tool_text.endswith("first\na [redacted]\nlast")


def test_a_scrub_leaves_what_gemini_cli_needs(pond, chats):
    session = Session(chats)
    list(session.command({}, "set a patch of shell"))
    asked, _ = session.turn("Geese?", "None")
    session.add({"$rewindTo": asked["id"]})
    session.add({"$set": {"summary": "set"}})
    pond.import_path(chats)
    for secret in ("set", "shell", asked["id"], "2026"):
        pond.scrub(secret)
    lines = entries_in(pond.resume(FIRST, "gemini").paths[0])

    assert lines[0] == session.lines[0] and lines[-3:-1] == [session.lines[-2], {"$set": {"summary": "[redacted]"}}]
    assert lines[4]["content"] == [response("call-1", "[redacted] a patch of [redacted]")]


def test_a_redacted_image_becomes_text(pond, chats, is_stored):
    Session(chats).message("user", [{"inlineData": {"mimeType": "image/png", "data": PNG}}])
    pond.import_path(chats)
    pond.redact(FIRST, pond.history(FIRST)[0])

    assert not is_stored(PNG)
    assert entries_in(pond.resume(FIRST, "gemini").paths[0])[1]["content"] == [{"text": "[redacted]"}]


def test_a_later_fork_of_an_erased_session_has_only_its_own_turns(pond, chats, is_stored):
    session = Session(chats)
    session.turn("A kingfisher!", "A kingfisher?")
    list(session.command({"command": "kingfisher"}, "kingfisher"))
    pond.import_path(chats)
    pond.erase(FIRST)
    fork = session.fork(summary="About a kingfisher")
    fork.load()
    fork.turn("Herons?", "One")
    pond.import_path(chats)
    fork.compact("They saw a kingfisher", kept=4)
    fork.add({"$set": {"messages": list(fork.live.values())}})
    fork.turn("Sure?", "Yes")
    for _ in range(2):
        pond.import_path(fork.path)

    assert not is_stored("kingfisher")
    assert (
        spoken(pond, SECOND) == [text.strip() for text in carried(pond, SECOND)] == ["Herons?", "One", "Sure?", "Yes"]
    )


def test_so_does_one_that_is_made_after_a_compaction_that_no_import_saw(pond, chats, is_stored):
    session = Session(chats)
    session.turn("A kingfisher!", "Where?")
    pond.import_path(chats)
    pond.erase(FIRST)
    session.compact("They saw a kingfisher", kept=2)
    session.fork().turn("Herons?", "One")
    pond.import_path(chats)

    assert not is_stored("kingfisher") and spoken(pond, SECOND) == ["Herons?", "One"]


def test_erasing_one_fork_takes_nothing_from_the_next(pond, chats):
    session = Session(chats)
    session.turn("Count", "Three")
    session.fork().turn("A kingfisher!", "Where?")
    pond.import_path(chats)
    pond.erase(SECOND)
    session.turn("Geese?", "None")
    session.fork(THIRD)
    pond.import_path(chats)

    assert carried(pond, THIRD) == ["Count", "Three", "Geese?", "None"]


@pytest.mark.parametrize("how", ["redact", "erase"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_it_goes_from_a_checkpoint_that_another_session_loads(pond, chats, is_stored, how, when):
    session = Session(chats)
    session.turn("A kingfisher!", "A kingfisher?")
    list(session.command({"command": "kingfisher"}, "kingfisher"))
    Session(chats, THIRD).turn("Something else", "Running")
    if when == "after":
        session.from_checkpoint().turn("Herons?", "One")
    pond.import_path(chats)
    assert {hit.session_id for hit in pond.search("kingfisher", tools=True)} == {FIRST}

    if how == "erase":
        pond.erase(FIRST, cascade=True)
    for message in pond.history(FIRST) if how == "redact" else ():
        pond.redact(FIRST, message)
    if when == "before":
        session.from_checkpoint().turn("Herons?", "One")
    pond.import_path(chats)

    assert not is_stored("kingfisher") and spoken(pond, THIRD) == ["Something else", "Running"]
    assert bool(pond.search("herons")) == ((how, when) != ("erase", "after"))


@pytest.mark.parametrize("how", ["scrub", "redact"])
@pytest.mark.parametrize("comes_with", ["a fork", "a fork and its origin", "the file of an export"])
def test_it_does_not_return_through_a_compaction_that_no_import_saw(pond, chats, tmp_path, is_stored, how, comes_with):
    session, is_export = Session(chats), "export" in comes_with
    session.turn("Count", "Three"), session.turn("Use kingfisher", "I have kingfisher"), session.turn("Geese?", "None")
    if is_export:
        session.compact("Counted", kept=4)
    pond.import_path(session.save_as_document(tmp_path / "exports") if is_export else chats)
    for message in pond.history(FIRST)[-4:-2]:
        pond.redact(FIRST, message) if how == "redact" else pond.scrub("kingfisher")
    if not is_export:
        session.compact("Counted", kept=4)
        session = session.fork()
    session.turn("Herons?", "One")
    pond.import_path(chats if "origin" in comes_with else session.path)

    assert not is_stored("kingfisher") and len(pond.search("geese")) == 1
    said = [text.strip() for text in carried(pond, session.header["sessionId"])]
    assert said[-4:] == ["Geese?", "None", "Herons?", "One"]
