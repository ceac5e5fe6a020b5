"""Threads that go on in another file when a prompt is edited, or are rewritten by a migration."""

from itertools import permutations

import pytest

from .rollouts import Rollout, carried, event, output_tokens, said, token_count, turn

ONE_TURN = 6
"""The header, and the lines of a turn."""


def edited_twice(codex):
    first = Rollout(codex, 0, [*turn("plant", "planted"), *turn("burn", "burnt", 2, 3)], numbered=True)
    lines = [token_count(1, 1), *turn("water", "watered", 4, 5), *turn("flood", "flooded", 8, 13)]
    second = Rollout(codex, 1, lines, first.id, after=(first, ONE_TURN))
    third = Rollout(codex, 2, turn("pick", "picked", 16, 21), first.id, after=(second, ONE_TURN + 1))
    return first, second, third


LIVE = ["plant", "planted", "water", "watered", "pick", "picked"]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("rollout-*")}


def test_edited_prompts_stay_in_the_history_and_are_not_carried(store, codex):
    pond, (first, *_) = store.open(), edited_twice(codex)
    report = pond.import_path(codex)

    assert (report.sessions, report.problems) == (1, [])
    assert said(pond, first.id)[::2] == ["plant", "burn", "water", "flood", "pick"]
    assert carried(pond, first.id) == LIVE


@pytest.mark.parametrize("named", range(3))
def test_any_one_file_brings_the_whole_thread(pond, codex, named):
    rollouts = edited_twice(codex)
    assert pond.import_path(rollouts[named].path).problems == []
    assert (carried(pond, rollouts[0].id), output_tokens(pond)) == (LIVE, {"big": 31})


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_files_may_come_in_any_order(pond, codex, tmp_path, order):
    rollouts = edited_twice(codex)
    for number in order:
        (alone := tmp_path / str(number)).mkdir()
        pond.import_path(rollouts[number].path.rename(alone / rollouts[number].path.name))
    assert (carried(pond, rollouts[0].id), output_tokens(pond)) == (LIVE, {"big": 31})


def test_a_missing_file_is_reported(pond, codex):
    _, second, _ = edited_twice(codex)
    second.path.unlink()
    (problem,) = pond.import_path(codex).problems
    assert second.id in problem


def test_editing_the_first_prompt_leaves_nothing_of_it(pond, codex):
    first = Rollout(codex, 0, turn("burn", "burnt"), numbered=True)
    Rollout(codex, 1, turn("plant", "planted"), first.id, numbered=True)
    pond.import_path(codex)
    assert (carried(pond, first.id), output_tokens(pond)) == (["plant", "planted"], {"big": 2})


def test_a_branch_may_start_from_a_turn_that_was_edited_away(pond, codex):
    first, *_ = edited_twice(codex)
    pond.import_path(codex)
    flooded = next(message for message in pond.history(first.id) if message.text == "flooded")
    assert carried(pond, first.id, before=flooded.id) == [*LIVE[:4], "flood"]


def test_a_fork_keeps_the_history_that_its_parent_had_then(pond, codex, tmp_path):
    first, second, _ = edited_twice(codex)
    fork = Rollout(
        codex, 3, turn("drain", "drained", 32, 45), after=(second, len(second.lines)), forked_from_id=first.id
    )

    assert pond.import_path(fork.path).problems == []
    assert carried(pond, fork.id) == [*LIVE[:4], "flood", "flooded", "drain", "drained"]
    assert (pond.session(fork.id).parent, output_tokens(pond)) == (first.id, {"big": 63})
    assert pond.resume(fork.id, "codex", folder=tmp_path / "fresh").session_id == fork.id
    assert files_in(tmp_path / "fresh") == files_in(codex)


def test_a_fork_may_edit_what_it_inherited(pond, codex):
    first, second, _ = edited_twice(codex)
    fork = Rollout(codex, 3, turn("drain", "drained"), after=(second, len(second.lines)), forked_from_id=first.id)
    Rollout(codex, 4, turn("weed", "weeded"), fork.id, after=(first, ONE_TURN), forked_from_id=first.id)

    assert pond.import_path(codex).problems == []
    assert carried(pond, fork.id) == ["plant", "planted", "weed", "weeded"]


def test_a_thread_at_home_is_resumed_in_its_own_files(pond, codex):
    first, _, third = edited_twice(codex)
    pond.import_path(codex)
    third.append(5, turn("eat", "eaten"))
    before = files_in(codex)

    assert pond.resume(first.id, "codex", folder=codex).session_id == first.id
    assert files_in(codex) == before


@pytest.mark.parametrize("obstacle", ["archived", "behind", "other bytes"])
def test_a_thread_that_codex_could_not_load_is_resumed_as_a_branch(pond, codex, tmp_path, obstacle):
    first, _, third = edited_twice(codex)
    if obstacle == "other bytes":
        first.path.write_text(first.path.read_text().replace(": ", ":"))
    pond.import_path(codex)
    if obstacle == "archived":
        first.path.parent.rename(codex / "archived_sessions")
    elif obstacle == "behind":
        third.path.unlink()

    resumed = pond.resume(first.id, "codex", folder=tmp_path / "fresh" if obstacle == "other bytes" else codex)

    assert (resumed.fidelity, pond.session(resumed.session_id).parent, len(resumed.paths)) == ("native", first.id, 1)
    assert said(pond, resumed.session_id) == LIVE


def rolled_back(codex, minute=0):
    undone = [*turn("burn", "burnt", 2, 3), event("thread_rolled_back", num_turns=1)]
    return Rollout(codex, minute, [*turn("plant", "planted"), *undone, *turn("water", "watered", 4, 7)])


ROLLED_BACK = range(ONE_TURN, 2 * ONE_TURN)


def test_a_migration_doubles_nothing_and_loses_nothing(own_store, codex, tmp_path):
    pond, rollout = own_store.open(), rolled_back(codex)
    pond.import_path(codex)
    ids = [message.id for message in pond.history(rollout.id)]
    rollout.append(1, turn("pick", "picked", 8, 15))
    rollout.migrate(ROLLED_BACK)
    pond.import_path(codex)

    assert said(pond, rollout.id)[::2] == ["plant", "burn", "water", "pick"]
    assert [message.id for message in pond.history(rollout.id)][: len(ids)] == ids
    assert (len(pond.search("watered")), output_tokens(pond)) == (2, {"big": 15})
    assert carried(pond, rollout.id) == LIVE
    pond.resume(rollout.id, "codex", folder=tmp_path / "fresh")
    assert files_in(tmp_path / "fresh") == files_in(codex)


def test_a_backup_from_before_a_migration_adds_only_what_was_rolled_back(pond, codex, tmp_path):
    rolled_back(tmp_path / "backup")
    (rollout := rolled_back(codex)).migrate(ROLLED_BACK)
    pond.import_path(codex)
    pond.import_path(tmp_path / "backup")
    rollout.append(1, turn("pick", "picked", 8, 15))
    pond.import_path(codex)

    assert sorted(said(pond, rollout.id)[::2]) == ["burn", "pick", "plant", "water"]
    assert (carried(pond, rollout.id), output_tokens(pond)) == (LIVE, {"big": 15})
