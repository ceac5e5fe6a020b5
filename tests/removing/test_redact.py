"""One message, in its origin and in every copy."""

import json
from asyncio import run

import pytest
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.types.session import SessionMessage

from strands_pond import (
    InvalidInputError,
    NotFoundError,
    Pond,
    PondMemoryStore,
    PondRepository,
    PondSessionManager,
    PondStorage,
    UnsupportedError,
)
from strands_pond.testing import REDACTED, Call, Redact

from ..support.agents import agent_on, chat, repository_manager, returning, said, texts
from .support import MANAGERS, SECRET, TARGETS, convert, everything_in, fetch, kill_points, killed_at, recall

RAW = SECRET.encode()


def test_a_message_is_replaced_and_the_rest_stays(own_store):
    pond = own_store.open()
    chat(pond, "chat", f"Use {SECRET}", "Noted.", "Thanks", "Welcome")
    pond.search("noted")

    report = pond.redact("chat", pond.history("chat")[0], replacement="(gone)")

    assert RAW not in own_store.raw() and pond.search(SECRET) == []
    assert texts(agent_on(PondSessionManager("chat", pond)).messages) == ["(gone)", "Noted.", "Thanks", "Welcome"]
    assert ([place.name for place in report.places], pond.session("chat").title) == (["default:0"], "(gone)")


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize("where", ["origin", "copy"])
@pytest.mark.parametrize(
    ("tool_input", "content", "position"),
    [
        ({"note": "harmless"}, [{"json": {SECRET: [SECRET, 4471]}}], 2),
        ({"note": "harmless"}, [{"text": f"first {SECRET}"}, {"text": f"second {SECRET}"}], 2),
        ({"key": SECRET, SECRET: 1}, [{"text": "harmless"}], 1),
    ],
    ids=["json", "two blocks", "input"],
)
def test_tool_traffic_goes_from_every_copy(pond, sqlite_store, tmp_path, to, where, tool_input, content, position):
    fetch(pond, "chat", tool_input, content)
    copy = convert(pond, "chat", to, tmp_path)
    further = convert(pond, copy, "strands", tmp_path, project="further")

    session_id = "chat" if where == "origin" else further
    pond.redact(session_id, f"default:{position}")

    assert RAW not in sqlite_store.raw()
    for each in ("chat", copy, further):
        parts = [part for message in pond.history(each) for part in message.parts]
        [call], [result] = ([p for p in parts if p.type == kind] for kind in ("tool_call", "tool_result"))
        assert call.call_id == result.call_id and call.name == "fetch" and isinstance(call.params, dict)
        assert "harmless" in everything_in(pond, each) and "Fetched." in everything_in(pond, each)


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize("words", ["yes", "the very same long sentence"])
def test_another_message_with_the_same_words_stays(pond, tmp_path, to, words):
    chat(pond, "chat", words, "One.", words, "Two.", words, "Three.")
    copy = convert(pond, "chat", to, tmp_path)

    pond.redact("chat", "default:2")

    for each in ("chat", copy):
        assert texts(pond.history(each)) == [words, "One.", REDACTED, "Two.", words, "Three."]


def test_a_copy_that_was_shortened_to_fit_is_reached(pond, sqlite_store, tmp_path):
    chat(pond, "chat", f"{SECRET} " * 20_000, "Noted.")
    copy = convert(pond, "chat", "codex", tmp_path, max_tokens=2000)

    pond.redact("chat", "default:0")

    assert RAW not in sqlite_store.raw() and texts(pond.history(copy)) == [REDACTED, "Noted."]


def test_branches_whose_parent_is_gone_still_share_a_redaction(pond, sqlite_store):
    chat(pond, "chat", SECRET, "Noted.", "two", "ok", "three", "ok")
    first, second = (pond.resume("chat", "strands", before=f"default:{n}").session_id for n in (2, 4))
    cutoff = pond.session(second).updated_at
    chat(pond, first, "more", "ok"), chat(pond, second, "more", "ok")
    assert [session.id for session in pond.erase_all(cutoff).sessions] == ["chat"]

    pond.redact(first, "default:0")

    assert RAW not in sqlite_store.raw()


def test_a_confined_handle_leaves_an_origin_in_another_project_and_says_so(pond, tmp_path):
    chat(pond, "chat", SECRET, "Noted.", project="ann")
    copy = convert(pond, "chat", "strands", tmp_path, project="bob")

    [problem] = pond.project("bob").redact(copy, "default:0").problems

    assert "'chat'" in problem and "'ann'" in problem
    assert (pond.history("chat")[0].text, pond.history(copy)[0].text) == (SECRET, REDACTED)


