"""A converted session fits the target's window."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.model_server import fault_in
from strands_pond import InvalidInputError
from strands_pond.clients.conversion import budget, convert, turns
from strands_pond.clients.shared.fields import IMAGE_TYPES
from strands_pond.model import Message, Part

from ..support.agents import said
from ..support.clients import ClaudeCode, Codex, Opencode
from ..support.media import pdf, picture
from .sources import IMAGE, as_sent, call, document, result, spoken, store_messages, turn


def long(label, characters):
    return f"{label} starts {'word ' * (characters // 5)}{label} ends"


def exchange(number, output="", prompt="", **params):
    return [
        said("user", prompt or f"ask {number}"),
        turn("assistant", call(f"call{number}", **params)),
        turn("user", result(f"call{number}", output or "fine")),
        said("assistant", f"answer {number}"),
    ]


def exchanges(count, size=0, start=0):
    return [message for n in range(start, start + count) for message in exchange(n, long(f"output {n}", size))]


def fitted(pond, messages, max_tokens):
    """The parts that Claude would get, and what was left out."""
    store_messages(pond, "source", *messages)
    resumed = pond.resume("source", "claude", max_tokens=max_tokens)
    history = pond.history(resumed.session_id)
    parts = [part for message in history for part in message.parts]
    assert fault_in(as_sent(history)) is None
    assert sum(len(part.text + json.dumps(part.params or "")) for part in parts) <= max_tokens * 3
    return parts, resumed.omitted


def of_type(parts, kind):
    return [part.text for part in parts if part.type == kind and not part.injected]


def test_old_output_is_shortened_before_any_turn_is_dropped(pond):
    parts, omitted = fitted(pond, exchanges(10, 6000), 10_000)
    outputs = of_type(parts, "tool_result")

    assert omitted == {"shortened_output": 6}
    assert outputs[6:] == [long(f"output {n}", 6000) for n in range(6, 10)]
    assert outputs[0].startswith("output 0 starts") and outputs[0].endswith("output 0 ends")
    assert "characters left out" in outputs[0]


def test_then_the_oldest_turns_go_but_not_the_first_request(pond):
    parts, omitted = fitted(pond, exchanges(200, 900), 5000)
    first, *later = of_type(parts, "text")
    start = int(later[0].removeprefix("ask "))

    assert first == "ask 0" and later[-1] == "answer 199" and 150 < start < 190
    assert [text for text in later if text.startswith("ask")] == [f"ask {n}" for n in range(start, 200)]
    assert omitted["turn"] == 600 - len([part for part in parts if part.type != "tool_result" and not part.injected])
    assert omitted["shortened_output"] == sum("left out" in text for text in of_type(parts, "tool_result"))
    assert of_type(parts, "tool_result")[-1] == long("output 199", 900)
    assert f"turns after the first request ({omitted['turn']})" in parts[1].text
    assert {session.title for session in pond.sessions()} == {"ask 0"}


def test_a_long_run_of_calls_keeps_the_prompt_that_it_serves(pond):
    calls = [message for n in range(1, 300) for message in exchange(n)[1:3]]
    parts, _ = fitted(pond, [*exchange(0), said("user", "Now fix it"), *calls], 2000)

    assert of_type(parts, "text") == ["ask 0", "Now fix it"]
    assert len(of_type(parts, "tool_result")) > 30


HUGE = long("huge", 400_000)


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("huge", [{"prompt": HUGE}, {"output": HUGE}, {"path": "a", "text": HUGE}, {"rows": [HUGE]}])
def test_one_huge_piece_is_shortened_and_pushes_nothing_out(pond, place, huge):
    messages = [message for n in range(5) for message in exchange(n, **(huge if n == place else {}))]
    parts, omitted = fitted(pond, messages, 8000)
    (cut,) = [text for part in parts if "huge" in (text := f"{part.text} {part.params}")]

    assert omitted == {"shortened_output" if "output" in huge else "shortened_text": 1}
    assert "huge starts" in cut and "huge ends" in cut and len(cut) > 15_000
    assert "path" not in huge or "'path': 'a'" in cut


def test_no_word_is_cut_in_two(pond):
    output = " ".join(f"key-{n:020}" for n in range(2000))
    parts, _ = fitted(pond, exchange(0, output), 2000)
    (cut,) = of_type(parts, "tool_result")

    assert {len(word) for word in cut.split() if word.startswith(("key", "0"))} == {24}
    head, _, tail = cut.split("\n")
    assert output.startswith(head) and output.endswith(tail)


def test_what_is_shortened_again_has_one_gap_that_counts_it_all(pond):
    store_messages(pond, "source", said("user", HUGE))
    shortened = pond.resume("source", "claude", max_tokens=2100)
    (text,) = spoken(pond, pond.resume(shortened.session_id, "codex", max_tokens=2000).session_id)
    head, gap, tail = text.split("\n")

    assert gap == f"[{len(HUGE) - len(head + tail):,} characters left out]"
    assert HUGE.startswith(head) and HUGE.endswith(tail)


def test_a_redaction_reaches_a_shortened_copy(pond):
    store_messages(pond, "source", said("user", "swordfish " + HUGE))
    shortened = pond.resume("source", "codex", max_tokens=2000)
    pond.redact("source", pond.history("source")[0].id)

    assert spoken(pond, shortened.session_id) == ["[redacted]"]


def test_each_part_names_the_message_that_it_came_from():
    photo = Part("file", data=picture())
    context = [
        Message("user", [Part("text", HUGE), photo], id="asked"),
        Message("assistant", [Part("tool_call", call_id=name) for name in "ab"], id="called"),
        Message("tool", [Part("tool_result", HUGE, call_id="a")], id="returned"),
    ]
    kept, _ = convert(context, "Codex", IMAGE_TYPES, 9000)

    assert [[part.origin for part in message.parts] for message in kept] == [
        ["asked", "asked", ""],
        ["called", "called"],
        ["returned", ""],
    ]


def test_a_first_request_that_fits_stays_whole(pond):
    request = long("request", 20_000)
    parts, omitted = fitted(pond, [*exchange(0, prompt=request), *exchanges(100, start=1)], 10_000)

    assert parts[0].text == request and omitted.keys() == {"turn"}


def test_old_screenshots_go_first(pond):
    looks = [(turn("assistant", call(f"c{n}")), turn("user", result(f"c{n}", "seen", IMAGE))) for n in range(30)]
    parts, omitted = fitted(pond, [said("user", "Look"), *(message for look in looks for message in look)], 10_000)

    assert omitted == {"file": 25}
    assert [len(part.files) for part in parts if part.type == "tool_result"] == [0] * 25 + [1] * 5


@pytest.mark.parametrize(("pages", "omitted"), [(3, {}), (30, {"file": 1})])
def test_a_document_counts_by_its_pages(pond, pages, omitted):
    assert fitted(pond, [turn("user", {"text": "Read"}, document(pdf(pages)))], 10_000)[1] == omitted


@pytest.mark.parametrize("client", [ClaudeCode, Codex, Opencode])
def test_by_default_a_long_session_is_carried_on_with_one_request(pond, start, client):
    store_messages(pond, "long", *exchanges(120, 20_000))
    client = start(client)
    sent = client.carry_on(pond, client.resume(pond, "long"))

    assert 150_000 < sum(len(item.text) for item in sent) < 400_000
    assert len([asked for asked in client.model.conversations if asked.request.get("tools") or len(asked) > 9]) == 1
    assert {"ask 0", "answer 119"} <= {item.text.strip() for item in sent}


def test_another_budget_gives_another_session(pond):
    store_messages(pond, "long", *exchanges(20, 3000))
    small, large, again = (pond.resume("long", "codex", max_tokens=tokens) for tokens in (2000, 10**6, 2000))

    assert small == again and small.session_id != large.session_id and large.omitted == {}


def test_a_branch_has_no_budget_and_no_note(pond):
    store_messages(pond, "long", *exchanges(20, 3000))
    source = pond.history("long")
    branch = pond.resume("long", "strands", before=source[-1], max_tokens=500)

    assert [message.parts for message in pond.history(branch.session_id)] == [message.parts for message in source[:-1]]


def test_the_least_that_is_kept_is_the_first_request(pond):
    store_messages(pond, "long", *exchanges(3, 3000))

    assert spoken(pond, pond.resume("long", "codex", max_tokens=1).session_id) == ["ask 0"]


@pytest.mark.parametrize("max_tokens", [0, -1, 1.5, "9", True])
def test_a_budget_is_a_positive_whole_number(pond, max_tokens):
    store_messages(pond, "long", *exchange(0))
    with pytest.raises(InvalidInputError, match="max_tokens"):
        pond.resume("long", "codex", max_tokens=max_tokens)


any_text = st.builds(str.__mul__, st.sampled_from(["word ", "7F", "鴨", '"\n']), st.sampled_from([1, 40, 700, 9000]))
any_file = st.just(Part("file", data=picture()))
any_part = any_file | st.builds(
    Part,
    st.sampled_from(["text", "tool_call", "tool_result"]),
    text=any_text,
    params=st.dictionaries(st.sampled_from("abc"), any_text | st.lists(any_text, max_size=2)),
    files=st.lists(any_file, max_size=2),
)
any_message = st.builds(Message, st.sampled_from(["user", "assistant"]), st.lists(any_part, max_size=4))


@given(st.lists(any_message, max_size=20), st.integers(1000, 20_000))
def test_any_conversation_fits_and_is_still_one_that_the_apis_accept(messages, max_tokens):
    opening = [Message("user", [Part("text", "First")]), Message("assistant", [Part("text", "Yes")])]
    kept, _ = budget.fit(turns.mend(opening + messages, IMAGE_TYPES)[0], max_tokens)

    assert fault_in(as_sent(kept)) is None
    assert kept[0].text == "First"
    assert sum(budget.tokens_in(part) for message in kept for part in message.parts) <= max_tokens
