"""What a chat application needs: one user's chats, and a transcript, both paged."""

from datetime import datetime, timezone

import pytest

from strands_pond import AmbiguousError, InvalidInputError, NotFoundError, Pond, PondSessionManager
from strands_pond.testing import Call

from ..support.agents import agent_on, chat, returning, texts


def ids(items):
    return [item.id for item in items]


def test_a_users_chats_newest_first(store):
    pond = store.open()
    for name in "abc":
        chat(pond, name, f"About  {name}\nplease", "ok", project="ann")
    chat(pond, "z", "Someone else", "ok", project="bob")
    chat(pond, "a", "More", "ok", project="ann")
    pond.close()
    ann = store.open().project("ann")

    assert [(session.id, session.title) for session in ann.sessions()] == [(n, f"About {n} please") for n in "acb"]
    page = ann.sessions(limit=2)
    assert ids(ann.sessions(before=page[-1])) == ids(ann.sessions(before="c")) == ["b"]
    assert ids(ann.sessions(before=page[0].updated_at)) == ["c", "b"]
    assert ann.sessions(source="opencode") == []


def test_a_title_and_metadata(store):
    pond = store.open()
    chat(pond, "old", "First", "ok"), chat(pond, "new", "Second", "ok")

    pond.update("old", title="Renamed", metadata={"pinned": True, "raw": b"\0"})
    pond.update("old", metadata={"starred": 1})

    assert [(s.title, s.metadata) for s in store.open().sessions()] == [("Second", {}), ("Renamed", {"starred": 1})]
    assert pond.update("old", title="").title == "First"


def test_a_transcript_pages_backwards(store):
    pond = store.open()
    chat(pond, "chat", *"abcdef")

    last = pond.history("chat", limit=4)
    assert (texts(last), texts(pond.history("chat", limit=4, before=last[0]))) == ([*"cdef"], [*"ab"])
    assert texts(pond.history("chat", before="default:1")) == ["a"]
    assert pond.history("chat", limit=0) == []


def test_a_message_in_the_canonical_model(pond):
    started = datetime.now(timezone.utc)
    image = {"image": {"format": "png", "source": {"bytes": b"PNG"}}}
    tools = [returning([{"json": {"birds": 3}}, image])]
    agent_on(PondSessionManager("chat", pond), Call("fetch", {"where": "pond"}), tools=tools)("Count")

    prompt, call, result, reply = pond.history("chat")
    assert [message.role for message in (prompt, call, result, reply)] == ["user", "assistant", "tool", "assistant"]
    assert (call.parts[0].name, call.parts[0].params) == ("fetch", {"where": "pond"})
    assert (result.text, result.parts[0].text, result.parts[0].files[0].data) == ("", '{"birds":3}', b"PNG")
    assert (prompt.stream, reply.usage.output_tokens) == ("default", 5) and prompt.created_at >= started


def test_an_id_in_two_projects_is_ambiguous(store):
    pond = store.open()
    chat(pond, "chat", "Hi", "ok", project="ann"), chat(pond, "chat", "Yo", "ok", project="bob")

    with pytest.raises(AmbiguousError, match=r"'ann'.*'bob'"):
        pond.history("chat")
    assert texts(pond.project("bob").history("chat")) == ["Yo", "ok"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda pond: pond.history("none"), NotFoundError),
        (lambda pond: pond.project("bob").history("chat"), NotFoundError),
        (lambda pond: pond.history("chat", before="default:9"), NotFoundError),
        (lambda pond: pond.update("none", title="x"), NotFoundError),
        (lambda pond: pond.sessions(before="none"), NotFoundError),
        (lambda pond: pond.sessions(limit=-1), InvalidInputError),
        (lambda pond: pond.update("chat", metadata={"x": object()}), InvalidInputError),
        (lambda pond: pond.update("chat", metadata={"x": "y" * 70_000}), InvalidInputError),
        (lambda pond: pond.project(None), InvalidInputError),
        (lambda pond: pond.project("ann").project("bob"), InvalidInputError),
        (lambda pond: pond.project("ann").search("x", project="bob"), InvalidInputError),
        (lambda pond: pond.search("x", mode="fuzzy"), InvalidInputError),
        (lambda pond: pond.search("x", since="yesterday"), InvalidInputError),
        (lambda pond: Pond("ftp://host/path"), InvalidInputError),
        (lambda pond: Pond(""), InvalidInputError),
    ],
)
def test_mistakes_get_the_packages_own_errors(pond, call, error):
    chat(pond, "chat", "Hi", "ok")
    with pytest.raises(error):
        call(pond)