@pytest.mark.parametrize("is_redaction", [True, False])
def test_only_a_redaction_by_the_repository_leaves_its_session(pond, is_redaction):
    chat(pond, "chat", SECRET, "Noted.", "two", "ok")
    branch = pond.resume("chat", "strands", before="default:2").session_id
    new = said("user", "changed")

    PondRepository(pond).update_message(branch, "default", SessionMessage(new, 0, new if is_redaction else None))

    assert pond.history(branch)[0].text == "changed"
    assert pond.history("chat")[0].text == ("changed" if is_redaction else SECRET)


@pytest.mark.parametrize("how", ["redact", "scrub", "guardrail"])
def test_a_kill_at_any_point_leaves_it_in_all_or_in_none(own_store, tmp_path, how):
    pond = own_store.open()
    for number in kill_points(own_store):
        secret, name = f"{SECRET}-{number}-", f"chat-{number}"
        chat(pond, name, secret, "Noted.")
        family = [name, convert(pond, name, "claude", tmp_path)]
        work = {
            "redact": lambda pond: pond.redact(name, "default:0"),  # noqa: B023
            "scrub": lambda pond: pond.scrub(secret, session_id=name),  # noqa: B023
            "guardrail": lambda pond: agent_on(PondSessionManager(name, pond), Redact())(),  # noqa: B023
        }[how]
        was_killed = killed_at(number, own_store, work)

        assert own_store.open().status(check=True).unfinished_erasures == 0
        [has_it] = {secret in everything_in(pond, each) for each in family}
        assert has_it or secret.encode() not in own_store.raw()
        if not was_killed:
            assert not has_it and number > 2
            break


def test_opening_a_file_finishes_a_killed_redaction(pond, sqlite_store, tmp_path):
    chat(pond, "chat", SECRET, "Noted.")
    convert(pond, "chat", "claude", tmp_path)
    assert killed_at(2, sqlite_store, lambda pond: pond.redact("chat", "default:0"))
    assert pond.status().unfinished_erasures > 0

    sqlite_store.open()

    assert RAW not in sqlite_store.raw()


@pytest.mark.parametrize("to", ["claude", "codex", "opencode"])
@pytest.mark.parametrize("how", ["redact", "scrub"])
@pytest.mark.parametrize("project", [None, "ann"])
def test_a_file_that_resume_wrote_does_not_bring_it_back(pond, sqlite_store, tmp_path, to, how, project):
    fetch(pond, "chat", {"key": SECRET}, [{"text": "fine"}])
    chat(pond, "chat", f"Again, {SECRET}", "Noted.")
    resumed = pond.resume("chat", to, tmp_path, project=project, folder=tmp_path / "client", write_files=True)
    if how == "scrub":
        report = pond.scrub(SECRET)
    else:
        report = pond.redact("chat", "default:1") and pond.redact("chat", "default:4")
    before = everything_in(pond, resumed.session_id)

    assert pond.import_path(resumed.paths[0]).problems == []

    assert report.files == resumed.paths
    assert RAW not in sqlite_store.raw() and everything_in(pond, resumed.session_id) == before


@pytest.mark.parametrize("manager", MANAGERS)
@pytest.mark.parametrize("how", ["redact", "scrub"])
def test_a_live_agent_that_cuts_its_own_copy_down_does_not_save_it(pond, sqlite_store, manager, how):
    window = SlidingWindowConversationManager(should_truncate_results=True)
    tools = [returning([{"text": f"{SECRET} " + "filler " * 500}])]
    agent = agent_on(manager("chat", pond), Call("fetch", {}), tools=tools, conversation_manager=window)
    agent("Fetch it")
    pond.redact("chat", "default:2") if how == "redact" else pond.scrub(SECRET)

    window.reduce_context(agent, Exception("too long"))
    assert "truncated" in str(agent.messages[2])
    agent("Carry on")

    pond.close()
    assert RAW not in sqlite_store.raw()
    assert texts(sqlite_store.open().history("chat"))[-2:] == ["Carry on", "ok"]


@pytest.mark.parametrize("manager", [PondSessionManager, MANAGERS[2]])
@pytest.mark.parametrize("durable", [False, True])
def test_the_context_managers_archive_is_reached(pond, sqlite_store, manager, durable):
    storage = {"storage": PondStorage(pond)} if durable else {}
    agent = agent_on(manager("chat", pond), context_manager="auto", **storage)
    agent(f"Use {SECRET}")
    pond.redact("chat", "default:0")
    assert RAW not in sqlite_store.raw()

    agent("Carry on")
    assert RAW not in sqlite_store.raw()
    assert texts(agent_on(manager("chat", pond), context_manager="auto", **storage).messages)[0] == REDACTED


