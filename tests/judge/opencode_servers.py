"""What opencode's screen asks of its server, in the API of version 1 and of version 2."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import httpx


class Server:
    """`opencode serve`, for one client. Each method acts on the client's current session."""

    def __init__(self, client):
        self.client = client
        port = client.service["port"]
        self._process = subprocess.Popen(
            [client.program, "serve", *(["--service"] if client.is_version_2 else ["--port", str(port)])],
            cwd=client.cwd,
            env={**client.environment, "OPENCODE_SERVER_PASSWORD": "dummy"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("opencode", "dummy"), timeout=120)
        while not self._is_ready():
            assert self._process.poll() is None, "opencode did not start"
            time.sleep(0.05)

    def close(self):
        self._http.close()
        # An old release is a launcher, which passes no signal on to the program.
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def call(self, method, path, **body):
        path = path.format(session=self.client.session_id)
        headers = {"x-opencode-directory": str(self.client.cwd)}
        response = self._http.request(method, path, json=None if method == "GET" else body, headers=headers)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return self._http.get(self.health, timeout=2).is_success
        return False


class Version1(Server):
    health = "/global/health"

    def create(self):
        return self.call("POST", "/session")["id"]

    def prompt(self, text, files=(), wait=True):
        parts = [{"type": "file", "url": path.as_uri(), "filename": path.name, "mime": mime} for path, mime in files]
        parts.append({"type": "text", "text": text})
        self.call(
            "POST", "/session/{session}/" + ("message" if wait else "prompt_async"), parts=parts, **self._chosen()
        )

    def command(self, name, arguments):
        self.call("POST", "/session/{session}/command", command=name, arguments=arguments)

    def shell(self, command):
        self.call("POST", "/session/{session}/shell", agent="build", command=command)

    def interrupt(self):
        self.call("POST", "/session/{session}/abort")
        while "completed" not in self._messages()[-1]["info"]["time"]:
            time.sleep(0.05)

    def prompts(self):
        """The ids of the user's messages that are not undone."""
        ids = [each["info"]["id"] for each in self._messages() if each["info"]["role"] == "user"]
        undone = self.call("GET", "/session/{session}").get("revert", {}).get("messageID")
        return ids[: ids.index(undone)] if undone else ids

    def undo(self, message_id):
        self.call("POST", "/session/{session}/revert", messageID=message_id)

    def fork(self, before):
        return self.call("POST", "/session/{session}/fork", **({"messageID": before} if before else {}))["id"]

    def compact(self):
        self.call("POST", "/session/{session}/summarize", providerID="mock", modelID=self.client.chosen or "scripted")

    def rename(self, title):
        self.call("PATCH", "/session/{session}", title=title)

    def switch_model(self):
        """The screen names the model with each prompt."""

    def _chosen(self):
        return {"model": {"providerID": "mock", "modelID": self.client.chosen}} if self.client.chosen else {}

    def _messages(self):
        return self.call("GET", "/session/{session}/message")


class Version2(Server):
    health = "/api/info"

    def create(self):
        return self.call("POST", "/api/session", location={"directory": str(self.client.cwd)})["data"]["id"]

    def prompt(self, text, files=(), wait=True):
        files = [{"uri": path.as_uri(), "name": path.name} for path, _ in files]
        self.call("POST", "/api/session/{session}/prompt", text=text, files=files)
        if wait:
            self._wait()

    def command(self, name, arguments):
        self._do("command", name=name, text=arguments)

    def shell(self, command):
        self._do("shell", command=command)

    def interrupt(self):
        self._do("interrupt")

    def prompts(self):
        export = self.call("GET", "/api/experimental/session/{session}/export")["data"]
        ids = [each["id"] for each in export["messages"] if each["type"] == "user"]
        undone = export["info"].get("revert", {}).get("messageID")
        return ids[: ids.index(undone)] if undone else ids

    def undo(self, message_id):
        self._do("revert/stage", messageID=message_id)

    def fork(self, before):
        return self.call("POST", "/api/session/{session}/fork", **({"before": before} if before else {}))["data"]["id"]

    def compact(self):
        self._do("compact")

    def rename(self, title):
        self.call("PATCH", "/api/session/{session}", title=title)

    def switch_model(self):
        self._do("model", model={"providerID": "mock", "id": self.client.chosen})

    def move(self, folder):
        self._do("move", directory=str(folder))

    def wait_for_upgrade(self):
        while self.call("GET", "/api/experimental/migration/v1")["status"] != "completed":
            time.sleep(0.05)

    def _do(self, action, **body):
        self.call("POST", "/api/session/{session}/" + action, **body)
        self._wait()

    def _wait(self):
        self.call("POST", "/api/experimental/session/{session}/wait")
