"""What each kind of entry says, and what of it another client is given."""

import base64

import pytest

from ..support.media import picture
from .transcripts import MODEL, Transcript, carried, carried_text, found, said, tokens

PNG = picture()
CAVEAT = "<local-command-caveat>[client text]</local-command-caveat>"


def command(name, arguments=""):
    return (
        f"<command-message>{name}</command-message>\n<command-name>/{name}</command-name>\n"
        f"<command-args>{arguments}</command-args>"
    )


def local_command(name, arguments=""):
    return (
        f"<command-name>/{name}</command-name>\n  <command-message>{name}</command-message>\n"
        f"  <command-args>{arguments}</command-args>"
    )


@pytest.fixture
def take(pond, tmp_path):
    def take(transcript):
        report = pond.import_path(transcript.write(tmp_path))
        assert not report.problems and not report.unknown
        return transcript

    return take


def test_a_slash_command_was_said_and_its_expansion_is_carried(pond, take):
    session = Transcript().user(command("fix", "the <walrus>\nimporter")).user("Repair with care", isMeta=True)
    take(session.attach("command_permissions").assistant("done"))

    assert said(pond, session) == ["/fix the <walrus>\nimporter", "done"]
    assert pond.session(session.id).title == "/fix the <walrus> importer"
    assert (found(pond, "walrus"), found(pond, "care")) == ([session.id], [])
    assert carried_text(pond, session) == ["/fix the <walrus>\nimporter", "Repair with care", "done"]


@pytest.mark.parametrize(
    ("entry", "typed"),
    [
        (command("review"), ["/review"]),
        (local_command("plan", "a new burrow"), ["/plan a new burrow"]),
        (local_command("model", "haiku"), []),
        (local_command("clear"), []),
    ],
)
def test_a_command_for_claude_code_itself_is_not_a_prompt(pond, take, entry, typed):
    session = Transcript().user(CAVEAT, isMeta=True).user(entry)
    take(session.user("<local-command-stdout>ok</local-command-stdout>").turn("count the otters"))

    assert said(pond, session) == carried_text(pond, session) == [*typed, "count the otters", "noted"]


def test_shell_input_was_said_and_its_output_is_carried(pond, take):
    output = "<bash-stdout>voles.txt</bash-stdout><bash-stderr></bash-stderr>"
    session = take(Transcript().user("<bash-input>ls</bash-input>").user(output).assistant("one file"))

    assert said(pond, session) == ["!ls", "one file"]
    assert carried_text(pond, session) == ["!ls", output, "one file"]


def test_an_editors_context_is_not_the_prompt_that_shares_its_block(pond, take):
    opened, selected = "<ide_opened_file>a.py</ide_opened_file>", "<ide_selection>x = 1</ide_selection>"
    session = take(Transcript().turn(f"{opened}\n{selected}\nexplain this"))

    assert pond.session(session.id).title == "explain this"
    assert carried_text(pond, session) == [selected, "explain this", "noted"]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("file", {"filename": "spec.md", "content": {"type": "text", "file": {"content": "seven herons"}}}),
        ("file", {"content": {"type": "notebook", "file": {"cells": [{"source": "seven herons"}]}}}),
        ("directory", {"path": "birds", "content": "seven herons"}),
        ("selected_lines_in_ide", {"filename": "spec.md", "content": "seven herons"}),
        ("mcp_resource", {"uri": "db://birds", "content": {"contents": [{"text": "seven herons"}]}}),
        ("plan_file_reference", {"planContent": "seven herons"}),
        ("invoked_skills", {"skills": [{"name": "count", "content": "seven herons"}]}),
        ("teammate_mailbox", {"messages": [{"from": "scout", "text": "seven herons"}]}),
        ("queued_command", {"prompt": "<task-notification>seven herons</task-notification>"}),
    ],
)
def test_an_attachment_is_carried_but_was_not_said(pond, take, kind, fields):
    # It may be the last entry, if the user interrupted.
    session = take(Transcript().user("read @spec.md").attach(kind, **fields))

    assert said(pond, session) == ["read @spec.md"]
    assert "seven herons" in carried_text(pond, session)[1]


def test_an_attached_image_is_carried(pond, take):
    file = {"type": "image/png", "base64": base64.b64encode(PNG).decode()}
    session = Transcript().user("see @a.png").attach("file", filename="/a.png", content={"type": "image", "file": file})

    assert [part.data for part in carried(pond, take(session.assistant("a dot")))[0]] == [None, PNG, None]


