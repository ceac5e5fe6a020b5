"""An agent that carries on after its store has failed."""

from contextlib import contextmanager

import pytest
from strands.types.exceptions import SessionException

from strands_pond import ConflictError, PondSessionManager, UnavailableError
from strands_pond.testing import REDACTED, Redact

from ..support.agents import agent_on, repository_manager, texts


@pytest.fixture(params=[repository_manager, PondSessionManager], ids=["repository", "manager"])
def start(request, pond):
    return lambda *steps, **options: agent_on(request.param("chat", pond), *steps, **options)


class Outage:
    """Makes writes fail. With `landing`, the first does so only after it is stored."""

    def __init__(self, pond, monkeypatch):
        self.is_on = self.landing = False
        backend = pond._scope.store
        real_write = backend.write

        def write(key, plan):
            if not self.is_on:
                return real_write(key, plan)
            if self.landing:
                self.landing = False
                real_write(key, plan)
            raise UnavailableError("The store is down.")

        monkeypatch.setattr(backend, "write", write)

    @contextmanager
    def failing(self, landing, at_once=True):
        self.is_on, self.landing = at_once, landing
        with pytest.raises(Exception) as error:
            yield
        self.is_on = False
        cause = getattr(error.value, "original_exception", error.value)
        assert isinstance(cause, UnavailableError) and isinstance(cause, SessionException)


@pytest.fixture
def outage(pond, monkeypatch):
    return Outage(pond, monkeypatch)


@pytest.mark.parametrize("landing", [False, True])
def test_nothing_is_lost_or_doubled_and_there_is_no_conflict(start, pond, outage, landing):
    agent = start()
    agent("before")
    agent.state.set("turn", 2)
    with outage.failing(landing):
        agent("during")
    agent("after")
    agent.state.set("turn", 4)
    agent("later")

    restored = start()
    assert (restored.messages, restored.state.get()) == (agent.messages, {"turn": 4})
    assert texts(pond.history("chat")) == ["before", "ok", "during", "after", "ok", "later", "ok"]


@pytest.mark.parametrize("landing", [False, True])
def test_a_redaction_that_failed_is_made_with_the_next_write(start, pond, sqlite_store, outage, landing):
    def go_down(messages):
        outage.is_on = True
        return Redact()

    agent = start(go_down)
    with outage.failing(landing, at_once=False):
        agent("my password is swordfish")
    agent("after")

    assert texts(pond.history("chat")) == texts(start().messages) == [REDACTED, "after", "ok"]
    assert b"swordfish" not in sqlite_store.raw()


def test_a_write_that_is_owed_does_not_overwrite_another_writer(start, pond, outage):
    agent = start()
    agent("before")
    with outage.failing(landing=False):
        agent("during")
    start()("theirs")

    with pytest.raises(ConflictError):
        agent("after")
    assert texts(pond.history("chat")) == ["before", "ok", "theirs", "ok"]
