"""Run sequences outside pytest, such as to repeat one that failed."""

import sys
import tempfile
from pathlib import Path

import click

from .releases import DRIVERS
from .sequence import judge


@click.command()
@click.argument("client", type=click.Choice(list(DRIVERS)))
@click.option("--release", help="An npm package and its version. By default, the current release.")
@click.option("--seed", default=0)
@click.option("--count", default=1, help="How many seeds to run, from that one on.")
@click.option("--steps", help="Actions and `import`, with commas between, instead of those that the seed gives.")
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder in which to leave the homes and stores.")
def main(client, release, seed, count, steps, keep):
    failed = False
    for number in range(seed, seed + count):
        with tempfile.TemporaryDirectory() as temporary:
            folder = (keep or Path(temporary)).resolve() / str(number)
            report = judge(DRIVERS[client], release, number, folder, steps and steps.split(","))
        print(report or f"{release or client}, seed {number}: all holds.", flush=True)
        failed |= bool(report)
    sys.exit(failed)


main()
