"""Times as the logs keep them: microseconds since the epoch. They date things, and never order a log."""

import time
from datetime import datetime, timedelta, timezone

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


def now() -> int:
    return time.time_ns() // 1000


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def to_micros(moment: datetime) -> int:
    """A naive time is taken as UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)) - _EPOCH) // _MICROSECOND


def parse(stamp: object) -> datetime | None:
    """A client's timestamp (ISO text, or epoch milliseconds) in UTC, or None if it is neither."""
    try:
        if isinstance(stamp, str):
            moment = datetime.fromisoformat(stamp.replace("Z", "+00:00"))
            return moment if moment.tzinfo is timezone.utc else to_datetime(to_micros(moment))
        if isinstance(stamp, int | float):
            return to_datetime(int(stamp * 1000))
    except (ValueError, OverflowError):
        pass
    return None


def iso(moment: datetime) -> str:
    """The form that the JavaScript and Rust clients write."""
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
