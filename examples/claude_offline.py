"""Runs Claude against a local model, away from your own settings, keys and sessions. Real code needs none of this."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query


def environment(model_url, home):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def offline(model_url):
    """A temporary home folder. The SDK hands this process's environment to Claude, so that is replaced too."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        with mock.patch.dict(os.environ, environment(model_url, home), clear=True):
            yield home


async def ask(prompt, **options):
    """Run one turn, and return its `ResultMessage`."""
    run = query(prompt=prompt, options=ClaudeAgentOptions(setting_sources=[], **options))
    return [message async for message in run if isinstance(message, ResultMessage)][-1]
