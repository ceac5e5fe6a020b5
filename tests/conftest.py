import gc
import os
import tempfile
from contextlib import closing
from pathlib import Path

import botocore.loaders
import botocore.session
import pytest
from hypothesis import HealthCheck, settings

from strands_pond import Pond

from .support import postgres, programs
from .support.stores import BucketStore, Store

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

MODELS = Path(__file__).parent.parent / ".tools" / "models"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A test often waits for a server or a timer, and one more worker keeps the cores busy meanwhile."""
    return (os.cpu_count() or 1) + 1


def pytest_collection_finish():
    """With the SDKs and every test loaded, each full collection of garbage would take longer than most tests."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def shared_service_models():
    """Each boto3 session would parse megabytes of JSON again, and a test may open a dozen."""
    loader = botocore.loaders.create_loader()

    def shared(_):
        # boto3 adds a folder to the search path for each session.
        del loader.search_paths[2:]
        return loader

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(botocore.session, "create_loader", shared)
        yield


@pytest.fixture
def tmp_path(tmp_path_factory):
    """pytest's own lists the folders of all earlier tests, to number each new one."""
    return Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp(), prefix="test-"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the machine's own sessions, settings or keys."""
    folder = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp(), prefix="home-"))
    settings = {**programs.isolated_settings(folder), "FASTEMBED_CACHE_PATH": str(MODELS)}
    for name in os.environ.keys() - settings.keys():
        monkeypatch.delenv(name)
    for name, value in settings.items():
        if os.environ.get(name) != value:
            monkeypatch.setenv(name, value)
    return folder


@pytest.fixture(scope="session")
def moto_endpoint(tmp_path_factory):
    with programs.moto(tmp_path_factory.mktemp("moto")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def minio_endpoint(tmp_path_factory):
    with programs.minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.Server() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres_server):
    with postgres.Bouncer(postgres_server) as bouncer:
        yield bouncer


@pytest.fixture
def postgres_store(home, postgres_server, tmp_path):
    with closing(postgres.SchemaStore(postgres_server, tmp_path / "hosts")) as store:
        yield store


@pytest.fixture
def pgbouncer_store(home, postgres_server, pgbouncer, tmp_path):
    with closing(postgres.SchemaStore(postgres_server, tmp_path / "hosts", pgbouncer.port)) as store:
        yield store


@pytest.fixture
def relay(postgres_server):
    with closing(postgres.Relay(postgres_server.port)) as relay:
        yield relay


@pytest.fixture
def relayed(postgres_store, relay):
    """A pond in PostgreSQL that is reached through the relay."""
    with Pond(postgres_store.url_at(relay.port)) as pond:
        yield pond


@pytest.fixture
def sqlite_store(tmp_path):
    store = Store("sqlite", tmp_path / "store" / "pond.db", tmp_path / "store")
    yield store
    store.close()


def bucket_at(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    store = BucketStore(tmp_path / "hosts")
    yield store
    store.close()


@pytest.fixture
def s3_store(home, moto_endpoint, tmp_path, monkeypatch):
    yield from bucket_at(moto_endpoint, tmp_path, monkeypatch)


@pytest.fixture
def minio_store(home, minio_endpoint, tmp_path, monkeypatch):
    yield from bucket_at(minio_endpoint, tmp_path, monkeypatch)


@pytest.fixture
def pond_program(tmp_path):
    return programs.PondProgram(tmp_path / "server")


@pytest.fixture
def server_store(pond_program):
    with pond_program.serve() as url:
        store = Store("server", url, pond_program.folder)
        yield store
        store.close()


@pytest.fixture(params=["sqlite", "postgres", "s3", "server"])
def store(request):
    """An empty store on each backend."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture(params=["sqlite", "postgres", "s3"])
def own_store(request):
    """An empty store on each backend that has the package's own index, and can erase."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def pond(sqlite_store) -> Pond:
    return sqlite_store.open(fsync=False)
