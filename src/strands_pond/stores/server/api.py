"""Requests to a pond server. Every failure becomes an error that says what to do, and holds no credential."""

import math
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec
from pydantic import BaseModel, ValidationError

from ...errors import InvalidInputError, PondError, UnavailableError, UnsupportedError, worded
from ...log import codec
from .. import Options
from . import wire

_TRIES = 4
_RETRIED = (409, 429, 502, 503)
"""Not 504, which is a proxy's time-out."""
_ENVELOPE_BYTES = 1024

_Response = TypeVar("_Response", bound=BaseModel)

Row = dict[str, Any]


def event(kind: str, **data: Any) -> bytes:
    return msgspec.json.encode(
        {"kind": kind, "data": {name: value for name, value in data.items() if value is not None}}
    )


class Events(NamedTuple):
    """A session's event, and those of its messages. A message travels with its parts, or they are never searchable."""

    session: bytes
    messages: list[list[bytes]] = []  # noqa: RUF012 - never changed


def literal(value: Any) -> str:
    """A value in SQL. pond has no bound parameters and checks a query's text, so a string travels as hex."""
    if isinstance(value, str):
        return f"arrow_cast(decode('{codec.well_formed(value).encode().hex()}', 'hex'), 'Utf8')"
    if isinstance(value, bytes):
        return f"decode('{value.hex()}', 'hex')"
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return "NULL" if value is None else f"({value!r})"
    raise InvalidInputError(f"A SQL parameter is a string, bytes, a finite number or None, not {value!r}.")


class Api:
    def __init__(self, url: str, options: Options) -> None:
        try:
            self._base = httpx.URL(url)
        except httpx.InvalidURL:
            raise InvalidInputError("The server's URL is not valid. It has the form http://host:port.") from None
        self.url = str(self._base.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._options = options
        self._timeout = options.timeout or 60.0
        self._secrets = [self._base.password, *self._base.params.values(), *(options.headers or {}).values()]
        self._http: httpx.Client | None = None

    def close(self) -> None:
        http, self._http = self._http, None
        if http and self._options.transport is None:
            http.close()

    def abandon(self) -> None:
        """After a fork: the connections are the parent's."""
        self._http = None

    def ingest(self, groups: Iterable[Events]) -> None:
        """Send the events in order, in as few requests as pond's limits allow."""
        for batch in _batches(groups):
            body = b'{"protocol_version":%d,"events":[%b]}' % (wire.PROTOCOL_VERSION, b",".join(batch))
            results = self._post("ingest", body, wire.IngestResponse).results
            if failed := next((result for result in results if result.status == "error"), None):
                reason = failed.error.message if failed.error else "no reason given"
                raise UnavailableError(f"{self.url} refused a {failed.kind}: {self._clean(reason)}. Check its version.")
            if len(results) != len(batch):
                raise UnavailableError(f"{self.url} answered for {len(results)} of {len(batch)} events. Try again.")

    def sql(self, query: str, timeout: float | None = None) -> wire.SqlResponse:
        seconds = min(math.ceil(timeout or self._timeout), 600)
        return self._post(
            "x/sql", _body(query=query, limit=wire.MAX_ROWS, timeout_seconds=seconds), wire.SqlResponse, seconds
        )

    def rows(self, query: str, by: str = "session_id") -> Iterator[Row]:
        """Every row of a query, paged by a column that is unique in it."""
        after = "true"
        while True:
            page = self.sql(f"SELECT * FROM ({query}) WHERE {after} ORDER BY {by} LIMIT {wire.MAX_ROWS + 1}")
            yield from page.rows
            if not page.truncated or not page.rows:
                return
            after = f"{by} > {literal(page.rows[-1][by])}"

    def search(self, **request: Any) -> wire.SearchResponse:
        return self._post("search", _body(**request), wire.SearchResponse)

    def _post(self, path: str, body: bytes, model: type[_Response], wait: float = 0) -> _Response:
        """Every request is safe to repeat: reads change nothing, and a row that is sent again is matched."""
        for attempt in range(_TRIES):
            time.sleep(random.uniform(0.05, 0.1) * 2**attempt if attempt else 0)
            try:
                response = self._connection().post(
                    f"{self.url}/v1/{path}", content=body, timeout=max(self._timeout, wait)
                )
            except httpx.HTTPError as error:
                failure: PondError = UnavailableError(
                    f"Cannot reach the pond server at {self.url} ({type(error).__name__}). "
                    "Check that `pond serve` is running there, then try again."
                )
                # An ingest that timed out may still be running, and a second beside it would store its rows twice.
                if isinstance(error, httpx.ReadTimeout):
                    break
                continue
            if response.is_success:
                try:
                    return model.model_validate_json(response.content)
                except ValidationError:
                    raise UnavailableError(f"{self.url} did not answer as a pond server does. Check the URL.") from None
            failure = self._explain(response)
            if response.status_code not in _RETRIED:
                break
        raise failure

    def _connection(self) -> httpx.Client:
        if self._http is None:
            self._http = httpx.Client(
                headers={"Content-Type": "application/json", **(self._options.headers or {})},
                auth=(self._base.username, self._base.password) if self._base.userinfo else None,
                params=self._base.params,
                transport=self._options.transport,
            )
        return self._http

    def _explain(self, response: httpx.Response) -> PondError:
        try:
            error = wire.ErrorResponse.model_validate_json(response.content).error
        except ValidationError:
            credentials = "Pass the proxy's credentials in " + worded("`headers`", "the URL")
            advice = {
                401: f"{credentials}.",
                403: f"{credentials}, or start pond with `--allowed-host` for this host.",
                404: "Check the URL, and that the server is pond 0.20.",
                413: "Raise the proxy's limit on request size to 8 MiB.",
            }.get(response.status_code, "Check the server and any proxy in front of it, then try again.")
            return UnavailableError(f"{self.url} answered {response.status_code} {response.reason_phrase}. {advice}")
        message = self._clean(error.message)
        if error.code == "version_unsupported":
            return UnsupportedError(f"{self.url} speaks another version of pond's protocol. Upgrade strands-pond.")
        if error.code != "validation_failed":
            return UnavailableError(f"{self.url} failed ({error.code}): {message}. Check its log, then try again.")
        is_switched_off = isinstance(error.details, dict) and "config_key" in error.details
        return (
            UnsupportedError(message) if is_switched_off else InvalidInputError(f"The pond server refused: {message}")
        )

    def _clean(self, message: str) -> str:
        for secret in self._secrets:
            for piece in (secret, *secret.split()[1:]) if len(secret) > 3 else ():
                message = message.replace(piece, "***")
        return message.partition("\n")[0]


def _body(**fields: Any) -> bytes:
    return codec.to_json({"protocol_version": wire.PROTOCOL_VERSION, **fields}).encode()


def _batches(groups: Iterable[Events]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = _ENVELOPE_BYTES
    for group in groups:
        is_open = False
        for message in group.messages or [[]]:
            needed = len(group.session) + sum(len(part) + 1 for part in message) + 1
            if batch and (
                len(batch) + len(message) + (not is_open) > wire.MAX_EVENTS or size + needed > wire.MAX_BODY_BYTES
            ):
                yield batch
                batch, size, is_open = [], _ENVELOPE_BYTES, False
            events = message if is_open else [group.session, *message]
            batch += events
            size += sum(len(item) + 1 for item in events)
            is_open = True
    if batch:
        yield batch
