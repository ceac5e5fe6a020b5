"""Picks the store for a URL."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from ..errors import InvalidInputError, UnsupportedError
from .base import Store

URL_VARIABLE = "STRANDS_POND_URL"

_KINDS = "a file path, postgresql://user@host/database, s3://bucket/prefix or http://host:port"
# Either would make a file, with the password in its name.
_MEANT_FOR_POSTGRES = re.compile(r"postgres(ql)?(:(?!//)|//)|(?=\w+=\S* +\w+=)(.* )?(host|dbname|password)=")


@dataclass(frozen=True)
class Options:
    fsync: bool = True
    create: bool = True
    boto_session: Any = None
    s3_client: Any = None
    cache_dir: str | os.PathLike[str] | None = None
    headers: Mapping[str, str] | None = None
    timeout: float | None = None
    """Each store has its own default."""
    transport: Any = None


def resolve_url(url: str | os.PathLike[str] | None) -> str:
    """A URL, or an absolute path."""
    if url is None:
        url = os.environ.get(URL_VARIABLE) or platformdirs.user_data_path("strands-pond") / "pond.db"
    if not isinstance(url, str | os.PathLike) or url in ("", ":memory:") or "\0" in str(url):
        # A URL may have a password in it.
        raise InvalidInputError(f"A pond is {_KINDS}, not {'that' if '://' in repr(url) else repr(url)}.")
    text = os.fspath(url)
    if _MEANT_FOR_POSTGRES.match(text):
        raise InvalidInputError("Name a PostgreSQL database by a string such as postgresql://user@host/database.")
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def open_store(url: str, options: Options) -> Store:
    # Each store is imported when it is picked: boto3, httpx and psycopg are slow to load.
    match url.partition("://"):
        case (_, "", _):
            from .sqlite.store import SqliteStore

            return SqliteStore(Path(url), fsync=options.fsync, create=options.create)
        # SQLAlchemy's URLs also name a driver, as in `postgresql+psycopg2://`.
        case (scheme, _, _) if scheme.partition("+")[0] in ("postgresql", "postgres"):
            try:
                from .postgres.store import PostgresStore
            except ImportError as error:
                raise UnsupportedError.missing_extra("A pond in PostgreSQL", "postgres") from error

            return PostgresStore(url, options)
        case ("s3", _, _):
            from .s3.store import S3Store

            return S3Store(url, options)
        case ("http" | "https", _, _):
            from .server.store import ServerStore

            return ServerStore(url, options)
    scheme = url.partition("://")[0]
    raise InvalidInputError(f"Unknown URL scheme {scheme!r}. Use {_KINDS}.")
