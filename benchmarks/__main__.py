"""Run the benchmarks, and print their table."""

import argparse
import importlib
import os
import shutil
import tempfile
import warnings
from pathlib import Path

from tests.support.programs import INSTALL, isolated_settings

SUITES = ["strands", "claude", "search", "writers", "postgres", "s3", "server", "watch", "web", "sweep"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")

NEEDS = {"pond": {"claude", "search", "server", "sweep"}, "minio": {"s3", "sweep"}}
if missing := [name for name in NEEDS if NEEDS[name] & set(arguments.suites or SUITES) and not shutil.which(name)]:
    parser.error("; ".join(f"{name} is not on PATH: {INSTALL[name]}" for name in missing))

warnings.simplefilter("ignore")
print("| Case | strands-pond | Beside | Result | Target |\n|---|---|---|---|---|")
for name in arguments.suites or SUITES:
    with tempfile.TemporaryDirectory() as folder:
        settings = isolated_settings(Path(folder))
        os.environ.clear()
        os.environ.update(settings)
        for row in importlib.import_module(f"benchmarks.{name}").run(Path(folder)):
            target = row.target if row.met else f"{row.target}, **missed**"
            print(f"| {row.case} | {row.ours.strip()} | {row.beside} | {row.result} | {target} |", flush=True)
