"""Each way in which Claude Code copies a session."""

import pytest

from .transcripts import MODEL, WAYS, Transcript, carried_text, found, origin_for, said, session_id, tokens

each_way = pytest.mark.parametrize("way", WAYS)


def family(way):
    """Both go on after the fork, and the same is said in each."""
    origin = origin_for(way).turn("count the otters").user("go on").call("a").result("a", "seven").assistant("done")
    fork = origin.fork(way).turn("go on", "voles")
    return origin.turn("go on", "herons"), fork


@each_way
@pytest.mark.parametrize("order", ["together", "origin first", "fork first"])
def test_a_fork_is_a_child_whose_copy_is_inherited(pond, tmp_path, way, order):
    origin, fork = family(way)
    for session in (fork, origin) if order == "fork first" else (origin, fork):
        session.write(tmp_path)
        if order != "together":
            pond.import_path(tmp_path)
    pond.import_path(tmp_path)

    assert (pond.session(origin.id).parent, pond.session(fork.id).parent) == (None, origin.id)
    assert [message.inherited for message in pond.history(fork.id)] == [True] * 6 + [False] * 2
    assert (found(pond, "otters"), found(pond, "voles")) == ([origin.id], [fork.id])
    assert tokens(pond) == {MODEL: (50, 25)}
    assert carried_text(pond, fork) == ["count the otters", "noted", "go on", "seven", "done", "go on", "voles"]


@each_way
def test_forks_of_forks_count_once_even_if_the_first_session_is_missing(pond, tmp_path, way):
    origin, fork = family(way)
    for session in (fork, origin.fork(way, "sibling", 40).turn("ducks"), fork.fork(way, "child", 50).turn("geese")):
        session.write(tmp_path)
    pond.import_path(tmp_path)

    assert len(found(pond, "otters")) == len(found(pond, "voles")) == 1
    assert tokens(pond) == {MODEL: (70, 35)}


def test_a_fork_after_a_compaction_is_still_a_child(pond, tmp_path):
    origin = Transcript().turn("count the otters").compact("They counted.").turn("and the voles")
    fork = origin.fork("printed").turn("and the herons")
    origin.write(tmp_path), fork.write(tmp_path)
    pond.import_path(tmp_path)

    assert (pond.session(fork.id).parent, found(pond, "voles")) == (origin.id, [origin.id])


@pytest.mark.parametrize(
    ("entry_id", "response"), [("u0", "msg_1"), ("00000000-0000-4000-8000-000000000001", f"msg_{1:024}")]
)
def test_sessions_that_only_number_their_entries_alike_are_strangers(pond, tmp_path, entry_id, response):
    for name in ("otters", "voles"):
        session = Transcript(name).user(f"count the {name}", uuid=entry_id)
        session.leaf = entry_id
        session.assistant("noted", response).write(tmp_path)
    pond.import_path(tmp_path)

    assert [session.parent for session in pond.sessions()] == [None, None]
    assert tokens(pond) == {MODEL: (20, 10)}


def numbered(name, minute, *turns):
    session = Transcript(name, minute)
    session.next_id = lambda: f"u{len(session.entries)}"
    for prompt in turns:
        session.user(prompt).assistant("noted", f"msg_{len(session.entries)}")
    return session


def test_numbered_sessions_that_begin_alike_at_other_times_are_strangers(pond, tmp_path):
    numbered("first", 0, "hello").write(tmp_path), numbered("second", 5, "hello").write(tmp_path)
    pond.import_path(tmp_path)

    assert [session.parent for session in pond.sessions()] == [None, None]
    assert tokens(pond) == {MODEL: (20, 10)}


def test_a_numbered_copy_ends_at_the_first_entry_that_differs(pond, tmp_path):
    numbered("origin", 0, "hello", "otters").write(tmp_path), numbered("fork", 0, "hello", "voles").write(tmp_path)
    pond.import_path(tmp_path)

    assert tokens(pond) == {MODEL: (30, 15)}


def test_marks_that_were_copied_from_an_erased_fork_do_not_end_the_copy(sqlite_store, pond, tmp_path):
    origin = Transcript().turn("count the otters")
    middle = origin.fork("branch", "middle", 5).turn("more otters")
    origin.write(tmp_path), middle.write(tmp_path)
    pond.import_path(tmp_path)
    pond.erase(origin.id, cascade=True)
    last = middle.fork("unmarked").turn("and the voles")
    pond.import_path(last.write(tmp_path))

    assert said(pond, last) == ["and the voles", "noted"]
    assert b"otters" not in sqlite_store.raw()


