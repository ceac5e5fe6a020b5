import pytest

from ..resuming.conftest import cwd, model, start

__all__ = ["chats", "cwd", "model", "start"]


@pytest.fixture
def chats(tmp_path):
    project = tmp_path / "backup" / ".gemini" / "tmp" / "project"
    (project / "chats").mkdir(parents=True)
    (project / ".project_root").write_text("/home/dev/project")
    return project / "chats"
