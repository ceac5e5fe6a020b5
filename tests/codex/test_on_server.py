"""Threads that a pond server imported itself. It mixes a thread's files, and loses lines that share a number."""

from .rollouts import Rollout, carried, event, said, turn
from .test_edits import LIVE, ONE_TURN, ROLLED_BACK, rolled_back


def test_an_edited_prompt_is_not_carried(server_store, pond_program, codex):
    first = Rollout(codex, 0, [*turn("plant", "planted"), *turn("burn", "burnt")], numbered=True)
    settings = [event("thread_settings_applied")] * 20
    Rollout(codex, 1, [*settings, *turn("water", "watered")], first.id, after=(first, ONE_TURN))
    pond_program.run("sync", "codex-cli", "--path", codex / "sessions")
    pond = server_store.open()

    assert said(pond, first.id)[::2] == ["plant", "burn", "water"]
    assert "watered" in [hit.text for hit in pond.search("watered")]
    assert carried(pond, first.id) == LIVE[:4]


def test_a_migration_doubles_nothing(server_store, pond_program, codex):
    rollout = rolled_back(codex)
    pond_program.run("sync", "codex-cli", "--path", codex / "sessions")
    rollout.lines[1:1] = [(rollout.lines[1][0], *event("task_started"))]
    rollout.migrate(range(ROLLED_BACK.start + 1, ROLLED_BACK.stop + 1))
    pond_program.run("sync", "codex-cli", "--path", codex / "sessions", "--verify")

    assert said(server_store.open(), rollout.id)[::2] == ["plant", "burn", "water"]


def test_forks_and_subagents_have_their_parent(server_store, pond_program, codex):
    parent = Rollout(codex, 0, turn("plant", "planted"), numbered=True, source="cli")
    fork = Rollout(codex, 1, turn("water", "watered"), after=(parent, ONE_TURN), forked_from_id=parent.id)
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}}
    subagent = Rollout(codex, 2, turn("weed", "weeded"), source=spawned)
    pond_program.run("sync", "codex-cli", "--path", codex / "sessions")
    pond = server_store.open()

    assert {session.id: session.parent for session in pond.sessions()} == {parent.id: None, fork.id: parent.id}
    assert pond.session(subagent.id).parent == parent.id and len(pond.sessions(subagents=True)) == 3
    assert said(pond, fork.id)[::2] == ["plant", "water"]
