"""Titles: the thread's name, else the request."""

from pathlib import Path

import pytest

from ..importing.samples import jsonl
from .rollouts import Rollout, turn


def name(codex, rollout, thread_name):
    with (codex / "session_index.jsonl").open("ab") as index:
        index.write(jsonl([{"id": rollout.id, "thread_name": thread_name}]))


@pytest.fixture
def opened(monkeypatch):
    names, open_file = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: names.append(path.name) or open_file(path, *a, **k))
    return names


@pytest.mark.parametrize("given", [".", "sessions", "sessions/2026/06", "file"])
def test_the_last_name_wins(pond, codex, given):
    rollout = Rollout(codex, 0, turn("count", "seven"))
    for thread_name in ("Otters", "Voles"):
        name(codex, rollout, "Overruled")
        name(codex, rollout, thread_name)
        assert pond.import_path(rollout.path if given == "file" else codex / given).problems == []
        assert pond.session(rollout.id).title == thread_name


def test_only_what_has_changed_is_opened(pond, codex, opened):
    rollouts = [Rollout(codex, minute, turn("count", "seven")) for minute in range(2)]
    name(codex, rollouts[0], "Otters")
    pond.import_path(codex / "sessions")
    for rollout in (None, *rollouts, None):
        if rollout:
            name(codex, rollout, "Voles")
        opened.clear()
        pond.import_path(codex / "sessions")
        assert opened == (["session_index.jsonl"] if rollout else [])
    assert [session.title for session in pond.sessions()] == ["Voles", "Voles"]


def test_a_title_given_here_outlasts_a_new_name(pond, codex):
    rollout = Rollout(codex, 0, turn("count", "seven"))
    pond.import_path(codex)
    pond.update(rollout.id, title="Mine")
    name(codex, rollout, "Otters")
    pond.import_path(codex)
    assert pond.session(rollout.id).title == "Mine"


@pytest.mark.parametrize("heading", ["# Context from my IDE setup:", "\n# Files mentioned by the user:"])
def test_the_editors_context_is_not_the_request(pond, codex, heading):
    rollout = Rollout(codex, 0, turn(f"{heading}\n\n## stoats.py\n\n## My request for Codex:\ncount\n", "seven"))
    pond.import_path(codex)
    assert (pond.session(rollout.id).title, pond.search("stoats")) == ("count", [])
