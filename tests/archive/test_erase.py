import random
import time
from asyncio import run
from base64 import b64encode
from datetime import datetime, timedelta, timezone

import apsw
import pytest

from strands_pond import (
    ContinuedError,
    ErasedError,
    InvalidInputError,
    NotFoundError,
    PondSessionManager,
    PondStorage,
    UnavailableError,
    UnsupportedError,
)
from strands_pond.search.words import packed, token
from strands_pond.stores.sqlite import purging
from strands_pond.testing import REDACTED, Call, Redact

from ..support.agents import agent_on, chat, returning, texts
from ..support.bulk import store_lines
from ..support.media import picture
from ..support.stores import bytes_under


def ids(sessions):
    return sorted(session.id for session in sessions)


def test_nothing_of_the_session_is_left_even_with_other_handles_open(own_store):
    pond, other = own_store.open(), own_store.open()
    agent = chat(pond, "doomed-id", "swordfish", "marlin")
    agent.state.set("note", "tuna")
    agent("again")
    pond.update("doomed-id", title="halibut", metadata={"k": "sardine"})
    chat(pond, "kept", "heron", "ok")
    assert pond.search("swordfish", tools=True) and other.search("marlin")

    assert ids(pond.erase("doomed-id").sessions) == ["doomed-id"]

    assert other.search("swordfish marlin") == [] and texts(other.search("heron")) == ["heron"]
    left = own_store.raw() + bytes_under(own_store.folder)
    assert [
        word for word in ("doomed-id", "swordfish", "marlin", "tuna", "halibut", "sardine") if word.encode() in left
    ] == []
    assert packed([token("swordfish")]) not in left
    assert pond.erase("doomed-id").sessions == []
    with pytest.raises(ErasedError):
        chat(other, "doomed-id", "back", "no")
    with pytest.raises(NotFoundError):
        pond.erase("never")


@pytest.mark.parametrize("seed", range(5))
def test_no_stray_copy_in_a_busy_file(sqlite_store, seed):
    rng, pond = random.Random(seed), sqlite_store.open(fsync=False)
    for _ in range(15):
        lines = {
            f"s{n}": [" ".join(f"of-{n}-x{rng.getrandbits(24):x}" for _ in range(rng.randint(1, 400)))]
            for n in range(20)
        }
        store_lines(pond, lines)
        pond.search("anything")
    doomed = rng.sample(range(20), 5)
    for number in doomed:
        pond.erase(f"s{number}")

    left = sqlite_store.raw()
    assert [number for number in range(20) if f"of-{number}-x".encode() not in left] == sorted(doomed)
    assert pond.status(check=True).repairs == []


