"""The `strands-pond` command. Data goes to stdout; progress, questions and errors go to stderr."""

import click

from . import moving, reading, redacting, upkeep
from .context import Context, Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--url", help="A file, s3://bucket/prefix or http://host:port.  [default: $STRANDS_POND_URL, else your own]"
)
@click.option("--project", help="Work in one project only. '.' is this folder's coding sessions.")
@click.version_option(package_name="strands-pond", prog_name="strands-pond")
@click.pass_context
def main(context: click.Context, url: str | None, project: str | None) -> None:
    """Keep, search, resume and erase the sessions of AI agents."""
    context.obj = Context(url, project)


@main.command()
def demo() -> None:
    """Take a tour that needs no key. An agent stops, comes back, is found, and moves to another client."""
    from .demo import run

    run()


for command in (
    reading.sessions,
    reading.show,
    reading.search,
    reading.sql,
    moving.import_,
    moving.resume,
    moving.copy,
    redacting.redact,
    redacting.scrub,
    upkeep.erase,
    upkeep.status,
):
    main.add_command(command)
