"""The days that a query names, in English and in UTC."""

import calendar
import re
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import islice

from ..log import clock
from .english import STOP_WORDS

Days = dict[int, float]
"""How well each day fits, from 0 to 1, by its number as `day_of` gives it."""

DAY = 86_400_000_000

# People tell of a thing for some days after it happened. That holds less for "yesterday", which is about the telling.
_DAYS_AFTER = 7
_AFTER_NAMED = 1.0
_AFTER_RELATIVE = 0.5
_FADING = 0.999
"""Enough to break a tie in favour of the day itself."""

_EPOCH = date(1970, 1, 1)
_MOST_DATES = 8
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_NUMBERS = "a one two three four five six seven eight nine ten".split()  # noqa: SIM905
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}

_DAY = r"([0-3]?[0-9])(?:st|nd|rd|th)?"
_MONTH = "|".join([*_MONTHS, "sept", *(month[:3] for month in _MONTHS)])
_NAMED = re.compile(
    rf"\b(?:(in|during|of|since|from|last|this|early|late|mid)[ -])?(?:{_DAY} (?:of )?)?(?P<name>{_MONTH})\b\.?"
    rf"(?: {_DAY}\b)?(?:[, ]{{1,2}}(?:of )?([12][0-9]{{3}})\b)?",
    re.IGNORECASE | re.ASCII,
)
_ISO = re.compile(r"\b([12][0-9]{3})[-/]([01][0-9])(?:[-/]([0-3][0-9]))?(?![0-9])")
_RELATIVE = re.compile(
    r"\b(?:(?P<day>(?:the )?day before yesterday|yesterday|last night|today|tonight|this (?:morning|afternoon|evening))"
    rf"|(?P<which>last|this|past) (?P<unit>weekend|week|month|year|{'|'.join(_WEEKDAYS)})"
    rf"|(?P<ago>[0-9]{{1,3}}|{'|'.join(_NUMBERS)}) (?P<units>day|week|month|year)s? ago"
    r"|(?:last|past) (?P<within>[0-9]{1,3}) days)(?:['’]s)?\b(?! (?:of|before)\b)",
    re.IGNORECASE | re.ASCII,
)
_NEXT_WORD = re.compile(r" ([a-z]+)", re.IGNORECASE)
_AFTER_THE_VERB_MAY = {"also", "be", "do", "have", "just", "not", "very"}
_QUOTED = re.compile(r'(["“”„「][^"“”„「」]+["“”」])')

_Period = tuple[date, date]
"""Its first day and its last."""


def day_of(micros: int) -> int:
    return micros // DAY


def read(text: str) -> tuple[Days, str]:
    """The days that the text names, and the text without such phrases as "last week"."""
    today = clock.to_datetime(clock.now()).date()
    days: Days = {}

    def take(match: re.Match[str]) -> str:
        _add(days, _relative(match, today), _AFTER_RELATIVE)
        return " "

    for year, month, day in islice(_named(text), _MOST_DATES):
        for each in [year] if year else range(_EPOCH.year, today.year + 2):
            if 1 <= month <= 12 and day <= (last := calendar.monthrange(each, month)[1]):
                _add(days, (date(each, month, day or 1), date(each, month, day or last)), _AFTER_NAMED)
    parts = _QUOTED.split(text)
    if not days:
        parts[::2] = [_RELATIVE.sub(take, part, _MOST_DATES) for part in parts[::2]]
    return days, "".join(parts)


def _add(days: Days, period: _Period, after: float) -> None:
    first, last = ((day - _EPOCH).days for day in period)
    days.update(dict.fromkeys(range(first, last + 1), 1.0))
    for later in range(1, _DAYS_AFTER + 1):
        days[last + later] = max(after * _FADING**later, days.get(last + later, 0.0))


def _named(text: str) -> Iterator[tuple[int, int, int]]:
    """Each year, month and day, with 0 for what is left out."""
    for year, month, day in _ISO.findall(text):
        yield int(year), int(month), int(day or 0)
    for match in _NAMED.finditer(text):
        _, day_before, name, day_after, year = match.groups()
        if _is_month(match):
            month = [month[:3] for month in _MONTHS].index(name[:3].lower()) + 1
            yield int(year or 0), month, int(day_before or day_after or 0)


def _is_month(match: re.Match[str]) -> bool:
    """Not the verb "may" or "march", nor a word such as "Jan" or "sep"."""
    preposition, day_before, name, day_after, year = match.groups()
    if year or day_after:
        return True
    following = _NEXT_WORD.match(match.string, match.end("name"))
    next_word = following[1].lower() if following else ""
    if preposition or day_before:
        # A verb follows in "this may fail", but not in "in may we met".
        return name != "may" or not next_word or next_word in STOP_WORDS - _AFTER_THE_VERB_MAY
    if name == "May":
        return bool(match.start()) and next_word not in ("i", "we")
    return name.lower() in _MONTHS and (name.istitle() or name.lower() not in ("may", "march"))


def _relative(match: re.Match[str], today: date) -> _Period:
    said = {name: value.lower() for name, value in match.groupdict().items() if value}

    def ago(most: int, least: int) -> _Period:
        return today - timedelta(most), today - timedelta(least)

    if day := said.get("day"):
        back = 2 if "before" in day else int(day in ("yesterday", "last night"))
        return ago(back, back)
    if within := said.get("within"):
        return ago(int(within), 0)
    if count := said.get("ago"):
        unit = _UNIT_DAYS[said["units"]]
        back = unit * (int(count) if count.isdigit() else _NUMBERS.index(count) or 1)
        return ago(back + unit // 2, max(back - unit // 2, 0))
    which, name = said["which"], said["unit"]
    if name in _WEEKDAYS or name == "weekend":
        last_day = 6 if name == "weekend" else _WEEKDAYS.index(name)
        back = today.weekday() - last_day if which == "this" else (today.weekday() - last_day) % 7 or 7
        return ago(back + (name == "weekend"), back)
    if which == "past":
        return ago(_UNIT_DAYS[name], 0)
    last = today if which == "this" else _start_of(name, today) - timedelta(1)
    return _start_of(name, last), last


def _start_of(unit: str, day: date) -> date:
    if unit == "week":
        return day - timedelta(day.weekday())
    return day.replace(month=day.month if unit == "month" else 1, day=1)
