import subprocess
import sys
from pathlib import Path

import pytest

from ..support.programs import bare_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("script", "line"),
    [
        ("claude_tee.py", "assistant: Herons nest in tall trees."),
        ("claude_store.py", "Claude: I said: Heron."),
        ("codex_to_claude.py", "Claude: I ran `cat notes.txt`, which printed: the pond has 3 ducks"),
    ],
)
def test_it_runs_with_no_key_and_leaves_nothing_behind(home, script, line):
    done = subprocess.run(
        [sys.executable, EXAMPLES / script], cwd=home, env=bare_environment(home), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert line in done.stdout.splitlines()
    assert not list(home.iterdir())
