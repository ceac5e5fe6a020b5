"""Picks the store for a URL."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from ..errors import InvalidInputError
from .base import Store

URL_VARIABLE = "STRANDS_POND_URL"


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
        raise InvalidInputError(f"A pond is a file path, s3://bucket/prefix or http://host:port, not {url!r}.")
    text = os.fspath(url)
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def open_store(url: str, options: Options) -> Store:
    # Each store is imported when it is picked: boto3 and httpx are slow to load.
    match url.partition("://"):
        case (_, "", _):
            from .sqlite.store import SqliteStore

            return SqliteStore(Path(url), fsync=options.fsync, create=options.create)
        case ("s3", _, _):
            from .s3.store import S3Store

            return S3Store(url, options)
        case ("http" | "https", _, _):
            from .server.store import ServerStore

            return ServerStore(url, options)
    scheme = url.partition("://")[0]
    raise InvalidInputError(f"Unknown URL scheme {scheme!r}. Use a file path, s3://bucket/prefix or http://host:port.")
