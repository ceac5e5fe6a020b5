"""Faults between the client and a pond server."""

import json

import httpx
import pytest
from strands.types.exceptions import SessionException

from strands_pond import Pond, PondError, PondSessionManager, UnavailableError

from ..support.agents import agent_on, chat, repository_manager, texts
from ..support.programs import free_port
from ..support.wires import HttpWire


def failure(status, code, message="oops"):
    return httpx.Response(status, json={"error": {"code": code, "message": message}})


def refuse(request):
    raise httpx.ConnectError(f"cannot connect to {request.url}")


@pytest.mark.parametrize(
    ("fault", "advice", "requests"),
    [
        (refuse, "pond serve", 4),
        (lambda _: failure(503, "storage_unavailable"), "try again", 4),
        (lambda _: httpx.Response(502, text="<html>Bad gateway, hunter22</html>"), "proxy", 4),
        (lambda _: failure(500, "internal", "saw sesame and hunter22"), "log", 1),
        (lambda _: failure(400, "version_unsupported"), "Upgrade", 1),
        (lambda _: httpx.Response(504), "proxy", 1),
        (lambda _: httpx.Response(401), "headers", 1),
        (lambda _: httpx.Response(403), "--allowed-host", 1),
        (lambda _: httpx.Response(404), "URL", 1),
        (lambda _: httpx.Response(413, text="too large"), "8 MiB", 1),
        (lambda _: httpx.Response(200, text="<html>Sign in</html>"), "pond server", 1),
        (lambda _: httpx.Response(200, json={}), "pond server", 1),
    ],
)
def test_a_failure_says_what_to_do_and_is_never_an_empty_session(fault, advice, requests):
    wire = HttpWire(fault)
    pond = Pond(f"http://ann:hunter22@127.0.0.1:{free_port()}", headers={"X-Token": "Bearer sesame"}, transport=wire)

    with pytest.raises(PondError, match=advice) as error:
        repository_manager("chat", pond)
    assert isinstance(error.value, SessionException) and len(wire.requests) == requests
    assert not any(secret in f"{error.value} {pond!r}" for secret in ("hunter22", "sesame"))
    assert wire.requests[0].headers["X-Token"] == "Bearer sesame" and "Authorization" in wire.requests[0].headers


def test_a_lost_response_is_retried_and_doubles_nothing(server_store):
    lost = set()

    def lose_the_first(request):
        if request.content not in lost:
            lost.add(request.content)
            wire.send(request).read()
            raise httpx.RemoteProtocolError("gone")

    pond = server_store.open(transport=(wire := HttpWire(lose_the_first)))
    chat(pond, "chat", "Hello", "ok")

    assert texts(server_store.open().history("chat")) == ["Hello", "ok"]
    assert server_store.open().sql("SELECT count(*) AS n FROM messages") == [{"n": 2}]


def test_a_row_that_is_refused_in_a_200_is_an_error(server_store):
    def refuse_rows(request):
        if request.url.path.endswith("ingest"):
            row = {"kind": "session", "status": "error", "error": {"code": "validation_failed", "message": "no good"}}
            return httpx.Response(200, json={"results": [row] * len(json.loads(request.content)["events"])})
        return None

    with pytest.raises(UnavailableError, match="no good"):
        chat(server_store.open(transport=HttpWire(refuse_rows)), "chat", "Hello", "ok")


def test_semantic_search_goes_to_the_server(server_store):
    def as_if_embeddings_were_on(request):
        if request.url.path.endswith("search"):
            modes.append((body := json.loads(request.content))["mode"])
            return wire.send(httpx.Request("POST", request.url, json={**body, "mode": "fts"}))
        return None

    modes, pond = [], server_store.open(transport=(wire := HttpWire(as_if_embeddings_were_on)))
    chat(pond, "chat", "heron", "ok")

    assert texts(pond.search("heron", mode="semantic")) == texts(pond.search("heron", mode="hybrid")) == ["heron"]
    assert modes == ["vector", "fts", "vector"]


def test_work_goes_on_when_the_server_comes_back(pond_program):
    with pond_program.serve() as url:
        agent = chat(url, "chat", "before", "ok")
    with pytest.raises(UnavailableError, match="pond serve"):
        agent("while it is away")
    with pond_program.serve():
        agent("after")
        assert agent_on(PondSessionManager("chat", Pond(url))).messages == agent.messages