@each_way
def test_a_fork_of_an_erased_session_brings_only_its_own_turns(sqlite_store, pond, tmp_path, way):
    origin = origin_for(way).turn("count the otters", "seven otters").user("more otters, said before an interrupt")
    pond.import_path(origin.write(tmp_path))
    pond.erase(origin.id)
    fork = origin.fork(way).turn("and the voles")
    fork.entries.insert(0, {"type": "custom-title", "customTitle": "count the otters (fork)"})
    fork.note("api-request-blob", message={"content": "count the otters"}).note("last-prompt", lastPrompt="otters")

    for later in ([], ["and the herons", "noted"]):
        (fork.turn(*later) if later else fork).write(tmp_path)
        assert not pond.import_path(tmp_path / "projects").problems
        assert said(pond, fork) == ["and the voles", "noted", *later]
        assert b"otters" not in sqlite_store.raw()
    assert carried_text(pond, fork) == said(pond, fork)


@pytest.mark.parametrize("way", [way for way in WAYS if way not in ("old ids", "unmarked")])
def test_a_forks_own_turn_is_kept_though_the_erased_session_went_on_for_longer(pond, tmp_path, way):
    origin = origin_for(way).turn("count the otters")
    fork = origin.fork(way, minute=0.1).turn("and the voles")
    for _ in range(20):
        origin.turn("more otters")
    pond.import_path(origin.write(tmp_path))
    pond.erase(origin.id)
    pond.import_path(fork.write(tmp_path))

    assert said(pond, fork) == ["and the voles", "noted"]


@each_way
def test_a_fork_that_is_all_copy_is_counted_as_erased(pond, tmp_path, way):
    origin = origin_for(way).turn("count the otters")
    pond.import_path(origin.write(tmp_path))
    pond.erase(origin.id)
    fork = origin.fork(way)

    assert pond.import_path(fork.write(tmp_path)).erased == 1
    assert pond.import_path(fork.turn("and the voles").write(tmp_path)).erased == 0


@each_way
def test_erasing_a_fork_takes_nothing_from_its_origin(pond, tmp_path, way):
    origin, fork = family(way)
    origin.write(tmp_path), fork.write(tmp_path)
    pond.import_path(tmp_path)
    before = said(pond, origin)
    pond.erase(fork.id)
    origin.user("and the ducks", timestamp="2026-06-01T10:01:00.000Z").write(tmp_path)
    pond.import_path(tmp_path)

    assert said(pond, origin) == [*before, "and the ducks"]
    assert found(pond, "voles") == []


def test_a_summary_names_the_erased_session_that_it_was_made_in(pond, tmp_path):
    origin = Transcript().turn("count the otters")
    pond.import_path(path := origin.write(tmp_path))
    pond.erase(origin.id)
    origin.compact(f"They counted otters. For details, read the full transcript at: {path}")
    fork = origin.fork("printed").turn("and the voles")
    pond.import_path(fork.write(tmp_path))

    assert carried_text(pond, fork) == ["and the voles", "noted"]


def test_an_erased_session_stays_away_when_its_files_are_given_another_id(sqlite_store, pond, tmp_path):
    origin = Transcript().note("queue-operation", content="count the otters").turn("count the otters")
    origin.subagent("a1").turn("find the otters").write(tmp_path)
    pond.import_path(path := origin.write(tmp_path))
    pond.erase(origin.id)
    for old in (path, path.with_suffix("")):
        old.rename(old.with_stem(session_id("renamed")))

    assert not pond.import_path(tmp_path / "projects").problems
    assert b"otters" not in sqlite_store.raw()


def test_a_forks_checkpoint_tells_it_from_an_origin_that_went_on_for_longer(pond, tmp_path):
    origin = Transcript().turn("count the otters")
    fork = origin.fork("checkpointed").turn("and the voles")
    origin.user("and the herons", timestamp="2026-06-02T10:00:00.000Z").write(tmp_path), fork.write(tmp_path)
    pond.import_path(tmp_path)

    assert (pond.session(origin.id).parent, pond.session(fork.id).parent) == (None, origin.id)
