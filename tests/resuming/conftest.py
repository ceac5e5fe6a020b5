import pytest

from examples.model_server import ModelServer

from ..support.stores import TRANSCRIPTS
from .sources import store_strands_session


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def cwd(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    return folder


@pytest.fixture
def start(model, home, cwd):
    """Sets up a client of the given class."""
    return lambda client: client(model, home, cwd)


@pytest.fixture
def filled(pond):
    """A pond with sessions from all four clients."""
    assert not pond.import_path(TRANSCRIPTS).problems
    store_strands_session(pond)
    return pond
