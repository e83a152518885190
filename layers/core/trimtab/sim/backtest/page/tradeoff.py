"""Cost against late or queued requests: a point for each policy, and a line for the objective."""

import math
from collections.abc import Iterator, Sequence

from trimtab.sim.backtest.page import svg
from trimtab.sim.backtest.page.svg import Box
from trimtab.sim.backtest.results import Results

COLOURS = {
    "ours": svg.BLUE,
    "variant": svg.BLUE,
    "peer": svg.ORANGE,
    "reference": svg.INK,
    "actual": svg.PURPLE,
}

_PLOT = Box(70, 40, 870, 400)
_MARGIN = 0.03  # keeps the outermost points off the frame
_LINE_HEIGHT = 17
_KNEE = 1e-4  # the scale is logarithmic above this share, and has room for zero below it
_TICKS = (0, 0.0001, 0.001, 0.01, 0.1, 1)

Point = tuple[float, float]


def tradeoff_svg(results: Results) -> str:
    """Rows whose queueing is not known have no point."""
    rows = [(each, each.late) for each in results.policies.values() if each.late is not None]
    priced = any(each.dollars for each, _ in rows)
    costs = [each.dollars if priced else each.replica_hours for each, _ in rows]
    top, grid = svg.value_axis(_PLOT, 1.05 * max(costs, default=0), "${}" if priced else "{}")
    points = [(_x(late), _PLOT.y(cost / top)) for (_, late), cost in zip(rows, costs, strict=True)]
    names = [svg.shortened(each.name) for each, _ in rows]
    parts = [*_objective(results), *grid, *_axes("Cost" if priced else "Replica-hours", results.missed)]
    for (each, late), (x, y), name, box in zip(rows, points, names, place_labels(points, names), strict=True):
        colour, ours = COLOURS[each.kind], each.kind == "ours"
        tip = f"{each.name}: ${each.dollars:,.2f}, {each.replica_hours:,.1f} replica-hours, {late:.2%} {results.missed}"
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{6 if ours else 4.5}" stroke="{colour}" stroke-width="1.5" '
            f'fill="{colour}" fill-opacity="{0.1 if each.kind == "variant" else 1}">'
            f"<title>{svg.literal(tip)}</title></circle>"
        )
        if box:
            if math.dist(near := _nearest(box, (x, y)), (x, y)) > 12:
                parts.append(svg.line(x, y, *near, colour, 'opacity="0.5"'))
            weight = 'font-weight="700"' if ours else ""
            anchor, at = ("end", box.right - 2) if box.right <= x else ("start", box.left + 2)
            parts.append(svg.text(at, box.bottom - 4, name, anchor, colour, weight))
    return svg.drawing(f"Simulated cost against requests {results.missed} on {results.trace}", 450, parts)


def place_labels(points: Sequence[Point], names: Sequence[str]) -> list[Box | None]:
    """The free place nearest to each point. With none left, a point keeps only its tooltip."""
    taken = [Box(x - 7, y - 7, x + 7, y + 7) for x, y in points]
    boxes = []
    for point, name in zip(points, names, strict=True):
        free = (box for box in _places(point, name) if not any(map(box.overlaps, taken)))
        boxes.append(box := next(free, None))
        taken += [box] if box else []
    return boxes


def _places(point: Point, name: str) -> list[Box]:
    (x, y), width = point, len(name) * svg.CHAR_WIDTH + 4
    boxes = (
        Box(left, top, left + width, top + _LINE_HEIGHT)
        for top in (y + _LINE_HEIGHT * (half - 1) / 2 for half in range(-40, 41))
        for away in (8, 24, 60, 140)
        for left in (x + away, x - away - width)
    )
    inside = (
        box
        for box in boxes
        if _PLOT.left <= box.left
        and box.right <= svg.WIDTH
        and _PLOT.top <= box.top <= _PLOT.bottom - _LINE_HEIGHT
    )
    return sorted(
        inside,
        key=lambda box: round(math.dist(point, (_nearest(box, point)[0], (box.top + box.bottom) / 2)), 3),
    )


def _nearest(box: Box, point: Point) -> Point:
    return min(max(point[0], box.left), box.right), min(max(point[1], box.top + 4), box.bottom - 4)


def _x(late: float) -> float:
    return _PLOT.x(_MARGIN + (1 - 2 * _MARGIN) * math.asinh(late / _KNEE) / math.asinh(1 / _KNEE))


def _objective(results: Results) -> Iterator[str]:
    if (allowance := results.allowance) is not None:
        x = _x(allowance)
        yield svg.shade(Box(_PLOT.left, _PLOT.top, x, _PLOT.bottom), svg.GREEN, 0.07, "Within the objective")
        yield svg.line(x, _PLOT.top - 4, x, _PLOT.bottom, svg.GREEN, 'stroke-dasharray="5 4"')
        yield svg.text(
            max(x, 280),
            _PLOT.top - 12,
            f"Objective: {100 * allowance:g}% {results.missed}",
            "middle",
            svg.GREEN,
        )


def _axes(cost: str, missed: str) -> Iterator[str]:
    yield svg.text(_PLOT.left, _PLOT.top - 12, cost)
    for share in _TICKS:
        yield svg.line(_x(share), _PLOT.bottom, _x(share), _PLOT.bottom + 5)
        yield svg.text(_x(share), _PLOT.bottom + 20, f"{100 * share:g}%", "middle")
    caption = f"Share of requests {missed}, log scale. Simulated; the peers are re-implementations."
    yield svg.text(_PLOT.x(0.5), _PLOT.bottom + 42, caption, "middle")
