"""The adapters for the Claude Agent SDK. They need the `claude` extra."""

from importlib.util import find_spec

from ..errors import UnsupportedError

if not find_spec("claude_agent_sdk"):
    raise UnsupportedError.missing_extra("strands_pond.claude", "claude")

from .store import PondSessionStore
from .tee import TeeSessionStore

__all__ = ["PondSessionStore", "TeeSessionStore"]
