"""The scripted model refuses what the real APIs refuse, or the tests that rely on it prove nothing."""

import base64

import httpx
import pytest

from ..support.media import picture
from .sources import call, result


def message(role, *blocks):
    return {"role": role, "content": list(blocks)}


def anthropic(call_id="a", answers=("a",), text="Hi"):
    results = [{"type": "tool_result", "tool_use_id": answer, "content": "3"} for answer in answers]
    return "messages", {
        "messages": [
            message("user", {"type": "text", "text": text}),
            message("assistant", {"type": "tool_use", "id": call_id, "name": "look", "input": {}}),
            message("user", *results, {"type": "text", "text": "Go on"}),
        ]
    }


def responses(call_id="a", answers=("a",), text="Hi"):
    return "responses", {
        "input": [
            message("user", {"type": "input_text", "text": text}),
            {"type": "function_call", "call_id": call_id, "name": "look", "arguments": "{}"},
            *({"type": "function_call_output", "call_id": answer, "output": "3"} for answer in answers),
        ]
    }


def chat(call_id="a", answers=("a",), text="Hi"):
    return "chat/completions", {
        "messages": [
            {"role": "user", "content": text},
            {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": "look", "arguments": "{}"}}]},
            *({"role": "tool", "tool_call_id": answer, "content": "3"} for answer in answers),
        ]
    }


def post(model, path, request):
    return httpx.post(f"{model.url}/v1/{path}", json={**request, "stream": True}, trust_env=False)


@pytest.mark.parametrize("api", [anthropic, responses, chat])
def test_a_sound_conversation_is_answered_and_kept(model, api):
    assert '"ok"' in post(model, *api()).text
    assert [item.kind for item in model.conversations[0]][:3] == ["user", "call", "result"]


@pytest.mark.parametrize("api", [anthropic, responses, chat])
@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ({"answers": []}, "call without its result"),
        ({"answers": ["a", "b"]}, "result without its call"),
        ({"text": " "}, "empty"),
        ({"call_id": "a.b:0", "answers": ["a.b:0"]}, "bad tool id"),
        ({"call_id": "a" * 65, "answers": ["a" * 65]}, "bad tool id"),
    ],
)
def test_a_flawed_conversation_is_refused(model, api, flaw, reason):
    assert post(model, *api(**flaw)).status_code == 400
    assert reason in model.refusals[0]


def test_a_repeated_tool_id_is_refused(model):
    path, request = anthropic()
    assert "repeated" in post(model, path, {"messages": request["messages"] * 2}).json()["error"]["message"]


@pytest.mark.parametrize(("signature", "status"), [({}, 400), ({"signature": "signed"}, 200)])
def test_thinking_must_be_signed(model, signature, status):
    thought = message("assistant", {"type": "thinking", "thinking": "Hm", **signature})
    assert post(model, "messages", {"messages": [thought]}).status_code == status


def test_tokens_are_counted(model):
    assert post(model, "messages/count_tokens", anthropic()[1]).json()["input_tokens"] > 0


def converse(model, *messages, model_id="anthropic.claude"):
    httpx.post(f"{model.url}/model/{model_id}/converse", json={"messages": messages}, trust_env=False)
    return "".join(model.refusals)


def media(kind, data, **fields):
    return {kind: {"format": "png", "source": {"bytes": base64.b64encode(data).decode()}, **fields}}


def document(name="survey", size=10):
    return media("document", bytes(size), format="pdf", name=name)


@pytest.mark.parametrize(
    ("blocks", "reason"),
    [
        ([media("image", picture())] * 21, "too many"),
        ([media("image", picture("JPEG"))], "not image/png"),
        ([media("image", b"<svg/>")], "no image"),
        ([media("image", picture(width=8001))], "8,000 pixels"),
        ([media("image", picture() + bytes(3_750_000))], "3.75 MB"),
        ([document()], "text block beside"),
        ([{"text": "Read"}, document(size=4_500_001)], "4.5 MB"),
        ([{"text": "Read"}, *map(document, "abcdef")], "too many"),
        *(([{"text": "Read"}, document(name), document()], "name") for name in ("a.pdf", "a  b", "a" * 201, "survey")),
    ],
)
def test_bedrock_refuses_files_past_its_limits(model, blocks, reason):
    within = [{"text": "Read"}, *map(document, "abcde"), *[media("image", picture(width=8000))] * 20]

    assert converse(model, message("user", *within)) == ""
    assert reason in converse(model, message("user", *blocks))


@pytest.mark.parametrize(("model_id", "reason"), [("meta.llama", "same turn"), ("mistral.large", "nine letters")])
def test_some_models_refuse_more(model, model_id, reason):
    answered = [message("assistant", call("a")), message("user", result("a", "3"), {"text": "Go on"})]

    assert converse(model, *answered) == ""
    assert reason in converse(model, *answered, model_id=model_id)


def gemini(model, *turns):
    contents = [{"role": role, "parts": parts} for role, *parts in turns]
    httpx.post(f"{model.url}/v1beta/models/gemini-3:generateContent", json={"contents": contents}, trust_env=False)
    return "".join(model.refusals)


ASKED = ("user", {"text": "Count"})
CALL = {"functionCall": {"name": "look", "args": {}}}
CALLED = ("model", {**CALL, "thoughtSignature": "c2lnbmVk"})
RESPONSE = {"functionResponse": {"name": "look", "response": {"output": "3"}}}


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        ([ASKED, CALLED, ASKED], "very next turn"),
        ([ASKED, CALLED, ("user", RESPONSE, RESPONSE)], "very next turn"),
        ([("user", RESPONSE)], "very next turn"),
        ([CALLED, ("user", RESPONSE)], "immediately after a user turn"),
        ([ASKED, ("model", CALL), ("user", RESPONSE)], "thought_signature"),
        ([ASKED, CALLED, ("user", {"functionResponse": {"name": "look", "response": "3"}})], "must be objects"),
        ([("user", {"text": ""})], "needs data"),
        ([("user",)], "needs parts"),
        ([("assistant", {"text": "Hi"}), ASKED], "valid role"),
        ([ASKED, ("model", {"text": "Three"})], "end with a user turn"),
        ([("user", {"inlineData": {"mimeType": "image/gif", "data": "R0lG"}})], "MIME type"),
        ([("user", {"inlineData": {"mimeType": "image/png", "data": "R0lG"}})], "input image"),
    ],
)
def test_gemini_has_rules_of_its_own(model, turns, reason):
    earlier = [ASKED, ("model", CALL), ("user", RESPONSE), ("model", {"text": "Three"})]

    assert gemini(model, *earlier, ASKED, CALLED, ("user", RESPONSE)) == ""
    assert reason in gemini(model, *turns)
