"""Annotations, merged metadata, and titles that come before the first turn."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from strands import tool
from strands.types.session import Session, SessionType

from strands_pond import (
    ErasedError,
    InvalidInputError,
    NotFoundError,
    Pond,
    PondRepository,
    PondSessionManager,
    UnsupportedError,
)
from strands_pond.claude import PondSessionStore
from strands_pond.testing import Call

from ..support.agents import agent_on, chat, repository_manager, snapshot_manager, texts

MANAGERS = [
    PondSessionManager,
    repository_manager,
    snapshot_manager,
]


def test_annotations_are_merged_and_are_no_activity(store):
    pond = store.open()
    chat(pond, "c", "herons?", "trees")
    session = pond.session("c")
    pond.annotate("c", "default:1", rating=1, comment="wrong")
    message = store.open().annotate("c", pond.history("c")[1], rating=-1, tags=["birds"])
    assert message.annotations == {"rating": -1, "comment": "wrong", "tags": ["birds"]}
    assert pond.history("c")[0].annotations == {} and pond.history("c")[1] == message
    assert pond.session("c") == session and pond.search("wrong") == []


def test_hosts_keep_each_others_keys(store):
    chat(store.open(), "c", "herons?", "trees")

    def note(host, pond):
        for name in (f"{host}{number}" for number in range(3)):
            pond.annotate("c", "default:1", **{name: 1})
            pond.update("c", metadata={name: 1}, merge=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(note, "ab", [store.open(), store.open()]))
    pond, expected = store.open(), dict.fromkeys(["a0", "a1", "a2", "b0", "b1", "b2"], 1)
    assert pond.history("c")[1].annotations == pond.session("c").metadata == expected


@pytest.mark.parametrize("manager", MANAGERS)
def test_neither_disturbs_a_running_agent(store, manager):
    pond, other = store.open().project("ann"), store.open().project("ann")

    @tool
    def note() -> str:
        """Note something."""
        other.annotate("c", "default:1", rating=1)
        other.update("c", metadata={"seen": True}, merge=True)
        return "noted"

    other.update("c", title="Birds", metadata={"pinned": True})
    assert [session.title for session in other.sessions()] == ["Birds"] and pond.history("c") == []
    agent = agent_on(manager("c", pond), "trees", Call("note", {}), "done", tools=[note])
    other.update("c", title="Herons")
    agent("herons?")
    agent("note it")
    assert [message.annotations for message in pond.history("c")] == [{}, {"rating": 1}, {}, {}, {}, {}]
    assert (pond.session("c").title, pond.session("c").metadata) == ("Herons", {"pinned": True, "seen": True})


def test_a_title_may_come_between_an_agent_and_its_first_turn(pond):
    ann = pond.project("ann")
    agent = agent_on(PondSessionManager("c", ann), "trees")
    ann.update("c", title="Birds")
    assert ann.search("birds") == []
    agent("herons?")
    assert texts(ann.search("birds")) == ["herons?"]


def test_a_repository_may_create_a_session_that_has_only_a_title(pond):
    ann = pond.project("ann")
    ann.update("c", title="Birds")
    created = PondRepository(ann).create_session(Session("c", SessionType.AGENT))
    assert (PondRepository(ann).read_session("c"), ann.session("c").title) == (created, "Birds")


def test_a_claude_chat_may_be_titled_first_and_annotated(store):
    ann = store.open().project("ann")
    ann.update("c", title="Birds")
    claude, key = PondSessionStore(ann), {"project_key": "-work", "session_id": "c"}
    entry = {"type": "user", "uuid": "u1", "message": {"role": "user", "content": "herons?"}}
    assert asyncio.run(claude.load(key)) is None
    asyncio.run(claude.append(key, [entry]))
    ann.annotate("c", "0", type="user", message={"role": "user", "content": "no entry"})
    assert asyncio.run(claude.load(key)) == [entry]
    assert [(s.title, s.source) for s in ann.sessions(source="claude-code")] == [("Birds", "claude-code")]
    assert texts(ann.history("c")) == texts(ann.search("herons")) == ["herons?"]
    with pytest.raises(UnsupportedError, match="resume"):
        ann.rewind("c", "0")


def test_only_a_title_or_metadata_in_a_known_project_begins_a_session(pond):
    chat(pond, "gone", "herons?", "trees")
    pond.erase("gone")
    with pytest.raises(ErasedError):
        pond.project("default").update("gone", title="Birds")
    for begin in (lambda: pond.update("c", title="Birds"), lambda: pond.project("ann").update("c")):
        with pytest.raises(NotFoundError):
            begin()
    assert pond.sessions() == []


def test_awkward_values_come_back(pond):
    chat(pond, "c", "herons?", "trees")
    values = {"self": None, "": b"\xff", "a\0b": "\udc80", "big": 2**70, "deep": {"a": [float("inf")]}}
    pond.annotate("c", "default:0", **values)
    assert pond.history("c")[0].annotations == pond.update("c", metadata=values, merge=True).metadata == values
    assert pond.sql("SELECT json_valid(annotations) AS valid FROM messages LIMIT 1") == [{"valid": 1}]


def test_the_limit_is_on_the_merged_values(pond):
    chat(pond, "c", "herons?", "trees")
    for merge in (
        lambda values: pond.annotate("c", "default:0", **values),
        lambda values: pond.update("c", metadata=values, merge=True),
    ):
        merge({"a": "x" * 40_000})
        for bad in ("x" * 40_000, object()):
            with pytest.raises(InvalidInputError):
                merge({"b": bad})
    assert pond.history("c")[0].annotations.keys() == pond.session("c").metadata.keys() == {"a"}
    with pytest.raises(NotFoundError):
        pond.annotate("c", "default:2", rating=1)


def test_annotations_are_in_sql_and_in_their_project(own_store):
    pond = own_store.open()
    rating = "CAST(annotations ->> 'rating' AS integer) AS rating"
    query = f"SELECT project, search_text, {rating} FROM messages WHERE annotations IS NOT NULL"
    for project in ("ann", "bob"):
        chat(pond, "c", "herons?", "trees", project=project)
    for rating in (1, -1):
        pond.project("ann").annotate("c", "default:1", rating=rating)
        assert pond.sql(query) == [{"project": "ann", "search_text": "trees", "rating": rating}]
    assert pond.project("bob").sql(query) == []


def test_annotations_are_copied_scrubbed_redacted_and_erased(own_store, tmp_path):
    pond = Pond(tmp_path / "source.db")
    reply = "Herons nest in the tall alders by the weir."
    chat(pond, "c", "herons?", reply)
    pond.annotate("c", "default:1", rating=1, comment=f"It said: {reply}", id="hunter2", last="swordfish")
    target = own_store.open()
    pond.copy_to(target)
    target.scrub("hunter2")
    target.redact("c", "default:1")
    [row] = target.sql("SELECT annotations FROM messages WHERE role = 'assistant'")
    expected = {"rating": 1, "comment": "It said: [redacted]", "id": "[redacted]", "last": "swordfish"}
    assert target.history("c")[1].annotations == json.loads(row["annotations"]) == expected
    assert b"hunter2" not in own_store.raw() and b"alders" not in own_store.raw()
    target.erase("c")
    assert b"swordfish" not in own_store.raw()
