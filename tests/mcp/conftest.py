import json
import subprocess
import sys

import pytest


class Server:
    """`strands-pond mcp`, spoken to as a client does."""

    def __init__(self, *options):
        command = [sys.executable, "-m", "strands_pond", "mcp", *map(str, options)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, **pipes)
        client = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def _send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        self._send(id=1, method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]

    def call(self, tool, fails=False, **arguments):
        result = self.request("tools/call", name=tool, arguments=arguments)
        [content] = result["content"]
        assert result["isError"] == fails, content
        return content["text"]

    def end(self):
        """Its exit code, and what else it printed."""
        output = self.process.communicate()
        return self.process.returncode, b"".join(output).decode()


@pytest.fixture
def serve():
    servers = []
    yield lambda *options: servers.append(Server(*options)) or servers[-1]
    for server in servers:
        server.process.kill()
        server.process.wait()
