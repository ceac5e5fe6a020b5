"""Rows, as a table where the terminal has room for one, and otherwise one under another."""

import sys
from collections.abc import Container, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from ..model import Session
from .output import console, local_time, one_line

_NARROWEST_CUT = 24
_WIDEST_PADDING = 200
_GAP = "  "

_Cells = list[list[str]]


def print_sessions(sessions: Sequence[Session]) -> None:
    rows = [[s.id, local_time(s.updated_at), s.source, s.project, s.title or ""] for s in sessions]
    cells = [["ID", "UPDATED", "SOURCE", "PROJECT", "TITLE"], *([one_line(cell) for cell in row] for row in rows)]
    # An id is never cut: `erase` needs all of it.
    if widths := _widths(cells, whole={0}):
        return _print_table(cells, widths, styles=("cyan", "dim", "", "dim", ""))
    width = console().width
    lines = []
    for session_id, updated, source, project, title in cells[1:]:
        heading = _fitted(title or "(no title)", max(width - len(updated + _GAP), 1))
        details = f"{_GAP}{source} · {project}"
        room = max(width - cell_len(session_id) - len(_GAP), _NARROWEST_CUT)
        lines += [
            Text.assemble((updated, "dim"), _GAP, (heading.rstrip(), "bold")),
            Text.assemble(_GAP, (session_id, "cyan"), (_fitted(details, room).rstrip(), "dim")),
        ]
    return _print(lines)


def print_rows(rows: Sequence[dict[str, Any]]) -> None:
    names = list(rows[0])
    cells = [[one_line(_shown(value)) for value in row] for row in (names, *(row.values() for row in rows))]
    numbers = {i for i, name in enumerate(names) if all(isinstance(row[name], int | float | None) for row in rows)}
    if widths := _widths(cells, whole=numbers):
        return _print_table(cells, widths, to_the_right=numbers)
    indent = min(max(map(cell_len, cells[0])), _NARROWEST_CUT)
    lines = []
    for row in cells[1:]:
        for name, cell in zip(cells[0], row, strict=True):
            lines.append(Text.assemble((_fitted(name, indent), "bold"), cell and _GAP + cell))
        lines.append(Text())
    return _print(lines[:-1])


def _shown(value: object) -> str:
    return "" if value is None else f"x'{value.hex()}'" if isinstance(value, bytes) else str(value)


def _widths(cells: _Cells, whole: Container[int]) -> list[int] | None:
    """Each column's width, the widest giving way first. None if they would be too narrow to read."""
    out = console()
    natural = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if not sys.stdout.isatty() or len(natural) == 1:
        return natural
    for most in range(out.width, _NARROWEST_CUT - 1, -1):
        widths = [width if index in whole else min(width, most) for index, width in enumerate(natural)]
        if sum(widths) + len(_GAP) * (len(widths) - 1) <= out.width:
            return widths
    return None


def _print_table(
    cells: _Cells, widths: list[int], styles: Sequence[str] = (), to_the_right: Container[int] = ()
) -> None:
    lines = []
    for number, row in enumerate(cells):
        line = Text()
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            shown = " " * (width - cell_len(cell)) + cell if index in to_the_right else _fitted(cell, width)
            line.append(_GAP if index else "")
            line.append(shown, "bold" if number == 0 else styles[index] if styles else "")
        line.rstrip()
        lines.append(line)
    _print(lines)


def _fitted(cell: str, width: int) -> str:
    if (length := cell_len(cell)) > width:
        return set_cell_size(cell, width - 1) + "…"
    return cell + " " * (min(width, _WIDEST_PADDING) - length)


def _print(lines: list[Text]) -> None:
    console().print(Text("\n").join(lines), soft_wrap=True)
