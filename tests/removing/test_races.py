"""Two removals at once. The second runs whole between the first's plan and its writes."""

import pytest

from strands_pond.operations.redacting import applying, planning

from ..support.agents import chat, texts

FIRST, SECOND = "sk-aaaaaa1234567890", "sk-bbbbbb1234567890"
BOTH = f"The keys are {FIRST} and {SECOND}"
CLEAN = "The keys are [redacted] and [redacted]"


@pytest.fixture(params=["one batch", "many"])
def overtaken_by(request, monkeypatch):
    if request.param == "many":
        monkeypatch.setattr(planning, "_BATCH_BYTES", 0)

    def arrange(other, apply=applying.apply):
        def late(*arguments):
            monkeypatch.setattr(applying, "apply", apply)
            other()
            apply(*arguments)

        monkeypatch.setattr(applying, "apply", late)

    return arrange


def test_two_scrubs_of_one_message(own_store, overtaken_by):
    pond = own_store.open()
    chat(pond, "chat", BOTH, f"So {BOTH}")
    overtaken_by(lambda: own_store.open().scrub(SECOND))

    pond.scrub(FIRST)

    assert texts(pond.history("chat")) == [CLEAN, f"So {CLEAN}"]
    assert b"1234567890" not in own_store.raw()


def test_two_scrubs_of_one_title(pond, overtaken_by):
    chat(pond, "chat", "Hello", "Hi")
    pond.update("chat", title=BOTH)
    overtaken_by(lambda: pond.scrub(SECOND))

    pond.scrub(FIRST)

    assert pond.session("chat").title == CLEAN


def test_a_redaction_of_a_message_that_is_scrubbed_meanwhile(own_store, overtaken_by):
    pond = own_store.open()
    chat(pond, "chat", BOTH, "ok")
    overtaken_by(lambda: own_store.open().scrub(SECOND))

    pond.redact("chat", "default:0")

    assert texts(pond.history("chat")) == ["[redacted]", "ok"] and b"The keys" not in own_store.raw()


def test_a_live_agent_brings_neither_secret_back(pond, sqlite_store, overtaken_by):
    agent = chat(pond, "chat", BOTH, "ok")
    overtaken_by(lambda: pond.scrub(SECOND))
    pond.scrub(FIRST)

    agent.state.set("copy", BOTH)
    agent("Go on")

    assert b"1234567890" not in sqlite_store.raw()


def test_a_later_scrub_of_the_same_words_does_not_undo_the_first(pond):
    agent = chat(pond, "chat", BOTH, "ok")
    pond.scrub(FIRST)
    agent(BOTH)
    pond.scrub(SECOND)

    agent.state.set("copy", BOTH)
    agent("Go on")

    assert chat(pond, "chat").state.get("copy") == CLEAN
