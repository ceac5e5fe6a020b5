"""The HTTP server."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from . import answers, conversations
from .answers import HANG, Bill
from .conversations import Conversation
from .refusals import fault_in, fault_in_converse, fault_in_gemini

_APIS = {
    "/v1/messages": (conversations.read_messages, answers.stream_messages, answers.whole_messages),
    "/v1/responses": (conversations.read_responses, answers.stream_responses, answers.whole_responses),
    "/v1/responses/compact": (conversations.read_responses, answers.stream_responses, answers.whole_responses),
    "/v1/chat/completions": (conversations.read_chat, answers.stream_chat, answers.whole_chat),
    "/converse": (conversations.read_converse, None, answers.whole_converse),
    ":generateContent": (conversations.read_gemini, answers.stream_gemini, answers.whole_gemini),
}


class ModelServer(ThreadingHTTPServer):
    """`reply` is given the `Conversation`, and returns text, or a list of text, `Call`, `Raw` and `HANG`.

    A response costs 10 tokens in and 5 out. With `distinct_bills`, each costs something else, and uses the cache.
    """

    def __init__(self, reply=lambda conversation: "ok", distinct_bills=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reply = reply
        self.conversations = []
        self.refusals = []
        self.bills = []
        self.hanging = threading.Event()
        """Set when a reply reaches its `HANG`."""
        self._numbers = count() if distinct_bills else None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def charge(self, conversation):
        tokens = (10, 5, 0, 0)
        if self._numbers:
            number = next(self._numbers)
            # Only Anthropic charges for writing to the cache.
            written = 20 + number if conversation.path == "/v1/messages" else 0
            # Among the first 1,000, no output count is the sum of others.
            tokens = (200 + 3 * number, 1000 + number, 50 + 2 * number, written)
        self.bills.append(bill := Bill(conversation.request.get("model"), *tokens))
        return bill


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        if path == "/v1/messages/count_tokens":
            return self._send(200, {"input_tokens": 10})
        if bedrock := re.fullmatch("/model/(.+)(/converse)", path):
            request["model"], path = bedrock.groups()
        if path.endswith(":countTokens"):
            return self._send(200, {"totalTokens": 10})
        if gemini := re.fullmatch("/v1beta/models/(.+):(streamG|g)enerateContent", path):
            request["model"], request["stream"], path = gemini[1], gemini[2] != "g", ":generateContent"
        if path not in _APIS:
            return self.send_error(404)
        read, stream, whole = _APIS[path]
        conversation = Conversation(read(request), request, path)
        self.server.conversations.append(conversation)
        fault = fault_in_gemini(conversation) if gemini else fault_in(conversation, request.get("model", ""))
        if fault := fault or (bedrock and fault_in_converse(request)):
            self.server.refusals.append(fault)
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": fault}}
            error = {"error": {"code": 400, "status": "INVALID_ARGUMENT", "message": fault}} if gemini else error
            return self._send(400, {"__type": "ValidationException", "message": fault} if bedrock else error)
        reply = self.server.reply(conversation)
        reply = [reply] if isinstance(reply, str) else reply
        bill = self.server.charge(conversation)
        if request.get("stream"):
            return self._stream(stream(reply, bill), hangs=HANG in reply)
        return self._send(200, whole(reply, bill))

    def _send(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, events, hangs):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(events).encode())
        if hangs:
            self.server.hanging.set()
            self.rfile.read(1)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass
