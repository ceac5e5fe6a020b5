"""Ages and dates, as people type them."""

import re
from datetime import date, datetime, timedelta, timezone

import click

_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
# There is no "m": someone who meant six months would lose all but six minutes.
_AGE = re.compile(rf"(\d{{1,6}})({'|'.join(_UNITS)})")
_AN_AGE = "an age such as 2w, 90d, 12h or 30min"


def age(value: str) -> timedelta:
    if not (match := _AGE.fullmatch(value)):
        raise ValueError(f"{value!r} is not {_AN_AGE}.")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def moment(value: str) -> date:
    try:
        if _AGE.fullmatch(value):
            return datetime.now(timezone.utc) - age(value)
        return date.fromisoformat(value) if len(value) == 10 else datetime.fromisoformat(value.replace("Z", "+00:00"))
    except (ValueError, OverflowError):
        raise ValueError(
            f"{value!r} is not a date such as 2027-01-31, a time such as 2027-01-31T09:00Z, or {_AN_AGE}."
        ) from None


since_option = click.option("--since", type=moment, metavar="WHEN", help="From this day on in UTC, or an age: 7d.")
until_option = click.option("--until", type=moment, metavar="WHEN", help="Up to and including this day, or an age.")
