"""The geometry of the charts. Every position is a percentage of the plot, so that text keeps its size."""

import time
from collections.abc import Callable, Sequence
from itertools import accumulate, count
from math import ceil, floor, log10

from msgspec import Struct

from lowtide.dashboard.queries import Cost
from lowtide.store.sql import DAY

TICKS = 5
COLUMNS = 1000
"""Of the points that fall within one such column of the plot, only the first and the last are drawn."""
TIME_STEPS = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, DAY, 2 * DAY, 7 * DAY, 14 * DAY)

Point = tuple[float, float, float]
"""A place along the axis, and the direct and the actual value there."""


class Mark(Struct, frozen=True):
    """Something that happened at a place along the axis."""

    kind: str
    x: float
    title: str
    anchor: str = ""


class Chart(Struct, frozen=True):
    direct: str
    actual: str
    """Path data."""
    saved: str
    lost: str
    """The areas where the actual line is under the direct one, and over it."""
    under: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[Mark]


def _round_step(span: float) -> float:
    unit = 10.0 ** floor(log10(span / TICKS))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * TICKS >= 0.999 * span)


def _chart(
    points: Sequence[Point],
    x_step: float,
    x_label: Callable[[float], str],
    y_label: Callable[[float, float], str],
    marks: Sequence[Mark] = (),
) -> Chart:
    start, end, highest = points[0][0], points[-1][0], max(max(point[1:]) for point in points) or 1
    y_step = _round_step(highest)
    steps = ceil(highest / y_step)

    def x(value: float) -> float:
        return round(100 * (value - start) / (end - start), 2)

    def y(value: float) -> float:
        return round(100 - 100 * value / (steps * y_step), 2)

    columns: dict[int, list[Point]] = {}
    for point in points:
        columns.setdefault(int(COLUMNS * (point[0] - start) / (end - start)), [point])[1:] = [point]
    drawn = [(x(at), y(a), y(b)) for column in columns.values() for at, a, b in dict.fromkeys(column)]

    def path(height: Callable[[float, float], float], way: int = 1) -> str:
        return " ".join(f"{at:g},{height(direct, actual):g}" for at, direct, actual in drawn[::way])

    direct, actual, lower = path(lambda direct, _: direct), path(lambda _, actual: actual), path(max, -1)
    places = (step * x_step for step in range(ceil(start / x_step), floor(end / x_step) + 1))
    return Chart(
        direct=f"M{direct}",
        actual=f"M{actual}",
        saved=f"M{direct} {lower}Z",
        lost=f"M{actual} {lower}Z",
        under=f"M0,100 100,100 {lower}Z",
        x_ticks=[(x(at), x_label(at)) for at in places],
        y_ticks=[(y(step * y_step), y_label(step * y_step, y_step)) for step in range(steps + 1)],
        marks=[Mark(mark.kind, x(mark.x), mark.title, mark.anchor) for mark in marks],
    )


def over_time(costs: Sequence[Cost], now: float) -> Chart:
    """Running totals, which stand still while nothing is spent."""
    sums = list(accumulate(costs, lambda sums, c: (sums[0] + c.direct, sums[1] + c.actual), initial=(0.0, 0.0)))
    points: list[Point] = [(costs[0].start - 1, 0, 0)]
    for cost, before, after in zip(costs, sums, sums[1:], strict=False):
        points += (cost.start, *before), (max(cost.start, min(cost.end, now)), *after)
    span = points[-1][0] - points[0][0]
    step = next((step for step in TIME_STEPS if span <= 7 * step), None) or next(
        step for step in count(30 * DAY, 30 * DAY) if span <= 7 * step
    )

    def when(at: float) -> str:
        day = "%d %b %Y" if span > 365 * DAY else "%d %b"
        return time.strftime(day if at % DAY == 0 else "%H:%M:%S" if step < 60 else "%H:%M", time.gmtime(at))

    def dollars(amount: float, step: float) -> str:
        return f"${amount:,.{0 if step >= 1 else max(2, -floor(log10(step)))}f}"

    return _chart(points, step, when, dollars)


def over_turns(sizes: Sequence[Point], marks: Sequence[Mark]) -> Chart:
    """Each request is a step, one turn wide."""
    points = [(turn + side, direct, actual) for turn, direct, actual in sizes for side in (-0.5, 0.5)]
    start, end = points[0][0], points[-1][0]
    inside = [Mark(m.kind, min(end, max(start, m.x)), m.title, m.anchor) for m in marks]

    def tokens(amount: float, step: float) -> str:
        return f"{amount / 1000:,.0f}k" if amount and step >= 1000 else f"{amount:,.0f}"

    return _chart(points, max(1, _round_step((end - start) / 2)), lambda turn: f"{turn:.0f}", tokens, inside)


def bars(values: Sequence[float | None]) -> list[tuple[float, float]]:
    """The start and width of each value's bar. Losses run left of zero, on the same scale as gains."""
    known = [value or 0 for value in values]
    low, high = min([0, *known]), max([0, *known])
    scale = 100 / ((high - low) or 1)
    return [(round((min(0, value) - low) * scale, 2), round(abs(value) * scale, 2)) for value in known]
