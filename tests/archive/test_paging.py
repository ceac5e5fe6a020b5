"""Paging through sessions and histories."""

import asyncio
from datetime import date, timedelta

import pytest

from strands_pond import InvalidInputError, NotFoundError, PondSessionManager
from strands_pond.claude import PondSessionStore

from ..support.agents import agent_on, chat, texts


def ids(sessions):
    return "".join(session.id for session in sessions)


@pytest.mark.parametrize("cursor", [lambda last: last, lambda last: last.id, lambda last: (last.updated_at, last.id)])
def test_a_page_goes_on_from_where_the_last_one_ended(store, cursor):
    pond = store.open().project("ann")
    for name in "abcde":
        chat(pond, name, "hello", "hi")
    page = pond.sessions(limit=3)
    chat(pond, "c", "again", "hi")
    assert ids(page + pond.sessions(limit=3, before=cursor(page[-1]))) == "edcba"
    assert ids(pond.sessions(limit=2, before=cursor(pond.sessions(limit=1)[-1]))) == "ed"


def test_a_time_and_an_id_outlast_their_session(pond):
    for name in "abc":
        chat(pond, name, "hello", "hi")
    last = pond.session("b")
    pond.erase("b")
    assert ids(pond.sessions(before=(last.updated_at, last.id))) == "a"
    with pytest.raises(InvalidInputError):
        pond.sessions(before=3)


def test_sessions_since(store):
    pond = store.open()
    for name in "abc":
        chat(pond, name, "hello", "hi")
    moment = pond.sessions()[1].updated_at
    assert ids(pond.sessions(since=moment)) == "cb"
    assert ids(pond.sessions(since=moment + timedelta(microseconds=1))) == "c"
    assert ids(pond.sessions(since=moment, before="c")) == "b"
    assert (ids(pond.sessions(since=date.min)), ids(pond.sessions(since=date.max))) == ("cba", "")


def test_history_after_and_around_across_agents(pond):
    agents = [agent_on(PondSessionManager("c", pond), *replies, agent_id=replies) for replies in ("15", "37")]
    for turn, prompt in enumerate("0246"):
        agents[turn % 2](prompt)
    at = pond.history("c")

    def page(**options):
        return "".join(texts(pond.history("c", **options)))

    assert [page(after=message, limit=3) for message in at] == ["123", "234", "345", "456", "567", "67", "7", ""]
    assert [page(around=m.id, limit=3) for m in at] == ["012", "012", "123", "234", "345", "456", "567", "567"]
    assert (page(around=at[3]), page(around=at[3], limit=1), page(around=at[3], limit=0)) == ("01234567", "3", "")
    assert (page(after=at[1], before=at[5]), page(after=at[5], before=at[1])) == ("234", "")
    with pytest.raises(InvalidInputError):
        page(around=at[1], after=at[0])
    with pytest.raises(NotFoundError):
        page(after="15:9")


def test_history_after_keeps_a_subagent_in_its_place(pond):
    def entry(role, second):
        message = {"role": role, "content": [{"type": "text", "text": str(second)}]}
        return {"type": role, "uuid": f"u{second}", "timestamp": f"2026-01-01T10:00:0{second}Z", "message": message}

    store, key = PondSessionStore(pond), {"project_key": "-work", "session_id": "c"}
    asyncio.run(store.append(key, [entry("user", 0), entry("assistant", 1), entry("assistant", 4)]))
    asyncio.run(store.append({**key, "subpath": "subagents/agent-a"}, [entry("assistant", 2), entry("assistant", 3)]))
    history = pond.history("c")
    assert texts(history) == list("01234")
    for index, message in enumerate(history):
        assert pond.history("c", after=message) == history[index + 1 :]


def test_closing_one_stores_pond_leaves_the_others_on_its_url(store):
    running = chat(store.url, "a", "hello", "hi")
    PondSessionStore(store.url).pond.close()
    chat(store.url, "b", "hello", "hi")
    running("again")
    assert len(store.open().history("a")) == 4
    PondSessionStore(store.url).close()
