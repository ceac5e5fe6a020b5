"""The Claude store and the importer, beside the SDK's files and `pond sync`."""

import asyncio
import json
import os
import subprocess
import sys
import uuid

import claude_agent_sdk as sdk

from strands_pond import Pond
from strands_pond.claude import PondSessionStore
from tests.support.programs import PondProgram

from . import data
from .measure import Row, duration, faster, medians, seconds, timed


def run(folder):
    os.environ["CLAUDE_CONFIG_DIR"] = str(folder / "claude")
    cwd = str(folder)
    project = folder / "claude" / "projects" / sdk.project_key_for_directory(cwd)
    store, loop = PondSessionStore(pond := Pond(folder / "pond.db", fsync=False)), asyncio.new_event_loop()

    path = data.write_transcript(folder / "long" / "-long", 10_000, cwd)
    pond.import_path(path)
    key = {"project_key": "-long", "session_id": path.stem}
    ours, theirs = timed(
        lambda: loop.run_until_complete(store.load(key)), lambda: [json.loads(line) for line in path.open()], rounds=9
    )
    yield faster("`load` of 10,000 entries", ours, "parsing the file", theirs, 1)

    for number in range(1000):
        data.write_transcript(project, 20, cwd, seed=number)
    pond.import_path(project)
    ours, theirs = timed(
        lambda: loop.run_until_complete(sdk.list_sessions_from_store(store, cwd)),
        lambda: sdk.list_sessions(cwd),
        rounds=9,
    )
    yield faster("List 1,000 sessions with summaries", ours, "the SDK, from disk", theirs, 10)
    yield Row("Import 1,000 unchanged sessions again", duration(timed(lambda: pond.import_path(project))[0]))

    for number in range(1000, 2000):
        data.write_transcript(project, 20, cwd, seed=number)
    yield from importing(folder, project.parent, "2,000 sessions (40 MB)", data.WORDS[5000])

    kinds = {
        "with source code as tool output": data.tool_entries,
        "that say nothing but source code": data.code_entries,
    }
    for kind, entries in kinds.items():
        projects = folder / entries.__name__ / "projects"
        for number in range(2000):
            data.write_transcript(projects / project.name, 20, cwd, number, entries)
        yield from importing(folder, projects, f"2,000 sessions {kind}", data.WORDS[5000])


def importing(folder, projects, what, word):
    def ours(*commands):
        url = str(folder / f"{uuid.uuid4().hex}.db")
        runs = ([sys.executable, "-m", "strands_pond", "--url", url, *command] for command in commands)
        return seconds(lambda: [subprocess.run(run, capture_output=True, check=True) for run in runs])

    def theirs():
        program = PondProgram(folder / uuid.uuid4().hex)
        return seconds(lambda: program.run("sync", "claude-code", "--path", projects))

    importing, searching = ["import", str(projects)], ["search", word]
    imported, searched, synced = medians(lambda: ours(importing), lambda: ours(importing, searching), theirs, rounds=3)
    yield faster(f"Import {what}", imported, "`pond sync`", synced, 2)
    yield faster("The same, and a first search, which finishes the index", searched, "`pond sync`", synced, 2)
