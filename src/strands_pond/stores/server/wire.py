"""The parts of pond's wire format that this package reads."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

PROTOCOL_VERSION = 1
MAX_EVENTS = 1000
MAX_BODY_BYTES = 8 * 1024 * 1024
MAX_ROWS = 1000
MAX_HITS = 200


class ErrorBody(BaseModel):
    code: str
    message: str
    details: Any = None


class ErrorResponse(BaseModel):
    error: ErrorBody


class IngestResult(BaseModel):
    kind: str
    status: Literal["inserted", "matched", "error"]
    error: ErrorBody | None = None


class IngestResponse(BaseModel):
    results: list[IngestResult]


class SqlResponse(BaseModel):
    columns: list[str]
    rows: list[dict[str, Any]]
    """A null is left out of its row."""
    truncated: bool


class Match(BaseModel):
    message_id: str
    role: str
    timestamp: datetime
    score: float


class SessionMatches(BaseModel):
    session_id: str
    project: str
    matches: list[Match]


class SearchResponse(BaseModel):
    sessions: list[SessionMatches]
    has_more: bool
