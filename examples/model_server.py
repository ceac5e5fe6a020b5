"""A scripted model on loopback, so that Claude Code, Codex and opencode run with no key.

It speaks Anthropic's Messages, OpenAI's Responses and OpenAI's chat completions. It keeps every conversation that it
is sent, and refuses the ones that the real APIs refuse.
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class Item(NamedTuple):
    """One piece of a conversation, whichever API carried it."""

    kind: str
    """`system`, `user`, `assistant`, `file`, `thinking`, `call` or `result`."""
    text: str
    """What was said; a file's base64; the signature of thinking; a call's tool."""
    call_id: str = ""
    input: Any = None


class Call(NamedTuple):
    """A reply that calls a tool."""

    name: str
    input: dict


class ModelServer(ThreadingHTTPServer):
    """`reply` is given the conversation as a list of `Item`, and returns text or a list of `Call`."""

    def __init__(self, reply=lambda conversation: "ok"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reply = reply
        self.conversations = []
        self.refusals = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def fault_in(conversation):
    """Why a real API would refuse this conversation, or None."""
    seen, awaited, previous = set(), set(), None
    for item in conversation:
        if item.kind in ("user", "assistant") and not item.text.strip():
            return "text must not be empty"
        if item.kind == "thinking" and not item.text:
            return "thinking has no signature"
        is_new_turn = item.kind == "user" or (item.kind in ("assistant", "call") and previous == "result")
        if awaited and is_new_turn:
            break
        if item.kind == "call":
            if not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in (item.call_id, item.text)):
                return f"bad tool id or name: {item.call_id!r}, {item.text!r}"
            if item.call_id in seen:
                return f"repeated tool id: {item.call_id}"
            seen.add(item.call_id)
            awaited.add(item.call_id)
        if item.kind == "result":
            if item.call_id not in awaited:
                return f"result without its call: {item.call_id}"
            awaited.remove(item.call_id)
        previous = previous if item.kind == "file" else item.kind
    return f"call without its result: {min(awaited)}" if awaited else None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        if path == "/v1/messages/count_tokens":
            return self._send(200, "application/json", json.dumps({"input_tokens": 10}))
        if path not in _APIS:
            return self.send_error(404)
        read, answer = _APIS[path]
        conversation = list(read(request))
        self.server.conversations.append(conversation)
        if fault := fault_in(conversation):
            self.server.refusals.append(fault)
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": fault}}
            return self._send(400, "application/json", json.dumps(error))
        reply = self.server.reply(conversation)
        events = answer([reply] if isinstance(reply, str) else reply, request.get("model"))
        return self._send(200, "text/event-stream", "".join(events))

    def _send(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _read_content(role, content):
    role = "system" if role == "developer" else role
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block["type"]:
            case "text" | "input_text" | "output_text":
                yield Item(role, block["text"])
            case "image" | "document":
                yield Item("file", block["source"]["data"])
            case "input_image":
                yield Item("file", block["image_url"].partition(",")[2])
            case "image_url":
                yield Item("file", block["image_url"]["url"].partition(",")[2])
            case "thinking":
                yield Item("thinking", block.get("signature", ""))
            case "tool_use":
                yield Item("call", block["name"], block["id"], block["input"])
            case "tool_result":
                yield from _read_result(block["tool_use_id"], block.get("content", ""))


def _read_result(call_id, content):
    items = list(_read_content("user", content))
    yield Item("result", "\n".join(item.text for item in items if item.kind == "user"), call_id)
    yield from (item for item in items if item.kind == "file")


def _read_messages(request):
    for message in request["messages"]:
        yield from _read_content(message["role"], message["content"])


def _read_responses(request):
    for item in request["input"]:
        match item.get("type", "message"):
            case "message":
                yield from _read_content(item["role"], item["content"])
            case "reasoning":
                yield Item("thinking", item.get("encrypted_content") or "")
            case "function_call":
                yield Item("call", item["name"], item["call_id"], json.loads(item["arguments"]))
            case "custom_tool_call":
                yield Item("call", item["name"], item["call_id"], item["input"])
            case "function_call_output" | "custom_tool_call_output":
                yield from _read_result(item["call_id"], item["output"])


def _read_chat(request):
    for message in request["messages"]:
        calls = message.get("tool_calls", [])
        if message["role"] == "tool":
            yield from _read_result(message["tool_call_id"], message["content"])
        elif message.get("content") or not calls:
            yield from _read_content(message["role"], message.get("content") or "")
        for call in calls:
            yield Item("call", call["function"]["name"], call["id"], json.loads(call["function"]["arguments"]))


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _answer_messages(reply, model):
    usage = {"input_tokens": 10, "output_tokens": 5}
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model, "content": []}
    yield _event("message_start", message={**message, "usage": usage})
    for index, piece in enumerate(reply):
        if isinstance(piece, Call):
            block = {"type": "tool_use", "id": _new_id("toolu"), "name": piece.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(piece.input)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": piece}
        yield _event("content_block_start", index=index, content_block=block)
        yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    stop_reason = "tool_use" if isinstance(reply[-1], Call) else "end_turn"
    yield _event("message_delta", delta={"stop_reason": stop_reason}, usage=usage)
    yield _event("message_stop")


def _answer_responses(reply, model):
    response = {"id": _new_id("resp"), "model": model}
    yield _event("response.created", response=response)
    for piece in reply:
        if isinstance(piece, Call):
            item = {"type": "function_call", "call_id": _new_id("call"), **_function(piece)}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": piece}]}
        yield _event("response.output_item.done", item=item)
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    yield _event("response.completed", response={**response, "usage": usage})


def _answer_chat(reply, model):
    completion = {"id": _new_id("chatcmpl"), "object": "chat.completion.chunk", "model": model}

    def chunk(delta, finish_reason=None, **fields):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return f"data: {json.dumps({**completion, 'choices': [choice], **fields})}\n\n"

    for index, piece in enumerate(reply):
        if isinstance(piece, Call):
            call = {"index": index, "id": _new_id("call"), "type": "function", "function": _function(piece)}
            yield chunk({"role": "assistant", "tool_calls": [call]})
        else:
            yield chunk({"role": "assistant", "content": piece})
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    yield chunk({}, "tool_calls" if isinstance(reply[-1], Call) else "stop", usage=usage)
    yield "data: [DONE]\n\n"


def _function(call):
    return {"name": call.name, "arguments": json.dumps(call.input)}


_APIS = {
    "/v1/messages": (_read_messages, _answer_messages),
    "/v1/responses": (_read_responses, _answer_responses),
    "/v1/chat/completions": (_read_chat, _answer_chat),
}
