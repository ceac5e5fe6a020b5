"""A store that version 0.1 filled. To make the sample again, call `write_transcripts` with that version's import."""

import shutil
from pathlib import Path

import pytest

from strands_pond import Pond

from .test_entries import command
from .test_folders import OUTPUT
from .transcripts import MODEL, PROJECT, Transcript, carried_text, found, said, tokens

SAMPLE = Path(__file__).parent.parent / "data" / "imported" / "claude-0.1.db"


def write_transcripts(root, import_now=lambda: None):
    origin = Transcript().user(command("fix", "the walrus")).user("Repair it", isMeta=True).call("a")
    origin.result("a", "Full output saved to: /home/dev/tool-results/b1.txt").spill(root, "b1.txt", OUTPUT)
    advice = {"type": "advisor_message", "model": "big-model", "input_tokens": 5000, "output_tokens": 400}
    origin.assistant("fixed", iterations=[advice])
    origin.subagent("a1").turn("Warmup", "geese").write(root)
    fork = origin.fork("printed").turn("and the voles").note("ai-title", aiTitle="Voles")
    fork.write(root), origin.write(root)
    import_now()
    origin.note("relocated", relocatedCwd="/home/dev/side").turn("and the herons").write(root)
    (root / "projects" / "-home-dev-side").mkdir()
    for path in (root / "projects" / PROJECT).glob(f"{origin.id}*"):
        shutil.move(path, root / "projects" / "-home-dev-side")
    import_now()
    return origin, fork


@pytest.mark.parametrize("has_files", [True, False])
def test_the_next_import_corrects_it(tmp_path, has_files):
    origin, fork = write_transcripts(tmp_path / "home")
    if not has_files:
        shutil.rmtree(tmp_path / "home" / "projects")
    Transcript("new", minute=60).turn("a new start").write(tmp_path / "home")

    with Pond(shutil.copy(SAMPLE, tmp_path)) as pond:
        assert not pond.import_path(tmp_path / "home").problems

        assert [(session.title, session.parent, session.cwd) for session in pond.sessions()] == [
            ("a new start", None, "/home/dev/garden"),
            ("Voles", origin.id, "/home/dev/garden"),
            ("/fix the walrus", None, "/home/dev/side"),
        ]
        assert said(pond, origin) == ["/fix the walrus", "fixed", "and the herons", "noted"]
        assert tokens(pond) == {MODEL: (60, 30), "big-model": (5000, 400)}
        assert (found(pond, "walrus"), found(pond, "geese")) == ([origin.id], [])
        assert found(pond, "needle", tools=True) == [origin.id] * has_files
        assert carried_text(pond, fork)[:2] == ["/fix the walrus", "Repair it"]
        assert pond.import_path(tmp_path / "home").records == 0