def test_a_skills_text_is_carried_from_a_parallel_call(pond, take):
    session = Transcript().user("tidy up").call("a", "Skill", response="msg_1")
    first_call = session.leaf
    second_call = session.call("b", response="msg_1").leaf
    session.result("a", "Launching", parentUuid=first_call).user("Sweep first", isMeta=True, sourceToolUseID="a")
    take(session.result("b", "clean", parentUuid=second_call).assistant("done"))

    assert carried_text(pond, session) == ["tidy up", "Launching", "clean", "Sweep first", "done"]


@pytest.mark.parametrize("then", [[], ["count the voles", "noted"]])
def test_a_turn_that_was_rewound_stays_in_the_history_and_is_not_carried(pond, take, then):
    session = Transcript().turn("count the otters")
    kept = session.leaf
    take(session.turn("delete them all"))
    session.note("last-prompt", leafUuid=kept, explicit=True, rewound=True).note("last-prompt", leafUuid=kept)
    session.leaf = kept
    take(session.turn(*then) if then else session)

    assert carried_text(pond, session) == ["count the otters", "noted", *then]
    assert "delete them all" in said(pond, session)


def test_text_in_documents_and_search_results_is_read(pond, take):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "seven herons"}}
    result = {"type": "search_result", "title": "Birds", "source": "s", "content": [{"type": "text", "text": "egret"}]}
    session = take(Transcript().user([document]).call("a").result("a", [result]))

    assert carried_text(pond, session) == ["seven herons", "Birds (s)\negret"]


def test_a_search_that_the_api_could_not_run_is_a_failure(pond, take):
    call = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    result = {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"type": "web_search_tool_result_error"}}
    take(Transcript().user("look it up").assistant([call, result]))

    assert pond.sql("SELECT is_failure FROM parts WHERE type = 'tool_result'") == [{"is_failure": 1}]


def test_what_is_not_known_is_counted_by_kind(pond, tmp_path):
    session = Transcript().user([{"type": "text", "text": "hello"}, {"type": "hologram"}]).attach("scent")
    session.add("system", subtype="omen").note("postcard").note("postcard").note("mode").attach("todo_reminder")
    session.call("a").result("a", [{"type": "melody"}]).add("epilogue")
    unknown = {"hologram": 1, "scent": 1, "omen": 1, "postcard": 2, "melody": 1, "epilogue": 1}

    assert pond.import_path(session.write(tmp_path)).unknown == unknown
    assert sum(carried(pond, session)[1].values()) == sum(unknown.values())


@pytest.mark.parametrize("entry", [{"kind": "utterance", "text": "hello"}, {"kind": "user", "words": "hello"}])
def test_a_session_of_which_nothing_is_understood_is_a_problem(pond, tmp_path, entry):
    assert pond.import_path(Transcript().add(**entry).write(tmp_path)).problems


def test_an_advisors_tokens_count_once_under_its_model(pond, take):
    steps = [
        {"type": "message", "input_tokens": 10, "output_tokens": 5},
        {"type": "advisor_message", "model": "big-model", "input_tokens": 5000, "output_tokens": 400},
        {"type": "advisor_message", "model": "big-model", "input_tokens": 1000, "output_tokens": 100},
        {"type": "compaction", "input_tokens": 700, "output_tokens": 70},
    ]
    session = Transcript().user("count the otters")
    take(session.assistant("hm", "msg_1", iterations=steps).assistant("seven", "msg_1", iterations=steps))

    assert tokens(pond) == {MODEL: (710, 75), "big-model": (6000, 500)}


@pytest.mark.parametrize(
    ("titles", "expected"),
    [
        ([("summary", "summary", "Old")], "Old"),
        ([("ai-title", "aiTitle", "Made up"), ("summary", "summary", "Old")], "Made up"),
        ([("custom-title", "customTitle", "Mine"), ("ai-title", "aiTitle", "Made up")], "Mine"),
    ],
)
def test_the_clients_own_title_comes_before_the_first_prompt(pond, take, titles, expected):
    session = take(Transcript().turn("count the otters"))
    for kind, field, title in titles:
        session.note(kind, leafUuid=session.leaf, **{field: title})

    assert pond.session(take(session).id).title == expected


def test_a_summary_of_another_session_is_not_this_ones_title(pond, take):
    session = take(Transcript().note("summary", summary="Voles", leafUuid="elsewhere").turn("count the otters"))
    assert pond.session(session.id).title == "count the otters"


def test_a_summary_and_a_caveat_are_known_though_a_copy_has_lost_their_flags(pond, take):
    summary = "This session is being continued from a previous conversation that ran out of context. Otters."
    caveat = "Caveat: The messages below were generated by the user while running local commands."
    session = take(Transcript().user(summary).user(caveat).turn("and the voles"))

    assert said(pond, session) == ["and the voles", "noted"]
    assert carried_text(pond, session) == [summary, "and the voles", "noted"]