def test_an_offloaded_result_goes_with_its_message(pond, sqlite_store):
    agent = fetch(pond, "chat", {}, [{"text": "see the file"}], repository_manager)
    call_id = agent.messages[1]["content"][0]["toolUse"]["toolUseId"]
    run(PondStorage(pond).write(f"offloader/{call_id}_0", RAW))

    pond.redact("chat", "default:2")

    assert RAW not in sqlite_store.raw()


@pytest.mark.parametrize("manager", MANAGERS)
@pytest.mark.parametrize("removal", ["erase", "redact", "retention"])
@pytest.mark.parametrize(
    ("tool", "tool_input"),
    [
        ("search_memory", {"query": "the safe"}),
        ("conversations_read_on", {"session_id": "source", "message_id": "default:0"}),
    ],
)
def test_what_another_chat_recalled_is_blanked(pond, sqlite_store, manager, removal, tool, tool_input):
    chat(pond, "source", f"The safe opens with {SECRET}", "Noted.")
    agent = recall(pond, "asker", tool, tool_input, manager)
    branch = pond.resume("asker", "strands", project="elsewhere").session_id
    assert SECRET in everything_in(pond, branch)

    if removal == "redact":
        pond.redact("source", "default:0")
    else:
        pond.erase("source") if removal == "erase" else pond.erase_all(pond.session("asker").created_at)
    agent("Carry on")

    assert RAW not in sqlite_store.raw()
    assert [m.text or m.parts[0].text for m in pond.history("asker")][2:4] == [REDACTED, "Recalled."]


def test_a_recall_of_other_messages_stays(pond):
    chat(pond, "source", SECRET, "Noted.", "two", "ok", "Herons nest in trees", "They do.")
    recall(pond, "asker", "search_memory", {"query": "herons"})

    pond.redact("source", "default:0")

    assert "Herons nest" in everything_in(pond, "asker")


def test_a_source_that_is_erased_during_the_recall_is_blanked_too(pond, sqlite_store, monkeypatch):

    chat(pond, "source", f"The safe opens with {SECRET}", "Noted.")
    real = PondMemoryStore._read_on
    monkeypatch.setattr(PondMemoryStore, "_read_on", lambda *given: (real(*given), pond.erase("source"))[0])

    recall(pond, "asker", "conversations_read_on", {"session_id": "source", "message_id": "default:0"})

    assert RAW not in sqlite_store.raw()


@pytest.mark.parametrize("destination", ["mirror", "with its own conversion", "with its own turn"])
@pytest.mark.parametrize("how", ["redact", "scrub"])
def test_a_copy_carries_it(own_store, tmp_path, destination, how):

    there = own_store.open()
    with Pond(tmp_path / "here.db") as here:
        fetch(here, "chat", {}, [{"text": f"one {SECRET}"}, {"text": "two"}])
        chat(here, "chat", "Also marlin-4471", "ok")
        here.copy_to(there)
        if destination == "with its own conversion":
            convert(there, "chat", "codex", tmp_path)
        elif destination == "with its own turn":
            chat(there, "chat", "Only here", "ok")
        for secret, message_id in ((SECRET, "default:2"), ("marlin-4471", "default:4")):
            here.redact("chat", message_id) if how == "redact" else here.scrub(secret)
            here.copy_to(there)
            assert secret.encode() not in own_store.raw()


def test_bad_input_changes_nothing(pond):
    chat(pond, "chat", "Hello", "ok")
    with pytest.raises(NotFoundError):
        pond.redact("chat", "default:7")
    with pytest.raises(InvalidInputError, match="blank"):
        pond.redact("chat", "default:0", replacement=" ")
    assert texts(pond.history("chat")) == ["Hello", "ok"]


def test_a_pond_server_refuses(server_store):
    pond = server_store.open()
    chat(pond, "chat", SECRET, "ok")
    for call in (lambda: pond.redact("chat", "default:0"), lambda: pond.scrub(SECRET)):
        with pytest.raises(UnsupportedError):
            call()


def test_a_plain_import_does_not_bring_back_what_a_project_had_scrubbed(pond, sqlite_store, tmp_path):
    session_id = "00000000-0000-4000-8000-000000000000"
    entry = {"type": "user", "uuid": "1", "sessionId": session_id, "cwd": "/p", "message": {"content": f"Use {SECRET}"}}
    (tmp_path / "-p").mkdir()
    (transcript := tmp_path / "-p" / f"{session_id}.jsonl").write_text(json.dumps(entry) + "\n")
    pond.project("ann").import_path(transcript)
    pond.scrub(SECRET)

    pond.import_path(transcript)

    assert [session.project for session in pond.sessions()] == ["ann"] and SECRET.encode() not in sqlite_store.raw()
