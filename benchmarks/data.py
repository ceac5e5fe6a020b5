"""Seeded text, with words as unevenly common as those of a real language; and real source code."""

import itertools
import json
import random
import sysconfig
import uuid
from datetime import datetime, timedelta, timezone
from functools import cache
from pathlib import Path

from strands_pond import Pond
from tests.support.agents import said
from tests.support.bulk import store_lines

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
WORDS = ["".join(parts) for parts in itertools.islice(itertools.product(_SYLLABLES, repeat=3), 50_000)]
random.Random(0).shuffle(WORDS)
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def lines(number, seed=1, words=143):
    """By default, each is 1 KB."""
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, cum_weights=_ZIPF, k=words)) for _ in range(number)]


def messages(number, seed=1):
    roles = itertools.cycle(["user", "assistant"])
    return [said(next(roles), line, tracking_id=str(uuid.uuid4())) for line in lines(number, seed)]


def filled(url, sessions, per_session=100, projects=1, **options):
    pond = Pond(url, fsync=False, **options)
    for project in range(projects):
        for start in range(0, sessions // projects, 100):
            numbers = [
                project * (sessions // projects) + n for n in range(start, min(start + 100, sessions // projects))
            ]
            store_lines(pond, {f"chat-{n}": lines(per_session, seed=n) for n in numbers}, f"user-{project}")
    return pond


def store_words(pond, project, session_id, size, seed):
    for start in range(0, size // 1000, 2000):
        store_lines(pond, {session_id: lines(min(2000, size // 1000 - start), seed=seed + start)}, project)


@cache
def _source_files():
    """Those of this Python and its packages."""
    folders = {sysconfig.get_path(name) for name in ("stdlib", "purelib")}
    return sorted({path for folder in folders for path in Path(folder).rglob("*.py") if path.stat().st_size > 2000})


def store_code(pond, project, session_id, size, seed):
    """A session in which a tool reads up to 20 KB of one source file after another."""
    files, batch = random.Random(seed).sample(_source_files(), len(_source_files())), []
    for number, path in enumerate(itertools.cycle(files)):
        text = path.read_text(errors="replace")[: min(20_000, size)]
        call = {"toolUseId": f"call-{number}", "name": "read", "input": {"path": path.name}}
        result = {"toolUseId": f"call-{number}", "status": "success", "content": [{"text": text}]}
        batch += [
            {"role": "assistant", "content": [{"toolUse": call}]},
            {"role": "user", "content": [{"toolResult": result}]},
        ]
        if (size := size - len(text)) <= 0 or len(batch) == 200:
            store_lines(pond, {session_id: batch}, project)
            batch = []
        if size <= 0:
            return


def code_lines(number, seed=1, words=90):
    """Real source code, with the prose of its comments, in pieces of the size that `lines` gives."""
    rng, size, text = random.Random(seed), 7 * words, ""
    while len(text) < number * size:
        text += rng.choice(_source_files()).read_text(errors="replace")[:20_000]
    return [text[start : start + size] for start in range(0, number * size, size)]


def claude_entries(number, session_id, cwd, seed=1, lines=lines):
    entries, parent = [], None
    for index, line in enumerate(lines(number, seed, words=90)):
        role = ("user", "assistant")[index % 2]
        message = {"role": role, "content": line}
        if role == "assistant":
            usage = {"input_tokens": 100, "output_tokens": 20}
            message = {
                "id": f"msg_{index}",
                "role": role,
                "model": "claude",
                "content": [{"type": "text", "text": line}],
                "usage": usage,
            }
        at = datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=seed * 100 + index)
        entry = {
            "parentUuid": parent,
            "isSidechain": False,
            "type": role,
            "message": message,
            "uuid": (parent := str(uuid.uuid4())),
        }
        entries.append(
            {**entry, "timestamp": at.isoformat(), "cwd": cwd, "sessionId": session_id, "version": "2.1.358"}
        )
    return entries


def code_entries(number, session_id, cwd, seed=1):
    return claude_entries(number, session_id, cwd, seed, code_lines)


def tool_entries(number, session_id, cwd, seed=1):
    """In each turn, a tool reads 2 KB of source code between the prompt and the answer."""
    entries = claude_entries(number, session_id, cwd, seed)
    for call, result, code in zip(entries[1::4], entries[2::4], code_lines(number // 4, seed, 300), strict=True):
        call["message"]["content"] = [{"type": "tool_use", "id": call["uuid"], "name": "Read", "input": {}}]
        result["message"]["content"] = [{"type": "tool_result", "tool_use_id": call["uuid"], "content": code}]
    return entries


def write_transcript(folder, number, cwd, seed=1, entries=claude_entries):
    session_id = str(uuid.uuid4())
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{session_id}.jsonl"
    path.write_text(
        "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries(number, session_id, cwd, seed))
    )
    return path
