"""The scripted model refuses what the real APIs refuse, or the tests that rely on it prove nothing."""

import httpx
import pytest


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
