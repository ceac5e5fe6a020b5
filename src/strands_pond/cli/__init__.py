"""The `strands-pond` command. Data goes to stdout; progress, questions and errors go to stderr."""

import gc
import os

import click

from . import mcp, moving, reading, redacting, ui, upkeep
from .context import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="strands-pond", prog_name="strands-pond")
def main() -> None:
    """Keep, search, resume and erase the sessions of AI agents."""


@main.command()
def demo() -> None:
    """Take a tour that needs no key. An agent stops, comes back, is found, and moves to another client."""
    from .demo import tour

    tour()


for command in (
    reading.sessions,
    reading.show,
    reading.search,
    reading.sql,
    reading.usage,
    ui.ui,
    moving.import_,
    moving.resume,
    moving.export,
    moving.copy,
    mcp.mcp,
    redacting.redact,
    redacting.scrub,
    upkeep.erase,
    upkeep.status,
):
    main.add_command(command)


def run() -> None:
    # What the imports made lives until the end. Left to the collector, it would add a tenth to a short command.
    gc.freeze()
    # Records make many objects and hardly any cycles.
    gc.set_threshold(200_000)
    # NumPy would start a spinning thread for each core, and nothing here has a use for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    main(prog_name="strands-pond")
