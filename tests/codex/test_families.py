"""Forks and subagents that copy their parent's lines."""

import pytest

from .rollouts import Rollout, carried, event, item, output_tokens, said, say, turn


def forked(codex, has_turn_ids=True, parent_lines=(), **meta):
    copied = turn("hide the marmalade", "hidden", minute=1 if has_turn_ids else None)
    parent = Rollout(codex, 0, [*copied, *parent_lines])
    fork = Rollout(codex, 5, [parent.header, *copied], **{"forked_from_id": parent.id, **meta})
    fork.append(6, turn("continue", "voles", 2, 3, minute=6 if has_turn_ids else None))
    return parent, fork


def inherited(pond, session_id):
    return [message.text for message in pond.history(session_id) if message.inherited]


@pytest.mark.parametrize("has_turn_ids", [True, False])
def test_a_prompt_typed_in_both_threads_is_not_a_copy(pond, codex, has_turn_ids):
    parent, fork = forked(codex, has_turn_ids, turn("continue", "otters", 4, 5))
    pond.import_path(codex)

    assert (pond.session(fork.id).parent, output_tokens(pond)) == (parent.id, {"big": 7})
    assert inherited(pond, fork.id) == ["hide the marmalade", "hidden"]
    assert {hit.session_id for hit in pond.search("continue")} == {parent.id, fork.id}


def test_a_turn_that_went_the_same_way_in_both_threads_is_not_a_copy(pond, codex):
    forked(codex, parent_lines=turn("continue", "voles", 2, 3, minute=7))
    pond.import_path(codex)
    assert output_tokens(pond) == {"big": 5}


def test_a_copy_counts_until_its_parent_comes(pond, codex):
    parent, fork = forked(codex)
    pond.import_path(fork.path)
    assert (inherited(pond, fork.id), output_tokens(pond)) == ([], {"big": 3})

    pond.import_path(parent.path)
    assert (inherited(pond, fork.id), output_tokens(pond)) == (["hide the marmalade", "hidden"], {"big": 3})


def test_the_first_forks_name_their_parent_only_by_its_header(pond, codex):
    parent, fork = forked(codex, has_turn_ids=False, forked_from_id=None)
    pond.import_path(codex)
    assert (pond.session(fork.id).parent, output_tokens(pond)) == (parent.id, {"big": 3})


def test_a_migrated_subagent_keeps_its_own_work(pond, codex):
    """Migrating says that the whole file is the copy."""
    parent, subagent = forked(codex, source={"subagent": {}}, subagent_history_start_ordinal=14)
    subagent.migrate()
    pond.import_path(codex)

    assert [session.id for session in pond.sessions()] == [parent.id]
    assert (inherited(pond, subagent.id), output_tokens(pond)) == (["hide the marmalade", "hidden"], {"big": 3})


def test_a_subagent_is_erased_with_its_parent(sqlite_store, pond, codex):
    parent = Rollout(codex, 0, turn("delegate", "done"))
    Rollout(
        codex,
        1,
        turn("find marmalade", "found"),
        source={"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}},
    )
    pond.import_path(codex)
    pond.erase(parent.id)
    pond.import_path(codex)
    assert b"marmalade" not in sqlite_store.raw()


@pytest.mark.parametrize(
    "answer",
    [
        item("agent_message", author="/root/w", content=[{"type": "input_text", "text": "seven otters"}]),
        ("inter_agent_communication", {"author": "/root/w", "content": "seven otters"}),
        say("user", "<subagent_notification>seven otters</subagent_notification>"),
    ],
)
def test_a_subagents_answer_is_carried_and_is_no_prompt(store, codex, answer):
    pond, parent = store.open(), Rollout(codex, 0, [*turn("delegate", "waiting"), answer, say("assistant", "done")])
    assert pond.import_path(codex).problems == []

    assert "seven otters" in carried(pond, parent.id)[2]
    assert [message.text for message in pond.history(parent.id) if message.role == "user"] == ["delegate"]


@pytest.mark.parametrize("has_turn_ids", [True, False])
def test_a_fork_of_an_erased_thread_has_only_its_own_turns(sqlite_store, pond, codex, has_turn_ids):
    parent, fork = forked(codex, has_turn_ids)
    pond.import_path(parent.path)
    pond.erase(parent.id)
    pond.import_path(codex)
    fork.append(8, turn("more", "moles", 4, 7))
    again = Rollout(codex, 9, [line[1:] for line in fork.lines], forked_from_id=fork.id)
    again.append(10, turn("last", "mice", 8, 15, minute=10 if has_turn_ids else None))

    assert pond.import_path(codex).problems == []
    assert b"marmalade" not in sqlite_store.raw()
    assert said(pond, fork.id) == ["continue", "voles", "more", "moles"]
    assert carried(pond, again.id) == ["continue", "voles", "more", "moles", "last", "mice"]


def test_a_compaction_does_not_bring_an_erased_parents_prompts_back(sqlite_store, pond, codex):
    parent = Rollout(codex, 0, turn("hide the marmalade", "hidden"), numbered=True)
    pond.import_path(codex)
    pond.erase(parent.id)
    kept = [say("user", text)[1] for text in ("hide the marmalade", "count", "The marmalade is hidden.")]
    compaction = "compacted", {"message": "The marmalade is hidden.", "replacement_history": kept}
    lines = [*turn("count", "seven"), compaction, event("context_compacted"), *turn("again", "eight")]
    fork = Rollout(codex, 1, lines, after=(parent, len(parent.lines)), forked_from_id=parent.id)

    assert pond.import_path(codex).problems == []
    assert b"marmalade" not in sqlite_store.raw()
    assert carried(pond, fork.id) == ["count", "seven", "again", "eight"]


def test_erasing_a_fork_takes_nothing_from_the_next_one(pond, codex):
    parent, fork = forked(codex)
    pond.import_path(codex)
    pond.erase(fork.id)
    sibling = Rollout(codex, 8, [line[1:] for line in parent.lines], forked_from_id=parent.id)
    sibling.append(9, turn("dig", "dug", minute=9))
    pond.import_path(codex)
    assert carried(pond, sibling.id) == ["hide the marmalade", "hidden", "dig", "dug"]
