"""The example service on three processes, with users who click twice and leave, and a worker that is killed."""

import io
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from zipfile import ZipFile

import httpx
import pytest

from ..support.programs import bare_environment, free_port, serving

ROOT = Path(__file__).parents[2]
LEASE = 3


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    settings = {"STRANDS_POND_URL": str(folder / "pond.db"), "CHAT_LEASE_SECONDS": str(LEASE)}
    environment = bare_environment(folder / "home", **settings)
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("ab"))
        urls = []
        for port in (free_port() for _ in range(3)):
            command = [
                sys.executable,
                "-m",
                "uvicorn",
                "--app-dir",
                ROOT,
                "examples.chat_service:app",
                "--port",
                str(port),
            ]
            urls.append(stack.enter_context(serving(command, environment, port, "/docs", output=log)))
        yield urls, folder / "log"


def ask(url, user, method, path, timeout=60, **body):
    return httpx.request(method, url + path, headers={"X-User": user}, json=body or None, timeout=timeout)


def said(url, user, chat="chat"):
    return [message["text"] for message in ask(url, user, "GET", f"/chats/{chat}/messages").json() if message["text"]]


def at_once(urls, *request, **body):
    with ThreadPoolExecutor(len(urls)) as pool:
        return sorted(pool.map(lambda url: ask(url, *request, **body).status_code, urls))


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_a_message_that_is_submitted_on_three_workers_at_once_is_said_once(service):
    urls, _ = service
    assert at_once(urls, "ann", "POST", "/chats/chat/messages", text=f"wait {LEASE + 1}") == [200, 409, 409]
    assert said(urls[0], "ann") == [f"wait {LEASE + 1}", "Done."]


def test_an_approval_that_is_clicked_three_times_runs_the_tool_once(service):
    urls, log = service
    assert ask(urls[0], "bob", "POST", "/chats/chat/messages", text="refund 4471").json()["waiting"]
    [chat] = ask(urls[1], "bob", "GET", "/inbox").json()
    [interrupt] = chat["interrupts"]
    assert interrupt["reason"] == {"order": "4471"} and ask(urls[1], "ann", "GET", "/inbox").json() == []

    answer = {"interrupt": interrupt["id"], "answer": "yes"}
    assert at_once(urls, "bob", "POST", "/chats/chat/approvals", **answer) == [200, 409, 409]
    assert ask(urls[0], "bob", "POST", "/chats/chat/approvals", **answer).status_code == 409

    assert log.read_text().count("refunded 4471") == 1 and ask(urls[2], "bob", "GET", "/inbox").json() == []


def test_a_user_who_disconnects_loses_nothing(service):
    urls, _ = service
    with pytest.raises(httpx.TimeoutException):
        ask(urls[0], "cat", "POST", "/chats/chat/messages", timeout=0.5, text="wait 1")
    until(lambda: ask(urls[1], "cat", "GET", "/chats").json())
    until(lambda: ask(urls[1], "cat", "POST", "/chats/chat/messages", text="Back").is_success)

    assert said(urls[2], "cat") == ["wait 1", "Done.", "Back", "You said: Back"]


def test_the_rest_of_a_chats_life(service):
    (one, two, three), _ = service
    assert ask(one, "dan", "PATCH", "/chats/chat", title="Trip", metadata={"pinned": True}).is_success
    ask(two, "dan", "POST", "/chats/chat/messages", text="Go to Lisbn")
    ask(three, "dan", "PUT", "/chats/chat/messages/default:0", text="Go to Lisbon")
    reply = ask(one, "dan", "GET", "/chats/chat/messages").json()[-1]
    ask(two, "dan", "PUT", f"/chats/chat/messages/{reply['id']}/rating", rating=1)

    assert said(three, "dan") == ["Go to Lisbon", "You said: Go to Lisbon"]
    assert ask(one, "dan", "GET", "/chats/chat/messages").json()[-1]["annotations"] == {"rating": 1}
    assert ask(one, "dan", "GET", "/search?q=Lisbn").json() == ask(one, "ann", "GET", "/search?q=Lisbon").json() == []
    assert [(row["model"], row["output_tokens"]) for row in ask(one, "dan", "GET", "/usage").json()] == [
        ("scripted", 10)
    ]
    archive = ZipFile(io.BytesIO(ask(two, "dan", "GET", "/export.zip").content))
    assert b"Lisbn" in archive.read("dan/sessions/chat/messages.jsonl")
    assert ask(three, "dan", "DELETE", "/account").json() == {"erased": 1}
    assert ask(one, "dan", "POST", "/chats/chat/messages", text="Hello?").status_code == 410


def test_a_chat_goes_on_after_its_worker_is_killed(service):
    urls, log = service
    earlier = log.read_text().count("waiting")
    with ThreadPoolExecutor(1) as pool, suppress(httpx.TransportError):
        request = pool.submit(ask, urls[2], "eve", "POST", "/chats/chat/messages", text="wait 60")
        until(lambda: log.read_text().count("waiting") > earlier)
        assert ask(urls[0], "eve", "POST", "/chats/chat/messages", text="Too soon").status_code == 409
        os.kill(int(log.read_text().rpartition("waiting ")[2].split()[0]), signal.SIGKILL)
        request.result()

    until(lambda: ask(urls[1], "eve", "POST", "/chats/chat/messages", text="Still there?").is_success)
    assert said(urls[0], "eve") == ["wait 60", "Still there?", "You said: Still there?"]
