"""The command that starts the viewer."""

import os

import click

from ..errors import UnsupportedError
from ..stores import URL_VARIABLE, resolve_url
from .context import Context
from .output import say


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any that is free]")
@click.pass_obj
def ui(context: Context, port: int) -> None:
    """Browse and search sessions in a web browser. It prints the address to open, and only reads."""
    try:
        from ..web.server import Server
    except ModuleNotFoundError as error:
        raise UnsupportedError.missing_extra("The viewer", "web") from error

    pond = context.open()
    # A pond's own URL has no password, so a command is better off with the variable that has.
    is_usual_store = context.url is None and (not os.environ.get(URL_VARIABLE) or resolve_url(None) != pond.url)
    server = Server(pond, port, is_usual_store)
    click.echo(server.address)
    say("Open that address in a browser. Whoever has it on this machine can read these sessions. Ctrl-C stops.")
    server.run()
