"""The command that serves the archive to an agent."""

import click

from ..errors import UnsupportedError
from .context import Context
from .watching import until_stopped


@click.command()
@click.option("--import", "imports", is_flag=True, help="Keep the archive current from the clients' usual folders.")
@click.pass_obj
def mcp(context: Context, imports: bool) -> None:
    """Let an agent search and read the archive: an MCP server on stdin and stdout."""
    with until_stopped():
        try:
            from ..mcp.server import serve
        except ModuleNotFoundError as error:
            raise UnsupportedError.missing_extra("The MCP server", "mcp") from error
        serve(context.url, context.confine, imports)
