"""The index's tables. They are derived, so a change to them is a new `VERSION` and a rebuild, not a migration."""

from typing import NamedTuple

import apsw

from ...log import codec
from ...search.index import Corpus
from ...search.words import TOKEN_WIDTH

VERSION = 2

_TABLES = {
    # Every record up to the watermark has been indexed.
    "index_state": "TABLE index_state (version INTEGER NOT NULL, watermark INTEGER NOT NULL)",
    "index_projects": "TABLE index_projects (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE)",
    "index_totals": "TABLE index_totals (base INTEGER PRIMARY KEY, docs INTEGER NOT NULL, length INTEGER NOT NULL)",
    # A record's rows after its first have their number in the bits of `record` above RECORD_MASK.
    "index_messages": """TABLE index_messages (
        record INTEGER PRIMARY KEY, project_number INTEGER, log INTEGER, stream TEXT, position INTEGER,
        project TEXT, session_id TEXT, message_id TEXT, source TEXT, format TEXT, role TEXT, at INTEGER,
        spoken INTEGER, tools_waiting INTEGER, model TEXT, response TEXT,
        input_tokens INTEGER, output_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER)""",
    "index_parts": """TABLE index_parts (
        record INTEGER, ordinal INTEGER, type TEXT, provenance TEXT, tool_name TEXT, call_id TEXT, is_failure INTEGER,
        PRIMARY KEY (record, ordinal)) WITHOUT ROWID""",
    "index_docs": "TABLE index_docs (doc INTEGER PRIMARY KEY, length INTEGER NOT NULL, tokens TEXT NOT NULL)",
    "index_postings": """VIRTUAL TABLE index_postings USING fts5(
        tokens, content='', detail=none, columnsize=0, tokenize="ascii tokenchars '+/'")""",
    "index_vectors": """TABLE index_vectors (
        doc INTEGER NOT NULL, model TEXT NOT NULL, pieces INTEGER NOT NULL, vectors BLOB NOT NULL,
        UNIQUE (doc, model))""",
}
_SETUP = """
    CREATE INDEX index_turns ON index_messages (log, stream, position) WHERE spoken;
    CREATE INDEX index_ids ON index_messages (session_id, message_id);
    CREATE INDEX index_responses ON index_messages (log, response) WHERE response IS NOT NULL;
    CREATE INDEX index_calls ON index_parts (call_id) WHERE type = 'tool_call';
    CREATE INDEX index_tools_waiting ON index_messages (project_number) WHERE tools_waiting;
    INSERT INTO index_postings (index_postings, rank) VALUES ('secure-delete', 1);
"""

# A document's id is its corpus, its project and its record, in that order of bits. So one project's documents are
# one range of every posting list, and searching a project costs nothing for the others.
RECORD_BITS = 36
_PROJECT_BITS = 25
RECORD_MASK = (1 << RECORD_BITS) - 1


def first_doc(corpus: Corpus, project_number: int) -> int:
    return (corpus << _PROJECT_BITS | project_number) << RECORD_BITS


class DocRange(NamedTuple):
    """A range of document ids, both ends included."""

    low: int
    high: int

    @classmethod
    def of(cls, connection: apsw.Connection, corpus: Corpus, project: str | None) -> "DocRange":
        if project is None:
            return cls(first_doc(corpus, 0), first_doc(corpus, (1 << _PROJECT_BITS) - 1) | RECORD_MASK)
        base = first_doc(corpus, project_number(connection, project))
        return cls(base, base | RECORD_MASK)


def project_number(connection: apsw.Connection, project: str) -> int:
    """The project's number, or 0, which holds nothing, if it has none yet."""
    return connection.execute("SELECT id FROM index_projects WHERE digest = ?", (codec.digest(project),)).get or 0


def is_current(connection: apsw.Connection) -> bool:
    return bool(
        connection.table_exists("main", "index_state")
        and connection.execute("SELECT version FROM index_state").get == VERSION
    )


def recreate(connection: apsw.Connection) -> None:
    for name, definition in _TABLES.items():
        connection.execute(f"DROP TABLE IF EXISTS {name}; CREATE {definition}")
    connection.execute(_SETUP)
    connection.execute("INSERT INTO index_state VALUES (?, 0)", (VERSION,))


def disown(connection: apsw.Connection) -> None:
    """Take the index out of the schema without reading it, as DROP would. A VACUUM then frees its pages."""
    version = connection.pragma("schema_version")
    connection.execute(
        "PRAGMA writable_schema = ON; DELETE FROM sqlite_schema WHERE tbl_name GLOB 'index_*';"
        f"PRAGMA schema_version = {version + 1}; PRAGMA writable_schema = RESET"
    )


def damage(connection: apsw.Connection) -> str | None:
    """The first thing that is wrong with the index, if anything is."""
    try:
        for name in _TABLES:
            if (finding := connection.execute(f"PRAGMA integrity_check({name})").fetchall()[0][0]) != "ok":
                return str(finding)
        docs, counted = connection.execute(
            "SELECT count(*), (SELECT coalesce(sum(docs), 0) FROM index_totals) FROM index_docs"
        ).get
        findable = connection.execute(
            f"SELECT count(*) FROM index_docs AS d CROSS JOIN index_messages ON record = doc & {RECORD_MASK} "
            f"CROSS JOIN index_postings('\"' || substr(d.tokens, 2, {TOKEN_WIDTH}) || '\"') AS hit ON hit.rowid = doc"
        ).get
    except (apsw.CorruptError, apsw.SQLError) as error:
        return str(error)
    return None if docs == counted == findable else "documents are missing from it"