def test_a_file_that_an_older_sqlite_has_written_is_rewritten(sqlite_store, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(purging, "LEAVES_COPIES", True)
        store_lines(sqlite_store.open(), {"chat": ["swordfish " * 1000] * 50})
    sqlite_store.open().erase("chat")

    assert apsw.Connection(sqlite_store.url).pragma("freelist_count") == 0


def test_a_reader_in_the_way_raises_and_a_second_run_finishes(pond, sqlite_store, monkeypatch):
    monkeypatch.setattr(purging, "WAIT_SECONDS", 0.2)
    chat(pond, "chat", "swordfish", "ok")
    reader = apsw.Connection(sqlite_store.url)
    reader.execute("BEGIN; SELECT count(*) FROM records").fetchall()

    with pytest.raises(UnavailableError, match="again"):
        pond.erase("chat")
    assert pond.status().unfinished_erasures == 1
    reader.execute("COMMIT")
    pond.erase("chat")

    assert b"swordfish" not in sqlite_store.raw() and pond.status().unfinished_erasures == 0


def test_conversions_go_too_and_their_files_are_named(own_store, tmp_path):
    pond = own_store.open()
    chat(pond, "chat", "swordfish", "ok")
    in_codex = pond.resume("chat", "codex", cwd=tmp_path)
    pond.resume(in_codex.session_id, "strands")

    assert len(pond.erase("chat", dry_run=True).sessions) == len(pond.sessions()) == 3
    report = pond.project("default").erase("chat")

    assert pond.sessions() == [] and b"swordfish" not in own_store.raw()
    assert report.files == in_codex.paths and report.files[0].exists()
    assert pond.import_path(report.files[0]).erased == 1 and pond.sessions() == []


def test_a_late_redaction_reaches_sessions_that_inherited_the_text(own_store, tmp_path):
    pond = own_store.open()
    photo = picture() + b"a photo of the safe"
    image = {"image": {"format": "png", "source": {"bytes": photo}}}
    chat(pond, "chat", [{"text": "my password is swordfish"}, image], "Noted.")
    converted = [pond.resume("chat", to, cwd=tmp_path, write_files=False) for to in ("claude", "codex", "opencode")]
    branch = pond.resume(converted[0].session_id, "strands")
    chat(pond, branch.session_id, "carry on", "ok", project=branch.project)

    agent_on(PondSessionManager("chat", pond), Redact())()

    assert texts(pond.history(branch.session_id)) == [f"{REDACTED}\n{REDACTED}", "Noted.", "carry on", "ok"]
    assert not any(secret in own_store.raw() for secret in (b"swordfish", b"the safe", b64encode(photo)))


def test_a_continued_branch_is_named_unless_cascade(own_store):
    pond = own_store.open()
    chat(pond, "chat", "one", "ok", "two", "ok")
    branch = pond.resume("chat", "strands", before="default:2").session_id
    chat(pond, branch, "two, edited", "ok")

    with pytest.raises(ContinuedError, match=branch):
        pond.erase("chat")
    assert len(pond.sessions()) == 2
    assert ids(pond.erase("chat", cascade=True).sessions) == sorted([branch, "chat"])


def test_retention_does_not_cut_a_lineage(pond):
    chat(pond, "root", "one", "ok", "two", "ok")
    middle = pond.resume("root", "strands", before="default:2").session_id
    chat(pond, middle, "three", "ok")
    cutoff = datetime.now(timezone.utc)
    leaf = pond.resume(middle, "strands", before="default:2").session_id
    chat(pond, leaf, "four", "ok"), chat(pond, "root", "still here", "ok")

    assert ids(pond.erase_all(cutoff).sessions) == [middle]
    assert ids(pond.erase("root", cascade=True).sessions) == sorted(["root", leaf])


def test_a_branch_that_is_continued_during_the_erasure_stops_it(pond, monkeypatch):
    chat(pond, "root", "one", "ok", "two", "ok")
    branch = pond.resume("root", "strands", before="default:2").session_id
    backend = pond._scope.store

    def continue_then_erase(*arguments, erase=backend.erase):
        chat(pond, branch, "just in time", "ok")
        return erase(*arguments)

    monkeypatch.setattr(backend, "erase", continue_then_erase)
    with pytest.raises(ContinuedError):
        pond.erase("root")
    assert len(pond.sessions()) == 2


def test_a_confined_handle_does_not_erase_another_projects_work(pond):
    chat(pond, "chat", "one", "ok", project="ann")
    moved = pond.resume("chat", "strands", project="bob")
    chat(pond, moved.session_id, "mine now", "ok", project="bob")

    with pytest.raises(ContinuedError, match="not confined"):
        pond.project("ann").erase("chat", cascade=True)
    pond.project("ann").erase_all()
    assert ids(pond.sessions()) == [moved.session_id]


def test_delete_my_account(own_store):
    pond = own_store.open()
    for project in ("annabel", "bob"):
        chat(pond, "chat", f"{project} speaks", "ok", project=project)
        run(PondStorage(pond, project=project).write("memory/notes.md", f"{project} noted".encode()))
    pond.search("speaks")
    ann = pond.project("annabel")

    planned = ann.erase_all(dry_run=True)
    assert (ids(planned.sessions), planned.values) == (["chat"], 1) and ann.erase_all() == planned
    assert b"annabel" not in own_store.raw() and b"bob noted" in own_store.raw()
    run(PondStorage(ann).write("memory/notes.md", b"a new start"))
    assert run(PondStorage(ann).list()) == ["memory/notes.md"]


def test_retention_spares_what_was_continued(own_store):
    pond = own_store.open()
    for name in ("idle", "branched", "woken"):
        chat(pond, name, "one", "ok", "two", "ok")
    time.sleep(0.01)
    cutoff = datetime.now(timezone.utc)
    branch = pond.resume("branched", "strands", before="default:2").session_id
    chat(pond, branch, "more", "ok"), chat(pond, "woken", "more", "ok")

    assert pond.erase_all(timedelta(days=1)).sessions == []
    assert ids(pond.erase_all(older_than=cutoff).sessions) == ["branched", "idle"]
    assert texts(pond.history(branch)) == ["one", "ok", "more", "ok"]


@pytest.mark.parametrize("older_than", [None, 30, timedelta(days=-1)])
def test_erasing_everything_takes_a_project_or_an_age(pond, older_than):
    with pytest.raises(InvalidInputError, match="older_than"):
        pond.erase_all(older_than)


def test_a_server_refuses_and_changes_nothing(server_store):
    pond = server_store.open()
    chat(pond, "chat", "stays", "ok")

    for call in (lambda: pond.erase("chat"), pond.project("default").erase_all):
        with pytest.raises(UnsupportedError, match="other backends can"):
            call()
    assert texts(pond.history("chat")) == ["stays", "ok"]


@pytest.mark.parametrize(
    "prompt",
    [
        "swordfish " + "and  so\non " * 50,
        [{"text": "swordfish one"}, {"text": "swordfish two"}],
        "swordfish \ud83d",
        "<system-reminder>Be brief.</system-reminder> swordfish",
    ],
    ids=["long", "two blocks", "lone surrogate", "tagged"],
)
@pytest.mark.parametrize("to", ["claude", "codex", "opencode"])
def test_a_redaction_reaches_text_that_a_conversion_reshaped(pond, sqlite_store, tmp_path, prompt, to):
    chat(pond, "chat", prompt, "Noted.")
    converted = pond.resume("chat", to, cwd=tmp_path, write_files=False)
    back = pond.resume(converted.session_id, "strands")

    agent_on(PondSessionManager("chat", pond), Redact())()

    assert b"swordfish" not in sqlite_store.raw()
    assert texts(pond.history(back.session_id))[-1] == "Noted."


@pytest.mark.parametrize("first", ["branch", "parent"])
def test_an_offloaded_result_goes_with_the_last_session_that_refers_to_it(own_store, first):
    pond = own_store.open()
    agent = agent_on(PondSessionManager("chat", pond), Call("fetch", {}), tools=[returning([{"text": "see the file"}])])
    agent("Go"), agent("More")
    key = f"offloader/{agent.messages[1]['content'][0]['toolUse']['toolUseId']}_0"
    run(PondStorage(pond).write(key, b"swordfish"))
    time.sleep(0.01)
    cutoff = datetime.now(timezone.utc)
    branch = pond.resume("chat", "strands", before="default:4").session_id
    chat(pond, branch, "Another way", "ok")

    pond.erase(branch) if first == "branch" else pond.erase_all(cutoff)
    assert run(PondStorage(pond).read(key)) == b"swordfish"

    [last] = pond.sessions()
    pond.erase(last.id)
    assert b"swordfish" not in own_store.raw()


def test_a_cleared_chat_can_then_be_erased_for_good(own_store):
    pond = own_store.open()
    chat(pond, "chat", "one", "ok")
    pond.erase("chat", allow_reuse=True)
    pond.erase("chat")

    with pytest.raises(ErasedError):
        chat(pond, "chat", "back", "no")
