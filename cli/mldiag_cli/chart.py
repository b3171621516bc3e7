"""A chart in Braille dots. Each bucket is drawn from its minimum to its maximum, so a single spike shows."""

from __future__ import annotations

import itertools

from mldiag_schema.charts import Chart
from mldiag_schema.durations import spoken

BLANK = 0x2800
DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by row and column within a character
AXIS_WIDTH = 11


def draw(chart: Chart, width: int, height: int = 12) -> list[str]:
    lines = [
        [
            (x, y)
            for x, *ys in zip(line.x, line.mean, line.low, line.high, line.mean, strict=True)
            for y in ys
            if y is not None
        ]
        for line in chart.lines
    ]
    xs, ys = [x for line in chart.lines for x in line.x], [y for line in lines for _, y in line]
    if len(xs) < 2 or not ys:
        return []
    left, right, low, high = min(xs), max(xs), min(ys), max(ys)
    columns = max(10, width - AXIS_WIDTH - 1)

    def across(x: float) -> int:
        return round((x - left) / (right - left or 1) * (2 * columns - 1))

    def down(y: float) -> int:  # halved, or it could overflow
        return round((high / 2 - y / 2) / (high / 2 - low / 2 or 1) * (4 * height - 1))

    cells = [[BLANK] * columns for _ in range(height)]
    for column, row in {dot for line in lines for dot in _joined([(across(x), down(y)) for x, y in line])}:
        cells[row // 4][column // 2] |= DOTS[row % 4][column % 2]
    marks = {0: high, height // 2: high / 2 + low / 2, height - 1: low}
    rows = [
        f"{f'{marks[i]:.4g}' if i in marks else '':>{AXIS_WIDTH - 1}} │{''.join(map(chr, row)).replace(chr(BLANK), ' ').rstrip()}"
        for i, row in enumerate(cells)
    ]
    broken = {across(x) // 2 for line in chart.lines for x in line.non_finite}
    axis = "".join("x" if column in broken else "─" for column in range(columns))
    start, end = (
        (f"step {left:.15g}", f"{right:.15g}") if chart.axis == "step" else ("0s", spoken(right - left))
    )
    margin = " " * AXIS_WIDTH
    return [*rows, f"{margin}└{axis}", f"{margin} {start}{end:>{columns - len(start)}}"]


def _joined(dots: list[tuple[int, int]]) -> set[tuple[int, int]]:
    joined = set(dots)
    for (x0, y0), (x1, y1) in set(itertools.pairwise(dots)):
        steps = max(abs(x1 - x0), abs(y1 - y0))
        joined |= {
            (x0 + round((x1 - x0) * i / steps), y0 + round((y1 - y0) * i / steps)) for i in range(1, steps)
        }
    return joined
