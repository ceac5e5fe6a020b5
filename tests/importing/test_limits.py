"""Input past a limit is refused, in a process that has little memory."""

import os
import subprocess
import sys

import pytest

from strands_pond.clients.shared.lines import zstd
from strands_pond.log.limits import MIB

from .samples import PLAIN, jsonl, said_in, transcript, turns

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the memory cap.")

CAPPED_COMMAND = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv.pop(1)),) * 2)
from strands_pond.cli import main
main()
"""
GOOD = jsonl(turns("Hello"))


@pytest.fixture
def capped_import(sqlite_store):
    def run(path, cap=512 * MIB):
        command = [sys.executable, "-c", CAPPED_COMMAND, str(cap), "--url", sqlite_store.url, "import", path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b'{"a":' * 250 + b"1" + b"}" * 250 + b"\n", "nested more than"),
        (b'{"a":' + b"[" * 5_000_000 + b"\n", "nested more than"),
        (b"\n" * 20_000_000, "blank lines in a row"),
        (b"x\n" * 10_000_000, "bad lines"),
    ],
    ids=["deep", "bottomless", "blank lines", "bad lines"],
)
def test_what_came_before_it_is_kept(capped_import, pond, tmp_path, rest, cause):
    done = capped_import(transcript(tmp_path, GOOD + rest))
    assert (done.returncode, said_in(pond)) == (1, ["Hello"])
    assert cause in done.stderr


def test_a_line_without_end(capped_import, pond, tmp_path):
    os.truncate(path := transcript(tmp_path, GOOD + b'{"a": "'), 8192 * MIB)
    assert f"{path}:2: the line is over 128 MiB" in capped_import(path).stderr
    assert said_in(pond) == ["Hello"]


def test_an_export_without_end(capped_import, tmp_path):
    (path := tmp_path / "export.json").write_text('{"info": {"id": "ses_1"}, "messages": [')
    os.truncate(path, 8192 * MIB)
    assert "is over 512 MiB" in capped_import(path).stderr


@pytest.mark.parametrize("filling", [b"x", b"\n", b"{}\n"])
def test_a_rollout_that_expands_without_end(capped_import, pond, tmp_path, filling):
    bomb = tmp_path / f"{PLAIN.name}.zst"
    bomb.write_bytes(zstd.compress(PLAIN.read_bytes()) + zstd.compress(filling * 16 * MIB) * 1000)
    assert "expands to over 1,000 times" in capped_import(bomb).stderr
    assert pond.sessions() == []


def test_a_transcript_larger_than_memory_is_imported_and_grows(capped_import, tmp_path):
    path = transcript(tmp_path, GOOD)
    for count, added in ((3000, "3,001 records"), (1, "1 record ")):
        with path.open("ab") as file:
            file.writelines(b'{"type":"progress","n":%d,"data":"%s"}\n' % (n, b"x" * 50_000) for n in range(count))
        assert f"Imported {added}" in capped_import(path, cap=140 * MIB).stdout
