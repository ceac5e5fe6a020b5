"""Real servers, started on loopback ports for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import httpx
import pytest

INSTALL = {
    "pond": "cargo install pond-db --version 0.20.2 --locked",
    "minio": "micromamba create -p DIR -c conda-forge minio-server",
    "codex": "npm install -g @openai/codex",
    "opencode": "npm install -g opencode-ai",
    "pi": "npm install -g @earendil-works/pi-coding-agent (it needs Node 22)",
    "gemini": "npm install -g @google/gemini-cli",
    "chromium": "apt-get install chromium",
    "initdb": "apt-get install postgresql",
    "pgbouncer": "apt-get install pgbouncer",
}
RELEASES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "strands-pond-ci" / "releases"
ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"
_PATH = os.environ["PATH"]
_PATH_WITHOUT_OPENCODE = os.pathsep.join(
    folder for folder in _PATH.split(os.pathsep) if not shutil.which("opencode", path=folder)
)
_PERSONAL = ("AWS_", "ANTHROPIC_", "CLAUDE", "CODEX_", "OPENAI_", "OPENCODE_", "STRANDS_", "XDG_", "HF_TOKEN")
_PERSONAL += ("GEMINI_", "GOOGLE_", "PG", "PI_")
# Debian keeps PostgreSQL's servers off a user's PATH.
_SERVERS_PATH = os.pathsep.join([_PATH, *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin"])


def require(program, release=None):
    """The program's path. Without it the test skips, or fails where REQUIRE_PROGRAMS is set, as in CI.

    A release is an npm package and its version, such as `@openai/codex@0.46.0`. By default it is the one on PATH.
    """
    folder = release and release_folder(program, release)
    if path := shutil.which(program, path=folder / "node_modules" / ".bin" if folder else _SERVERS_PATH):
        return path
    stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    if release:
        return stop(f"{release} is missing. Install it: npm install --prefix {folder} {release}")
    return stop(f"{program} is not on PATH. Install it: {INSTALL[program]}")


def release_folder(program, release):
    return RELEASES / f"{program}-{release.rpartition('@')[2]}"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def isolated_settings(home):
    """This process's environment, less the machine's own sessions, settings and keys."""
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)},
        "HOME": str(home),
        # A resume asks an installed opencode for its models, which takes seconds. Tests of that put it back.
        "PATH": _PATH_WITHOUT_OPENCODE,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def bare_environment(home, **settings):
    home.mkdir(parents=True, exist_ok=True)
    return {"PATH": _PATH, "HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true", **settings}


@contextmanager
def serving(command, environment, port, ready_path="/", output=subprocess.DEVNULL):
    url = f"http://127.0.0.1:{port}"
    process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _answers(url + ready_path):
            assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
            time.sleep(0.03)
        yield url
    finally:
        process.kill()
        process.wait()


def _answers(url):
    try:
        return httpx.get(url, verify=False).status_code < 500
    except httpx.TransportError:
        return False


def moto(folder):
    port = free_port()
    command = [sys.executable, "-I", str(Path(__file__).with_name("moto_server.py")), str(port)]
    return serving(command, bare_environment(folder), port)


def minio(folder):
    port = free_port()
    settings = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [require("minio"), "server", str(folder / "data"), "--address", f"127.0.0.1:{port}"]
    return serving(command, bare_environment(folder / "home", **settings), port, "/minio/health/cluster")


class PondProgram:
    """The `pond` command, on a store of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.environment = bare_environment(folder / "home")
        self._command = [require("pond"), "--storage-path", str(folder / "data")]

    def serve(self):
        return serving([*self._command, "serve", "--port", str(self.port)], self.environment, self.port)

    def run(self, *arguments):
        done = subprocess.run(
            [*self._command, *map(str, arguments)], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
