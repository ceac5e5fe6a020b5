"""A `postgresql://` URL: libpq's own, with one parameter more for the schema."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ...errors import InvalidInputError

DEFAULT_SCHEMA = "strands_pond"

# As libpq reads it: the credentials end at the first `@`, unless a `/` comes before that.
_URL = re.compile(r"[^:]*://(?:(?P<user>[^:@/]*)(?P<password>:[^@/]*)?@)?(?P<place>[^?]*)\??(?P<query>.*)", re.DOTALL)
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")
_SECRETS = ("password", "secret", "scram_")


@dataclass(frozen=True)
class Address:
    url: str
    """Without any password."""
    schema: str
    settings: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "Address":
        parts = _URL.fullmatch(url)
        assert parts is not None
        pairs = [(unquote(pair.partition("=")[0]), pair) for pair in parts["query"].split("&") if pair]
        schema = next((unquote(pair.partition("=")[2]) for name, pair in pairs if name == "schema"), DEFAULT_SCHEMA)

        def joined(password: str, query: list[str]) -> str:
            user = "" if parts["user"] is None else f"{parts['user']}{password}@"
            return f"postgresql://{user}{parts['place']}{'?' * bool(query)}{'&'.join(query)}"

        settings = _settings(joined(parts["password"] or "", [pair for name, pair in pairs if name != "schema"]))
        # A password with a bare `@` or `/` is cut in two, and its halves would be shown as the host and the port.
        # One that is named anywhere but in the query would be shown as the user, the host or the database.
        is_misplaced = "@" in parts["place"] or "password=" in url[: parts.end("place")]
        if settings is None or is_misplaced or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
            raise InvalidInputError(
                "The PostgreSQL URL is not valid. Its form is postgresql://user:password@host:port/database, "
                "with any @, /, % or space in the password percent-encoded, and only libpq's parameters or schema."
            )
        if not _SCHEMA.fullmatch(schema):
            raise InvalidInputError("A schema's name is up to 63 of a-z, 0-9 and _, and starts with no digit or pg_.")
        public = [pair for name, pair in pairs if not any(word in name for word in _SECRETS)]
        return cls(joined("", public), schema, settings)


def _settings(url: str) -> dict[str, Any] | None:
    """None in place of libpq's error, which quotes the URL."""
    try:
        return conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        return None
