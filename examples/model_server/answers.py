"""Writing a reply as each API would. A reply is a list of pieces: text, `Call`, `Raw` and `HANG`."""

import json
import uuid
from typing import NamedTuple

HANG = object()
"""The stream stops here, and stays open until the client hangs up."""


class Call(NamedTuple):
    """A call of a tool. With a string as input, it is one of OpenAI's custom tools."""

    name: str
    input: dict | str
    namespace: str = ""
    """The group that the tool is in, to OpenAI's Responses."""


class Raw(NamedTuple):
    """Sent as it is: a block of Messages, an item of Responses, a delta of chat completions, or a part of Gemini's."""

    value: dict


class Bill(NamedTuple):
    """The tokens of one response. Those read from the cache, or written to it, are not in `input_tokens`."""

    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


def stream_messages(reply, bill):
    message = whole_messages([], bill)
    yield _event("message_start", message={**message, "stop_reason": None})
    for index, piece in enumerate(reply):
        if piece is HANG:
            return
        block, delta = _block(piece), None
        if isinstance(piece, Call):
            block, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(piece.input)}
        elif isinstance(piece, str):
            block, delta = {**block, "text": ""}, {"type": "text_delta", "text": piece}
        elif "signature" in block:
            delta = {"type": "thinking_delta", "thinking": block["thinking"]}
        yield _event("content_block_start", index=index, content_block=block)
        if delta:
            yield _event("content_block_delta", index=index, delta=delta)
        if "signature" in block:
            yield _event(
                "content_block_delta", index=index, delta={"type": "signature_delta", "signature": block["signature"]}
            )
        yield _event("content_block_stop", index=index)
    yield _event("message_delta", delta={"stop_reason": _stop_reason(reply)}, usage=message["usage"])
    yield _event("message_stop")


def whole_messages(reply, bill):
    usage = {
        "input_tokens": bill.input_tokens,
        "output_tokens": bill.output_tokens,
        "cache_read_input_tokens": bill.cache_read_tokens,
        "cache_creation_input_tokens": bill.cache_write_tokens,
    }
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": bill.model, "usage": usage}
    return {**message, "content": [_block(piece) for piece in reply], "stop_reason": _stop_reason(reply)}


def _block(piece):
    if isinstance(piece, Call):
        return {"type": "tool_use", "id": _new_id("toolu"), "name": piece.name, "input": piece.input}
    return piece.value if isinstance(piece, Raw) else {"type": "text", "text": piece}


def _stop_reason(reply):
    return "tool_use" if _has_call(reply) else "end_turn"


def stream_responses(reply, bill):
    response = whole_responses([], bill)
    yield _event("response.created", response={"id": response["id"], "model": bill.model})
    for piece in reply:
        if piece is HANG:
            return
        yield _event("response.output_item.done", item=_output_item(piece))
    yield _event("response.completed", response=response)


def whole_responses(reply, bill):
    prompt_tokens = bill.input_tokens + bill.cache_read_tokens
    usage = {
        "input_tokens": prompt_tokens,
        "input_tokens_details": {"cached_tokens": bill.cache_read_tokens},
        "output_tokens": bill.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt_tokens + bill.output_tokens,
    }
    output = [_output_item(piece) for piece in reply]
    return {"id": _new_id("resp"), "model": bill.model, "output": output, "usage": usage}


def _output_item(piece):
    if isinstance(piece, Raw):
        return piece.value
    if isinstance(piece, str):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": piece}]}
    if isinstance(piece.input, str):
        return {"type": "custom_tool_call", "call_id": _new_id("call"), "name": piece.name, "input": piece.input}
    grouped = {"namespace": piece.namespace} if piece.namespace else {}
    return {"type": "function_call", "call_id": _new_id("call"), **_function(piece), **grouped}


def stream_chat(reply, bill):
    completion = {"id": _new_id("chatcmpl"), "object": "chat.completion.chunk", "model": bill.model}

    def chunk(delta, finish_reason=None, **fields):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return f"data: {json.dumps({**completion, 'choices': [choice], **fields})}\n\n"

    for index, piece in enumerate(reply):
        if piece is HANG:
            return
        if isinstance(piece, Call):
            yield chunk({"role": "assistant", "tool_calls": [{"index": index, **_chat_call(piece)}]})
        else:
            yield chunk(piece.value if isinstance(piece, Raw) else {"role": "assistant", "content": piece})
    yield chunk({}, _finish_reason(reply), usage=_chat_usage(bill))
    yield "data: [DONE]\n\n"


def whole_chat(reply, bill):
    text = "".join(piece for piece in reply if isinstance(piece, str))
    calls = [_chat_call(piece) for piece in reply if isinstance(piece, Call)]
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return {"id": _new_id("chatcmpl"), "model": bill.model, "choices": [choice], "usage": _chat_usage(bill)}


def _chat_call(call):
    return {"id": _new_id("call"), "type": "function", "function": _function(call)}


def _finish_reason(reply):
    return "tool_calls" if _has_call(reply) else "stop"


def _chat_usage(bill):
    prompt_tokens = bill.input_tokens + bill.cache_read_tokens
    return {
        "prompt_tokens": prompt_tokens,
        "prompt_tokens_details": {"cached_tokens": bill.cache_read_tokens},
        "completion_tokens": bill.output_tokens,
        "total_tokens": prompt_tokens + bill.output_tokens,
    }


def whole_converse(reply, bill):
    content = [
        {"toolUse": {"toolUseId": uuid.uuid4().hex[:9], "name": piece.name, "input": piece.input}}
        if isinstance(piece, Call)
        else {"text": piece}
        for piece in reply
    ]
    usage = {
        "inputTokens": bill.input_tokens,
        "outputTokens": bill.output_tokens,
        "cacheReadInputTokens": bill.cache_read_tokens,
        "totalTokens": sum(bill[1:]),
    }
    message = {"role": "assistant", "content": content}
    return {
        "output": {"message": message},
        "stopReason": _stop_reason(reply),
        "usage": usage,
        "metrics": {"latencyMs": 0},
    }


def stream_gemini(reply, bill):
    if HANG in reply:
        chunk = {"candidates": [{"content": _gemini_content(reply[: reply.index(HANG)])}]}
    else:
        chunk = whole_gemini(reply, bill)
    yield f"data: {json.dumps(chunk)}\r\n\r\n"


def whole_gemini(reply, bill):
    prompt_tokens = bill.input_tokens + bill.cache_read_tokens
    usage = {
        "promptTokenCount": prompt_tokens,
        "cachedContentTokenCount": bill.cache_read_tokens,
        "candidatesTokenCount": bill.output_tokens,
        "totalTokenCount": prompt_tokens + bill.output_tokens,
    }
    candidate = {"content": _gemini_content(reply), "finishReason": "STOP", "index": 0}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": bill.model, "responseId": _new_id("r")}


def _gemini_content(reply):
    def part(piece):
        if isinstance(piece, Call):
            return {"functionCall": {"name": piece.name, "args": piece.input}, "thoughtSignature": "c2lnbmVk"}
        return piece.value if isinstance(piece, Raw) else {"text": piece}

    return {"role": "model", "parts": list(map(part, reply))}


def _has_call(reply):
    return any(isinstance(piece, Call) for piece in reply)


def _function(call):
    return {"name": call.name, "arguments": json.dumps(call.input)}


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
