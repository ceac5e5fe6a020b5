"""What a conversion does with conversations that a client would silently mangle, or an API refuse."""

import json
import re
from datetime import datetime, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.model_server import fault_in
from strands_pond import InvalidInputError
from strands_pond.clients.conversion import turns
from strands_pond.clients.shared.fields import IMAGE_TYPES
from strands_pond.model import Message, Part

from ..support.agents import said
from .sources import CLAUDE, CODEX, IMAGE, STRANDS, as_sent, call, import_lines, result, store_messages, turn

ASKED = said("user", "Look")


def written(pond, session_id, to):
    (path,) = pond.resume(session_id, to, write_files=True).paths
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def converted(pond, *messages, to="claude"):
    """The parts of each message, and what was left out."""
    store_messages(pond, "source", *messages)
    resumed = pond.resume("source", to)
    history = pond.history(resumed.session_id)
    return [[part for part in message.parts if not part.injected] for message in history], resumed.omitted


def test_claudes_entries_form_one_chain_with_a_message_id_for_each_response(filled):
    entries = written(filled, STRANDS, "claude")

    assert [entry["parentUuid"] for entry in entries] == [None, *(entry["uuid"] for entry in entries[:-1])]
    assert len({entry["message"]["id"] for entry in entries if entry["type"] == "assistant"}) == 2
    assert [block["type"] for block in entries[1]["message"]["content"]] == ["text", "tool_use", "tool_use"]
    assert not any(entry["isSidechain"] for entry in entries)


def test_a_rollout_has_all_that_codex_requires(filled):
    meta, *lines = written(filled, STRANDS, "codex")
    items = [line["payload"] for line in lines if line["type"] == "response_item"]

    assert meta["payload"].keys() == {"id", "timestamp", "cwd", "originator", "cli_version"}
    assert all(line["timestamp"] for line in lines)
    assert [json.loads(item["arguments"])["bank"] for item in items if "arguments" in item] == ["north", "south"]
    assert all(isinstance(item["content"], list) for item in items if item["type"] == "message")


def test_opencodes_ids_are_new_each_time_and_sort_in_order(filled, cwd):
    exports = [json.loads(filled.resume(STRANDS, "opencode", at).paths[0].read_text()) for at in (cwd, cwd.parent)]
    first, second = ([message["info"]["id"] for message in export["messages"]] for export in exports)

    assert first == sorted(set(first))
    assert not set(first) & set(second)


def test_times_from_a_fast_clock_are_brought_back(pond, tmp_path):
    entry = {"type": "user", "uuid": "a", "timestamp": "2999-01-01T00:00:00Z", "message": {"content": "Hi"}}
    import_lines(pond, tmp_path / f"{CLAUDE}.jsonl", [entry])

    (message,) = pond.history(pond.resume(CLAUDE, "opencode").session_id)

    assert message.created_at < datetime.now(timezone.utc)


def test_an_unanswered_call_keeps_its_text_and_gets_a_failure(pond):
    parts, _ = converted(pond, ASKED, turn("assistant", {"text": "Looking."}, call("a")), said("user", "Stop"))

    assert [part.type for part in parts[1]] == ["text", "tool_call"]
    assert [(part.text, part.is_failure) for part in parts[2]] == [(turns.NO_RESULT, True), ("Stop", False)]


def test_a_repeated_id_keeps_each_result_with_its_call(pond):
    rounds = [(turn("assistant", call("a")), turn("user", result("a", text))) for text in ("first", "second")]
    (_, (one,), (first,), (two,), (second,)), _ = converted(pond, ASKED, *rounds[0], *rounds[1])

    assert one.call_id != two.call_id
    assert {first.call_id: first.text, second.call_id: second.text} == {one.call_id: "first", two.call_id: "second"}


def test_a_string_as_input_becomes_an_object(filled):
    (block,) = [block for block in written(filled, CODEX, "claude")[1]["message"]["content"] if "input" in block]

    assert "notes.txt" in block["input"]["input"]


def test_what_is_left_out_is_counted(pond):
    video = {"video": {"format": "mp4", "source": {"bytes": b"film"}}}
    elsewhere = {"image": {"format": "png", "source": {"location": {"type": "s3", "uri": "s3://b/k"}}}}
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm"}}}
    parts, omitted = converted(
        pond,
        turn("user", {"text": "Look"}, video, elsewhere, result("no-such-call", "stray")),
        turn("assistant", thought, {"text": " "}, call("a")),
        turn("user", result("a", "broke", IMAGE, status="error")),
    )

    assert omitted == {"file": 3, "tool_result": 1, "reasoning": 1}
    assert [[part.type for part in message] for message in parts] == [["text"], ["tool_call"], ["tool_result"]]


