import subprocess
import sys
from pathlib import Path

import pytest

from ..support.programs import bare_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("script", "line"),
    [
        ("strands_manager.py", "The agent has 40 messages, and the history has 60."),
        ("strands_repository.py", "Stored: ['[redacted]', 'Blocked.'] Hits: []"),
        ("strands_storage.py", "Back at 2 messages, and still found: Make it Lisbon."),
        ("strands_memory.py", "You are staying at the Heron House"),
        ("claude_tee.py", "assistant: Herons nest in tall trees."),
        ("claude_store.py", "Claude: I said: Heron."),
        ("codex_to_claude.py", "Claude: I ran `cat notes.txt`, which printed: the pond has 3 ducks"),
    ],
)
def test_it_runs_with_no_key_and_leaves_nothing_behind(home, script, line):
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", EXAMPLES / script],
        cwd=home,
        env=bare_environment(home),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert line in done.stdout.splitlines()
    assert not list(home.iterdir())
