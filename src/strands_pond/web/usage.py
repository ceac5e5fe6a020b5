"""The figures of the usage page, and the shapes of its charts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

from ..rendering.amounts import compact, dollars

_COLOURS = 7
_MOST_DAYS = 366
_KINDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass
class Total:
    by_kind: list[int] = field(default_factory=lambda: [0] * len(_KINDS))
    dollars: float = 0
    unpriced: int = 0
    """How many of the tokens are left out of `dollars`."""

    @property
    def tokens(self) -> int:
        return sum(self.by_kind)

    def add(self, row: dict[str, Any]) -> None:
        self.by_kind = [count + row[kind] for count, kind in zip(self.by_kind, _KINDS, strict=True)]
        self.dollars += row["cost_usd"] or 0
        self.unpriced += sum(row[kind] for kind in _KINDS) if row["cost_usd"] is None else 0


class Bar(NamedTuple):
    """One model on one day. Its place is in hundredths of the chart."""

    x: float
    y: float
    width: float
    height: float
    colour: int
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    levels: list[tuple[float, str]]
    days: list[tuple[float, str]]


class Report:
    def __init__(self, rows: Iterable[dict[str, Any]], since: date | None, until: date | None) -> None:
        self.total = Total()
        self.days, models = defaultdict[str, Total](Total), defaultdict[str, Total](Total)
        self._cells = defaultdict[tuple[str, str], Total](Total)
        for row in rows:
            day, model = row["day"], row["model"] or "unknown model"
            for total in (self.total, self.days[day], models[model], self._cells[day, model]):
                total.add(row)
        self.models = dict(sorted(models.items(), key=lambda item: (-item[1].dollars, -item[1].tokens)))
        self._ranks = {model: rank for rank, model in enumerate(self.models)}
        ends = [*filter(None, (since, until)), *map(date.fromisoformat, self.days)]
        self._last = max(ends, default=date.max)
        self._span = min(max((self._last - min(ends, default=date.max)).days + 1, 7), _MOST_DAYS)

    def colour(self, model: str) -> int:
        """The lesser models share the last."""
        return min(self._ranks[model], _COLOURS)

    def charts(self) -> dict[str, Chart]:
        return {
            "Dollars by day": self._chart(lambda total: total.dollars, dollars),
            "Tokens by day": self._chart(lambda total: total.tokens, compact),
        }

    def _chart(self, amount: Callable[[Total], float], written: Callable[[float], str]) -> Chart:
        highest = max((amount(total) for day, total in self.days.items() if self._column(day) >= 0), default=0)
        if not highest:
            return Chart([], [], [])
        step, slot = _round_up(highest / 4), 100 / self._span
        levels = [step * number for number in range(math.ceil(highest / step) + 1)]
        bars, stacked = [], defaultdict[str, float](float)
        for (day, model), total in sorted(self._cells.items(), key=lambda cell: self._ranks[cell[0][1]]):
            if (column := self._column(day)) >= 0 and (height := 100 * amount(total) / levels[-1]):
                stacked[day] += height
                title = f"{day}, {model}: {written(amount(total))}"
                bars.append(
                    Bar(slot * (column + 0.12), 100 - stacked[day], slot * 0.76, height, self.colour(model), title)
                )
        labelled = [back for back in range(0, self._span, math.ceil(self._span / 5)) if back < self._last.toordinal()]
        return Chart(
            bars,
            [(100 - 100 * level / levels[-1], written(level)) for level in levels],
            [(100 - slot * (back + 0.5), f"{self._last - timedelta(back):%b %d}") for back in labelled],
        )

    def _column(self, day: str) -> int:
        return self._span - 1 - (self._last - date.fromisoformat(day)).days


def _round_up(amount: float) -> float:
    unit = 10.0 ** math.floor(math.log10(amount))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= amount)
