"""The commands that only read. None of them creates a store."""

from collections.abc import Iterable
from datetime import date
from typing import get_args

import click

from ..model import Role
from ..operations.usage import KEYS, grouping
from ..search.index import Mode
from .context import CLIENT_NAMES, Context, complete, json_option, source_option, suggest_ids
from .output import print_json, progress, say
from .times import since_option, until_option

_AROUND = 20


@click.command()
@source_option
@click.option("-n", "--limit", type=click.IntRange(0), help="How many. 0 is all.  [default: 30, or all with --json]")
@click.option("--before", metavar="ID", shell_complete=suggest_ids, help="Only those older than this one.")
@since_option
@click.option("--subagents", is_flag=True, help="List subagents' sessions too.")
@json_option
@click.pass_obj
def sessions(
    context: Context,
    source: str | None,
    limit: int | None,
    before: str | None,
    since: date | None,
    subagents: bool,
    as_json: bool,
) -> None:
    """List sessions, newest first."""
    pond = context.open()
    limit = (None if as_json else 30) if limit is None else limit or None
    cursor = None
    if before is not None:
        project, session_id = complete(pond, before)
        cursor = pond.project(project).session(session_id)
    found = pond.sessions(source, limit and limit + 1, cursor, since=since, subagents=subagents)
    shown = found[:limit]
    if as_json:
        return print_json(shown)
    if not shown and (source or before or since or context.project):
        return say("No sessions match. Try without --project, --source, --since and --before.")
    if not shown:
        return say(f"No sessions. `strands-pond import` brings in those of {CLIENT_NAMES}.")
    from .tables import print_sessions

    print_sessions(shown)
    return say("There are more: pass --limit 0, or --before with the last id.") if len(found) > len(shown) else None


@click.command()
@click.argument("session", shell_complete=suggest_ids)
@click.option(
    "-n", "--limit", type=click.IntRange(1), help=f"How many messages.  [default: all, or {_AROUND} with --around]"
)
@click.option("--before", metavar="MESSAGE", help="The messages before this one.")
@click.option("--after", metavar="MESSAGE", help="The messages after this one.")
@click.option("--around", metavar="MESSAGE", help="The messages on both sides of this one, such as a search's hit.")
@click.option("--full", is_flag=True, help="Unfold tool calls, and show reasoning and injected text.")
@json_option
@click.pass_obj
def show(
    context: Context,
    session: str,
    limit: int | None,
    before: str | None,
    after: str | None,
    around: str | None,
    full: bool,
    as_json: bool,
) -> None:
    """Read a session. The start of its id is enough."""
    if around is not None and (before, after) != (None, None):
        raise click.UsageError("Give --around by itself, with neither --before nor --after.")
    limit = limit or (None if around is None else _AROUND)
    pond = context.open()
    project, session_id = complete(pond, session)
    pond = pond.project(project)
    messages = pond.history(session_id, limit, before, after=after, around=around, injected=full)
    if as_json:
        return print_json(messages)
    from .chat import print_chat

    return print_chat(pond.session(session_id), messages, full)


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1), default=10, show_default=True, help="How many hits.")
@click.option("--mode", type=click.Choice(get_args(Mode)), default="keyword", show_default=True)
@click.option("--session", metavar="ID", shell_complete=suggest_ids, help="Only in this session.")
@source_option
@click.option("--role", type=click.Choice(["user", "assistant", "tool"]))
@since_option
@until_option
@click.option("--tools", is_flag=True, help="Search tool calls and results too.")
@json_option
@click.pass_obj
def search(
    context: Context,
    query: tuple[str, ...],
    limit: int,
    mode: Mode,
    session: str | None,
    source: str | None,
    role: Role | None,
    since: date | None,
    until: date | None,
    tools: bool,
    as_json: bool,
) -> None:
    """Find what was said: a word, a prefix*, a phrase or a whole question.

    The shell takes one pair of quotes away, so give an exact phrase two: '"connection pool"'.
    """
    pond = context.open()
    tools = tools or role == "tool"
    project, session_id = (None, None) if session is None else complete(pond, session)
    with progress("Searching"):
        hits = pond.search(
            " ".join(query),
            limit,
            mode,
            project=project,
            session_id=session_id,
            source=source,
            role=role,
            since=since,
            until=until,
            tools=tools,
        )
    if as_json:
        return print_json(hits)
    if not hits:
        return say("Nothing found. Try other words" + ("." if tools else ", or --tools to search tool calls too."))
    from .chat import print_hits

    return print_hits(hits)


@click.command()
@click.argument("query")
@click.argument("params", nargs=-1)
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=30, show_default=True, help="In seconds.")
@json_option
@click.pass_obj
def sql(context: Context, query: str, params: tuple[str, ...], timeout: float, as_json: bool) -> None:
    """Query the views sessions, messages and parts. PARAMS fill each ?, as text."""
    pond = context.open()
    with progress("Querying"):
        rows = pond.sql(query, params, timeout=timeout)
    if as_json:
        return print_json(rows)
    if not rows:
        return say("No rows.")
    from .tables import print_rows

    return print_rows(rows)


@click.command()
@click.option(
    "--by",
    multiple=True,
    metavar="KEYS",
    help="Any of day, model, project, source and session, with commas between.  [default: day,model]",
)
@since_option
@until_option
@json_option
@click.pass_obj
def usage(context: Context, by: tuple[str, ...], since: date | None, until: date | None, as_json: bool) -> None:
    """Add up tokens and dollars. Days are in UTC."""
    keys = _usage_keys(by or ["day,model"])
    pond = context.open()
    with progress("Adding up"):
        # Apart from the others, a model with no price does not hide what they cost.
        rows = pond.usage(keys if as_json else [*keys, "model"], since, until)
    if as_json:
        return print_json(rows)
    if not rows:
        return say("No tokens were counted" + (". Try without --since and --until." if since or until else "."))
    from .tables import print_usage

    print_usage(rows, keys)
    is_priced = all(row["cost_usd"] is not None for row in rows)
    return None if is_priced else say("A ? or + leaves out a model whose price is not known. --by model shows which.")


def _usage_keys(typed: Iterable[str]) -> list[str]:
    keys = [key.strip() for keys in typed for key in keys.split(",")]
    if wrong := [key for key in keys if key not in KEYS]:
        raise click.UsageError(f"--by takes any of {', '.join(KEYS)}; not {wrong[0]!r}.")
    return grouping(keys)
