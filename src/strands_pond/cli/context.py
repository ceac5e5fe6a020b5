"""What every command shares: the store, session ids as people type them, and errors."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import click
from click.shell_completion import CompletionItem

from .. import clients
from ..clients.shared.projects import project_key
from ..errors import AmbiguousError, NotFoundError, PondError, in_command, without_passwords
from ..pond import Pond
from .output import escape_what_stdout_lacks, one_line

CLIENT_NAMES = ", ".join(client.name for client in clients.CLIENTS)
_SOURCES = {name: client.source for name, (client, _) in clients.targets().items()}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
source_option = click.option(
    "--source",
    # Whoever has typed `--to claude` will type `--source claude`.
    callback=lambda _, __, typed: _SOURCES.get(typed, typed),
    help=f"One of {', '.join(client.source for client in clients.CLIENTS)}; or a name that --to takes.",
)

_STORE_OPTIONS = {
    "--url": "A file, or a postgresql://, s3:// or http:// URL.  [default: $STRANDS_POND_URL, else your own]",
    "--project": "Work in one project only. '.' is this folder's coding sessions.",
}


class Group(click.Group):
    """Its commands take --url and --project, before their name or after it."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params[:0] = _store_options()

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.params += _store_options()
        super().add_command(cmd, name)

    def main(self, *arguments: Any, **settings: Any) -> Any:
        escape_what_stdout_lacks()
        token = in_command.set(True)
        try:
            return super().main(*arguments, **settings)
        finally:
            in_command.reset(token)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # With no arguments, click raises its help page as an error.
        with _errors_on_one_line() if args else nullcontext():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_on_one_line():
            return super().invoke(ctx)


def _store_options() -> list[click.Parameter]:
    return [
        click.Option([name], multiple=True, expose_value=False, callback=_remember, help=text)
        for name, text in _STORE_OPTIONS.items()
    ]


def _remember(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> None:
    chosen, name = context.ensure_object(Context), str(option.name)
    for value in values:
        # To let the last one win would be to erase in a project that the same command line also rules out.
        if getattr(chosen, name) not in (None, value):
            raise click.UsageError(f"--{name} is given twice, with different values.")
        if not value:
            raise click.UsageError(f"--{name} is empty.")
        setattr(chosen, name, value)


@contextmanager
def _errors_on_one_line() -> Iterator[None]:
    try:
        yield
    except PondError as error:
        raise click.ClickException(one_line(without_passwords(str(error)))) from error
    except click.UsageError as error:
        message = one_line(without_passwords(error.format_message()))
        command = error.ctx.command_path if error.ctx else "strands-pond"
        stop = "" if message.endswith((".", "?", ")")) else "."
        raise click.UsageError(f"{message}{stop} See `{command} --help`.") from error


@dataclass
class Context:
    url: str | None = None
    project: str | None = None

    def open(self, create: bool = False) -> Pond:
        pond = click.get_current_context().with_resource(Pond(self.url, create=create))
        return self.confine(pond)

    def confine(self, pond: Pond) -> Pond:
        if self.project is None:
            return pond
        return pond.project(project_key(os.path.realpath(".")) if self.project == "." else self.project)


def complete(pond: Pond, typed: str) -> tuple[str, str]:
    """The project and id of the session that has this id, or else of the only one that starts with it."""
    try:
        session = pond.session(typed)
    except NotFoundError:
        keys = [(session.project, session.id) for session in pond.sessions(prefix=typed, subagents=True)]
        if not keys:
            raise NotFoundError(f"No session's id starts with {typed!r}. See `strands-pond sessions`.") from None
        if len(keys) > 1:
            raise AmbiguousError.among(keys, typed) from None
        return keys[0]
    return session.project, session.id


def suggest_ids(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    options = context.ensure_object(Context)
    try:
        with Pond(options.url, create=False) as pond:
            found = options.confine(pond).sessions(limit=50, prefix=typed or None)
    except PondError:
        return []
    # The shell puts a suggestion on the command line as it is, where `$(…)` or `;` in an id would run.
    plain = (session for session in found if shlex.quote(session.id) == session.id)
    return [CompletionItem(session.id, help=one_line(session.title or "")) for session in plain]
