import pytest

from ..resuming.conftest import cwd, model, start

__all__ = ["cwd", "folder", "model", "start"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "sessions"
