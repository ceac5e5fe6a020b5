import threading
from asyncio import run

import anyio
import pytest
from claude_agent_sdk import InMemorySessionStore, SessionStore
from claude_agent_sdk.testing import run_session_store_conformance

from strands_pond import Pond, UnavailableError
from strands_pond.claude import PondSessionStore, TeeSessionStore

from .test_store import KEY, prompt

MODE = {"type": "mode", "mode": "plan"}
OPTIONAL = ("list_sessions", "list_session_summaries", "list_subkeys", "delete")


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_the_sdks_conformance_suite(tmp_path, loop):
    paths = (tmp_path / f"{number}.db" for number in range(100))
    anyio.run(run_session_store_conformance, lambda: TeeSessionStore(InMemorySessionStore(), next(paths)), backend=loop)

    assert Pond(tmp_path / "1.db").sessions()


def test_it_offers_just_what_the_primary_does(pond):
    class Minimal(SessionStore):
        async def list_subkeys(self, key):
            return []

    assert [name for name in OPTIONAL if hasattr(TeeSessionStore(Minimal(), pond), name)] == ["list_subkeys"]
    assert all(hasattr(TeeSessionStore(InMemorySessionStore(), pond), name) for name in OPTIONAL)


def test_the_copy_includes_what_the_primary_had_before(store):
    primary = InMemorySessionStore()
    run(primary.append(KEY, [prompt("1", "earlier"), MODE]))
    tee = TeeSessionStore(primary, store.open())
    for batch in ([MODE], [prompt("2", "later"), MODE]):
        run(tee.append(KEY, batch))
    run(tee.flush())

    assert run(PondSessionStore(store.open()).load(KEY)) == run(primary.load(KEY))


def test_a_pond_that_is_down_fails_only_a_delete_and_catches_up(pond_program, caplog):
    primary, url = InMemorySessionStore(), f"http://127.0.0.1:{pond_program.port}"
    tee = TeeSessionStore(primary, url)
    with pond_program.serve():
        run(tee.append(KEY, [prompt("1", "up"), MODE])), run(tee.flush())
    run(tee.append(KEY, [prompt("2", "down"), MODE]))
    with pytest.raises(UnavailableError):
        run(tee.flush())
    assert "behind" in caplog.text

    with pond_program.serve():
        run(tee.append(KEY, [prompt("3", "up again")])), run(tee.flush())
        assert run(PondSessionStore(url).load(KEY)) == run(primary.load(KEY))


def test_a_delete_that_cannot_reach_the_pond_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    tee = TeeSessionStore(InMemorySessionStore(), tmp_path / "file" / "pond.db")
    run(tee.append(KEY, [prompt("1", "kept")]))

    with pytest.raises(UnavailableError):
        run(tee.delete(KEY))
    assert run(tee.load(KEY)) == [prompt("1", "kept")]


def test_a_slow_pond_does_not_stall_the_agent(pond):
    primary, appended = InMemorySessionStore(), threading.Event()
    tee = TeeSessionStore(primary, pond)

    def append_all():
        for number in range(50):
            run(tee.append(KEY, [prompt(str(number), "hello"), MODE]))
        appended.set()

    with pond._scope.store.database.writing():
        threading.Thread(target=append_all).start()
        assert appended.wait(60)
    run(tee.flush())

    assert run(PondSessionStore(pond).load(KEY)) == run(primary.load(KEY))


class Meddling(InMemorySessionStore):
    """A primary that lets something else happen between doing a call and answering it, once."""

    def __init__(self):
        super().__init__()
        self.during = {}

    async def append(self, key, entries):
        await super().append(key, entries)
        await self.during.pop("append", anyio.lowlevel.checkpoint)()

    async def load(self, key):
        entries = await super().load(key)
        await self.during.pop("load", anyio.lowlevel.checkpoint)()
        return entries


async def fail():
    raise TimeoutError


def test_a_batch_that_a_catch_up_has_read_is_not_copied_again(pond):
    tee = TeeSessionStore(primary := Meddling(), pond)
    primary.during["load"] = fail
    run(tee.append(KEY, [prompt("1", "hello")]))

    primary.during["append"] = tee.flush
    run(tee.append(KEY, [MODE])), run(tee.flush())
    assert run(PondSessionStore(pond).load(KEY)) == [prompt("1", "hello"), MODE]


def test_a_batch_that_the_primary_stored_without_saying_so_is_copied(pond):
    tee = TeeSessionStore(primary := Meddling(), pond)
    run(tee.append(KEY, [prompt("1", "one")]))
    primary.during["append"] = fail
    with pytest.raises(TimeoutError):
        run(tee.append(KEY, [prompt("2", "two")]))

    run(tee.append(KEY, [prompt("3", "three")])), run(tee.flush())
    assert run(PondSessionStore(pond).load(KEY)) == run(primary.load(KEY))


def test_a_catch_up_does_not_bring_back_what_was_deleted_meanwhile(pond):
    tee = TeeSessionStore(primary := Meddling(), pond)
    primary.during["load"] = lambda: tee.delete(KEY)

    run(tee.append(KEY, [prompt("1", "swordfish")])), run(tee.flush())
    assert pond.sessions() == []


def test_a_session_that_went_on_elsewhere_is_caught_up_when_it_is_resumed(pond):
    tee = TeeSessionStore(primary := InMemorySessionStore(), pond)
    run(tee.append(KEY, [prompt("1", "here")]))
    run(primary.append(KEY, [prompt("2", "elsewhere")]))

    run(tee.load(KEY)), run(tee.append(KEY, [prompt("3", "here again")])), run(tee.flush())
    assert run(PondSessionStore(pond).load(KEY)) == run(primary.load(KEY))
