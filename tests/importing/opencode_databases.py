"""Databases with the tables that opencode makes."""

import json

import apsw

from .samples import EXPORT

SECRET = "dummy-token-that-stays-out"
COLUMNS = {
    "session": """id text PRIMARY KEY, project_id text, workspace_id text, parent_id text, slug text, directory text,
        path text, title text, version text, share_url text, summary_additions integer, summary_deletions integer,
        summary_files integer, summary_diffs text, metadata text, cost real, tokens_input integer,
        tokens_output integer, tokens_reasoning integer, tokens_cache_read integer, tokens_cache_write integer,
        revert text, permission text, agent text, model text, time_created integer, time_updated integer,
        time_compacting integer, time_archived integer""",
    "message": "id text PRIMARY KEY, session_id text, time_created integer, time_updated integer, data text",
    "part": """id text PRIMARY KEY, message_id text, session_id text, time_created integer, time_updated integer,
        data text""",
}


def sample_export():
    return json.loads(EXPORT.read_bytes())


def child_of(export):
    info = {**export["info"], "id": "ses_child", "parentID": export["info"]["id"], "title": "Child session - 1"}
    prompt = {"id": "msg_child", "sessionID": "ses_child", "role": "user", "time": {"created": 1}}
    part = {"id": "prt_child", "sessionID": "ses_child", "messageID": "msg_child", "type": "text", "text": "Subtask"}
    return {"info": info, "messages": [{"info": prompt, "parts": [part]}]}


def create(path, *exports):
    """An open database. Until it is closed, its rows are only in the write-ahead log."""
    path.parent.mkdir(parents=True, exist_ok=True)
    database = apsw.Connection(str(path))
    database.pragma("journal_mode", "wal")
    database.pragma("synchronous", "off")
    for table, columns in {**COLUMNS, "credential": "value text", "account": "access_token text"}.items():
        database.execute(f"CREATE TABLE {table} ({columns})")
    database.execute("INSERT INTO credential VALUES (?); INSERT INTO account VALUES (?)", (SECRET, SECRET))
    for export in exports:
        save(database, export)
    return database


def save(database, export, now=1):
    def put(table, **row):
        marks = ", ".join("?" * len(row))
        database.execute(f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", tuple(row.values()))

    def data(fields):
        return json.dumps({name: fields[name] for name in fields if name not in ("id", "sessionID", "messageID")})

    info = export["info"]
    with database:
        put(
            "session",
            **{name: info[name] for name in ("id", "slug", "directory", "title", "version")},
            **{f"time_{name}": at for name, at in info["time"].items()},
            parent_id=info.get("parentID"),
            model=json.dumps(info["model"]),
        )
        for message in export["messages"]:
            fields = message["info"]
            shared = {"session_id": info["id"], "time_created": fields["time"]["created"], "time_updated": now}
            put("message", id=fields["id"], data=data(fields), **shared)
            for part in message["parts"]:
                put("part", id=part["id"], message_id=fields["id"], data=data(part), **shared)
