"""The file format: its identity, and the migrations that build it."""

import apsw

from ...errors import InvalidInputError, UnsupportedError

APPLICATION_ID = int.from_bytes(b"POND", "big")
TICK_BITS = 16

# Append only. The format version is the number of migrations applied.
MIGRATIONS = {
    # Ids and names are blobs, since they may hold NUL and lone surrogates. A slot is an integer or a blob.
    # A tick is `updated_at` to about 65 ms, so that a burst of writes moves a log in its two indexes only once.
    "logs": """
        CREATE TABLE migrations (name TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE logs (
            id INTEGER PRIMARY KEY,
            project BLOB NOT NULL,
            name BLOB NOT NULL,
            source TEXT NOT NULL,
            epoch INTEGER NOT NULL,
            version INTEGER NOT NULL,
            updated_at INTEGER NOT NULL,
            tick INTEGER NOT NULL,
            info BLOB NOT NULL
        );
        CREATE UNIQUE INDEX logs_by_name ON logs (name, project);
        CREATE INDEX logs_by_time ON logs (tick);
        CREATE INDEX logs_by_project ON logs (project, tick);
        CREATE TABLE records (
            id INTEGER PRIMARY KEY,
            log INTEGER NOT NULL,
            stream BLOB NOT NULL,
            slot NOT NULL,
            seq INTEGER NOT NULL,
            marks INTEGER NOT NULL,
            checksum BLOB NOT NULL,
            body BLOB NOT NULL
        );
        CREATE UNIQUE INDEX records_by_slot ON records (log, stream, slot);
        CREATE TABLE graves (
            project TEXT NOT NULL,
            session TEXT NOT NULL,
            epoch INTEGER NOT NULL,
            final INTEGER NOT NULL,
            PRIMARY KEY (project, session, epoch, final)
        ) WITHOUT ROWID;
        CREATE TABLE purges (id INTEGER PRIMARY KEY AUTOINCREMENT);
        CREATE TABLE hazards (name TEXT PRIMARY KEY) WITHOUT ROWID;
    """,
    "tasks": """
        ALTER TABLE graves RENAME TO tombstones;
        ALTER TABLE tombstones RENAME COLUMN final TO kind;
        CREATE TABLE tasks (project TEXT NOT NULL, name TEXT PRIMARY KEY, body BLOB NOT NULL);
    """,
    # See changes.py. `rewrites` counts the writes that superseded an entry.
    "changes": """
        ALTER TABLE logs ADD COLUMN serial INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE logs ADD COLUMN rewrites INTEGER NOT NULL DEFAULT 0;
        CREATE INDEX logs_by_serial ON logs (serial);
        CREATE INDEX changes_by_project ON logs (project, serial);
        CREATE TABLE counters (store INTEGER, record INTEGER, log INTEGER, serial INTEGER);
        INSERT INTO counters VALUES (random(), 0, 0, 1);
        ALTER TABLE purges ADD COLUMN log INTEGER;
        ALTER TABLE purges ADD COLUMN process INTEGER;
        ALTER TABLE purges ADD COLUMN claimed_at REAL;
        CREATE TABLE drafts (log INTEGER PRIMARY KEY, process INTEGER NOT NULL, claimed_at REAL NOT NULL);
    """,
    # The log that a draft is to take the place of.
    "replacing": "ALTER TABLE drafts ADD COLUMN replaces INTEGER",
    # See pieces.py.
    "pieces": """
        ALTER TABLE records ADD COLUMN pieces INTEGER;
        CREATE INDEX records_in_pieces ON records (pieces, log) WHERE pieces IS NOT NULL;
    """,
    # See holds.py.
    "holds": "ALTER TABLE logs ADD COLUMN is_held INTEGER NOT NULL DEFAULT 0",
}


def pending_migrations(connection: apsw.Connection, path: object) -> list[str]:
    """What the file still needs. Raises if it is not a pond that this version can read."""
    application, version, objects = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    ).get
    if application != APPLICATION_ID and (application or version or objects):
        raise InvalidInputError(f"{path} is another program's database, and was left untouched. Use another path.")
    if version > len(MIGRATIONS):
        raise UnsupportedError(
            f"{path} has format {version}, and this version reads up to {len(MIGRATIONS)}. "
            "It was left untouched. Upgrade strands-pond."
        )
    return list(MIGRATIONS)[version:]


def migrate(connection: apsw.Connection, name: str) -> None:
    """Apply one migration, inside the caller's transaction."""
    connection.execute(MIGRATIONS[name])
    connection.execute("INSERT INTO migrations VALUES (?)", (name,))
    connection.pragma("application_id", APPLICATION_ID)
    connection.pragma("user_version", list(MIGRATIONS).index(name) + 1)
