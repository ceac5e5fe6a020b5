"""Rows, as a table where the terminal has room for one, and otherwise one under another."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any

from rich.cells import cell_len

from ..model import Session
from ..rendering.amounts import compact, dollars
from .output import Screen, cut, local_time, one_line

_NARROWEST_CUT = 24
_WIDEST_PADDING = 200
_GAP = "  "
_SHORT_HEADINGS = {"INPUT": "IN", "OUTPUT": "OUT", "CACHE READ": "READ", "CACHE WRITE": "WRITE"}

_Cells = list[list[str]]


def print_sessions(sessions: Sequence[Session]) -> None:
    rows = [[s.id, local_time(s.updated_at), s.source, s.project, s.title or ""] for s in sessions]
    cells = [["ID", "UPDATED", "SOURCE", "PROJECT", "TITLE"], *([one_line(cell) for cell in row] for row in rows)]
    # An id is never cut: `erase` needs all of it.
    screen = Screen()
    if widths := _widths(screen, cells, whole={0}):
        return _print_table(screen, cells, widths, styles=("cyan", "dim", "", "dim", ""))
    lines = []
    for session_id, updated, source, project, title in cells[1:]:
        heading = cut(title or "(no title)", max(screen.width - len(updated + _GAP), 1))
        details = cut(f"{_GAP}{source} · {project}", max(screen.width - cell_len(_GAP + session_id), _NARROWEST_CUT))
        lines += [
            screen.styled(updated, "dim") + _GAP + screen.styled(heading, "bold"),
            _GAP + screen.styled(session_id, "cyan") + screen.styled(details, "dim"),
        ]
    return screen.print(lines)


def print_rows(rows: Sequence[dict[str, Any]]) -> None:
    names = list(rows[0])
    cells = [[one_line(_shown(value)) for value in row] for row in (names, *(row.values() for row in rows))]
    numbers = {i for i, name in enumerate(names) if all(isinstance(row[name], int | float | None) for row in rows)}
    _print_cells(cells, numbers)


def print_usage(rows: Sequence[dict[str, Any]], keys: list[str]) -> None:
    """Rows that agree in these keys are added up. Counts are rounded only if the terminal has no room for them."""
    counts = [name for name in rows[0] if name.endswith("_tokens")]
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(_shown(row[key]) for key in keys)].append(row)
    lines = [*groups.items(), *([(("Total", *[""] * (len(keys) - 1)), list(rows))] if len(groups) > 1 else [])]

    def cells(written: Callable[[int], str]) -> _Cells:
        return [
            [name.removesuffix("_tokens").replace("_", " ").upper() for name in (*keys, *counts, "cost")],
            *(
                [*map(one_line, labels), *(written(sum(row[name] for row in group)) for name in counts), _cost(group)]
                for labels, group in lines
            ),
        ]

    exact, numbers = cells("{:,}".format), range(len(keys), len(keys) + len(counts) + 1)
    if _widths(Screen(), exact, whole=numbers):
        return _print_cells(exact, numbers)
    headings, *rounded = cells(compact)
    return _print_cells([[_SHORT_HEADINGS.get(heading, heading) for heading in headings], *rounded], numbers)


def _cost(rows: list[dict[str, Any]]) -> str:
    costs = [row["cost_usd"] for row in rows if row["cost_usd"] is not None]
    return dollars(sum(costs)) + ("+" if len(costs) < len(rows) else "") if costs else "?"


def _print_cells(cells: _Cells, numbers: Container[int]) -> None:
    screen = Screen()
    if widths := _widths(screen, cells, whole=numbers):
        return _print_table(screen, cells, widths, to_the_right=numbers)
    indent = min(max(map(cell_len, cells[0])), _NARROWEST_CUT)
    lines = []
    for row in cells[1:]:
        for name, cell in zip(cells[0], row, strict=True):
            lines.append(screen.styled(_fitted(name, indent), "bold") + (cell and _GAP + cell))
        lines.append("")
    return screen.print(lines[:-1])


def _shown(value: object) -> str:
    return "" if value is None else f"x'{value.hex()}'" if isinstance(value, bytes) else str(value)


def _widths(screen: Screen, cells: _Cells, whole: Container[int]) -> list[int] | None:
    """Each column's width, the widest giving way first. None if they would be too narrow to read."""
    natural = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if not screen.is_terminal or len(natural) == 1:
        return natural
    for most in range(screen.width, _NARROWEST_CUT - 1, -1):
        widths = [width if index in whole else min(width, most) for index, width in enumerate(natural)]
        if sum(widths) + len(_GAP) * (len(widths) - 1) <= screen.width:
            return widths
    return None


def _print_table(
    screen: Screen, cells: _Cells, widths: list[int], styles: Sequence[str] = (), to_the_right: Container[int] = ()
) -> None:
    lines = []
    for number, row in enumerate(cells):
        line = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            shown = " " * (width - cell_len(cell)) + cell if index in to_the_right else _fitted(cell, width)
            style = "bold" if number == 0 else styles[index] if styles else ""
            line.append(screen.styled(shown if index < len(row) - 1 else shown.rstrip(), style))
        lines.append(_GAP.join(line).rstrip())
    screen.print(lines)


def _fitted(cell: str, width: int) -> str:
    return cut(cell, width) + " " * (min(width, _WIDEST_PADDING) - cell_len(cell))
