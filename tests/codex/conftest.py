import pytest


@pytest.fixture
def codex(tmp_path):
    """Codex's folder."""
    return tmp_path / "codex"
