"""Reading a session: the viewer's first page, `show`, and the HTML export beside claude-code-log."""

import re
import shutil
import subprocess
import sys
from functools import partial
from html import unescape

import httpx

from strands_pond import Pond

from .measure import at_most, faster, medians, seconds, timed
from .transcripts import code_answers, coding_session

PROJECT = "-home-dev-project"
COMMAND = [sys.executable, "-m", "strands_pond"]
ROUNDS = 5


def run(folder):
    for messages, subagents in ((20, 0), (300, 1), (3000, 5), (10_000, 20)):
        path = coding_session(folder / f"export-{messages}" / PROJECT, messages, subagents, seed=messages)
        yield from exporting(path, f"{messages:,} messages")
    yield from exporting(code_answers(folder / "answers" / PROJECT, 1000), "1,000 answers with code")
    for subagents in (0, 200):
        yield opening(folder / f"open-{subagents}", subagents)
    yield showing(folder / "show")


def showing(folder):
    path = coding_session(folder / PROJECT, 10_000, 0)
    with Pond(folder / "pond.db") as pond:
        pond.import_path(path)
    command = [*COMMAND, "--url", pond.url, "show", path.stem]
    full, plain = timed(
        *(partial(subprocess.run, [*command, flag], capture_output=True, check=True) for flag in ("--full", "--json"))
    )
    return at_most("`show --full` of 10,000 messages", full, "`--json`", plain, 2)


def exporting(path, what):
    """Each is timed as a command, from start to exit, and finds no earlier output."""
    out = path.parents[1] / "out"

    def command(*words, afresh=True):
        if afresh:
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
        return seconds(lambda: subprocess.run(words, capture_output=True, check=True))

    ours = [*COMMAND, "--url", out / "pond.db"]
    imported, exported, theirs = medians(
        partial(command, *ours, "import", path.parent),
        partial(command, *ours, "export", path.stem, out / "ours.html", afresh=False),
        partial(command, "claude-code-log", path, "-o", out / "theirs.html"),
        rounds=ROUNDS if path.stat().st_size < 1e6 else 3,
    )
    yield faster(f"`export` of {what} to HTML", exported, "claude-code-log", theirs, 2)
    yield faster("The same, with the `import` before it", imported + exported, "claude-code-log", theirs, None)


def opening(folder, subagents):
    """The two sessions begin alike. Each round has a new viewer, which has read neither."""
    with Pond(folder / "pond.db", fsync=False) as pond:
        for project, messages in (("warm", 50), ("short", 10), ("long", 50_000)):
            path = coding_session(folder / project / PROJECT, messages, subagents if project == "long" else 0)
            pond.project(project).import_path(path.parent)

    def first_page(project):
        command = [*COMMAND, "--url", pond.url, "ui"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as viewer:
            try:
                address = httpx.URL(viewer.stdout.readline().strip())
                with httpx.Client(timeout=60) as client:
                    links = re.findall(r'href="(/session\?project=(\w+)[^"]*)', client.get(address).text)
                    pages = {name: address.join(unescape(link)) for link, name in links}
                    client.get(pages["warm"]).raise_for_status()
                    return seconds(lambda: client.get(pages[project]).raise_for_status())
            finally:
                viewer.terminate()

    long, short = medians(partial(first_page, "long"), partial(first_page, "short"), rounds=ROUNDS)
    case = "The viewer's first page of 50,000 messages" + (f", with {subagents} subagents" if subagents else "")
    return at_most(case, long, "of 10 messages", short, 2)
