"""Codex's app server, through which its terminal, its editor extension and its app all work."""

import json
import subprocess
from itertools import count
from threading import Timer

_PATIENCE_SECONDS = 120


class AppServer:
    def __init__(self, program, environment, cwd):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen([program, "app-server"], env=environment, cwd=cwd, text=True, **pipes)
        self._watchdog = Timer(_PATIENCE_SECONDS, self._process.terminate)
        self._watchdog.start()
        self._numbers = count()
        self._unread = []
        self.call("initialize", clientInfo={"name": "judge", "version": "1"}, capabilities={"experimentalApi": True})
        self._send(method="initialized")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """It has written all of its rollouts only once it has ended."""
        self._process.communicate()
        self._watchdog.cancel()

    def call(self, method, **params):
        number = next(self._numbers)
        self._send(id=number, method=method, params=params)
        answer = self._take(lambda message: message.get("id") == number and "method" not in message)
        assert "result" in answer, f"{method}: {answer}"
        return answer["result"]

    def wait_for_turn(self, thread_id):
        def ends_it(message):
            params = message.get("params", {})
            # Early releases name no thread, and report an interrupted turn only with an event of their own.
            is_end = message.get("method") in ("turn/completed", "codex/event/turn_aborted")
            return is_end and params.get("threadId", params.get("conversationId", thread_id)) == thread_id

        self._take(ends_it)

    def _send(self, **message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def _take(self, is_wanted):
        while not (wanted := next(filter(is_wanted, self._unread), None)):
            line = self._process.stdout.readline()
            assert line, f"The app server has ended. Its last messages: {self._unread[-3:]}"
            self._unread.append(json.loads(line))
        self._unread.remove(wanted)
        return wanted