def test_the_clients_own_instructions_are_counted_and_not_passed_on(filled):
    resumed = filled.resume(CODEX, "claude", write_files=True)

    assert resumed.omitted == {"injected": 8, "reasoning": 1}
    assert "AGENTS.md" not in resumed.paths[0].read_text()


@pytest.mark.parametrize(("to", "omitted"), [("claude", {}), ("opencode", {}), ("codex", {"file": 1})])
def test_a_pdf_goes_where_it_can_be_read(pond, to, omitted):
    pdf = {"document": {"format": "pdf", "name": "survey", "source": {"bytes": b"%PDF"}}}
    (parts,), left_out = converted(pond, turn("user", {"text": "Read"}, pdf), to=to)

    assert left_out == omitted
    assert [part.data for part in parts[1:]] == ([] if omitted else [b"%PDF"])


@pytest.mark.parametrize(("files", "text"), [([], turns.NO_OUTPUT), ([IMAGE], turns.ONLY_FILES)])
def test_a_result_with_no_text_says_why(pond, files, text):
    parts, _ = converted(pond, ASKED, turn("assistant", call("a")), turn("user", result("a", "", *files)))

    assert (parts[2][0].text, len(parts[2][0].files)) == (text, len(files))


def test_a_lone_surrogate_is_replaced_for_the_client_and_kept_in_the_source(pond):
    parts, _ = converted(pond, said("user", "a\ud83e"), turn("assistant", call("a", q="\ud83e")), to="codex")

    assert (parts[0][0].text, parts[1][0].params) == ("a\ufffd", {"q": "\ufffd"})
    assert pond.history("source")[0].text == "a\ud83e"


def test_a_session_in_which_nothing_was_said_is_refused(pond):
    with pytest.raises(InvalidInputError, match="Nothing was said"):
        converted(pond, said("user", " "))
    assert len(pond.sessions()) == 1


any_part = st.builds(
    Part,
    st.sampled_from(["text", "reasoning", "tool_call", "tool_result"]),
    text=st.sampled_from(["", " ", "word"]),
    injected=st.sampled_from([False, False, False, True]),
    call_id=st.sampled_from(["", "a", "a.b", "a:b", "x" * 70, "x" * 71]),
    name=st.sampled_from(["", "look", "mcp/look up"]),
)
any_message = st.builds(Message, st.sampled_from(["system", "user", "assistant", "tool"]), st.lists(any_part))


@given(st.lists(any_message))
def test_any_conversation_is_mended_into_one_that_the_apis_accept(messages):
    mended, _ = turns.mend(messages, IMAGE_TYPES)

    assert fault_in(as_sent(mended), "mistral") is None
    assert re.fullmatch("(ua)*u?", "".join(message.role[0] for message in mended))
    assert [message.created_at for message in mended] == sorted({message.created_at for message in mended})


def test_strands_summaries_and_search_results_are_carried(pond):
    found = {"searchResult": {"source": "https://example.com", "title": "Herons", "content": [{"text": "They wade."}]}}
    reminder = {"injected": {"text": "Be brief.", "source": "app"}}
    parts, omitted = converted(
        pond,
        turn("user", {"summary": {"text": "We counted ducks."}}, {"cachePoint": {"type": "default"}}, reminder),
        turn("assistant", call("a")),
        turn("user", result("a", "1 result", found)),
    )

    assert parts[0][0].text == "We counted ducks."
    assert parts[2][0].text == "1 result\nHerons\nhttps://example.com\nThey wade."
    assert omitted == {"injected": 1}
    assert not pond.search("ducks") and pond.search("wade", tools=True)


def test_an_unknown_block_is_counted_under_its_own_kind(pond):
    hologram = {"hologram": {"of": "a heron"}}
    _, omitted = converted(
        pond,
        turn("user", {"text": "Look"}, hologram),
        turn("assistant", call("a"), {"aside": "Hm"}),
        turn("user", result("a", "seen", hologram)),
    )

    assert omitted == {"hologram": 2, "aside": 1}


@pytest.mark.parametrize(("tokens_in", "total"), [(1000, 1020), (70, 1020)], ids=["cache inside", "cache apart"])
def test_strands_input_tokens_leave_out_the_cache(pond, tokens_in, total):
    cache = {"cacheReadInputTokens": 900, "cacheWriteInputTokens": 30}
    usage = {"inputTokens": tokens_in, "outputTokens": 20, "totalTokens": total, **cache}
    store_messages(pond, "source", ASKED, said("assistant", "Seen.", metadata={"usage": usage}))

    assert pond.sql("SELECT sum(input_tokens) AS fresh, sum(cache_read_tokens) AS cached FROM messages") == [
        {"fresh": 70, "cached": 900}
    ]
