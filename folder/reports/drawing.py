"""Draws a sketch as SVG, in rows, with data flowing down."""

from xml.etree.ElementTree import Element

from folder.reports.markup import tag
from folder.reports.sketches import Box

_LONGEST_LABEL = 30
_LETTER, _PADDING, _GAP = 7.3, 16, 10  # widths, in pixels
_HEIGHT, _ROW = 24, 46


def _label(box: Box) -> str:
    return box.label if len(box.label) <= _LONGEST_LABEL else box.label[: _LONGEST_LABEL - 1] + "…"


def _width(box: Box) -> int:
    return round(len(_label(box)) * _LETTER) + _PADDING


def _rows(ends: list[Box]) -> list[list[Box]]:
    """From the bottom up. Each box stands just above the highest one that reads it."""
    levels: dict[Box, int] = {}

    def lift(box: Box, level: int) -> None:
        if levels.get(box, -1) < level:
            levels[box] = level
            for source in box.inputs:
                lift(source, level + 1)

    for end in ends:
        lift(end, 0)
    return [[box for box in levels if levels[box] == level] for level in range(max(levels.values()) + 1)]


def _centres(rows: list[list[Box]]) -> dict[Box, tuple[float, float]]:
    """Each row is centred over the boxes that read it."""
    centres: dict[Box, tuple[float, float]] = {}
    for level, row in enumerate(rows):
        readers = [centres[box][0] for box in rows[level - 1] if box.inputs] if level else [0]
        left = (min(readers) + max(readers) - sum(_width(box) + _GAP for box in row)) / 2
        for box in row:
            centres[box] = (round(left + (_width(box) + _GAP) / 2), -level * _ROW)
            left += _width(box) + _GAP
    return centres


def _edge(start: tuple[float, float], end: tuple[float, float]) -> Element:
    """One that skips a row bows out, so as not to hide behind that row's boxes."""
    (x0, y0), (x1, y1) = (start[0], start[1] + _HEIGHT / 2), (end[0], end[1] - _HEIGHT / 2)
    bow, middle = 70 * (y1 - y0 > _ROW), (y0 + y1) / 2
    return tag("path", d=f"M{x0} {y0}C{x0 + bow} {middle} {x1 + bow} {middle} {x1} {y1}")


def drawn(ends: list[Box], name: str) -> Element:
    if not ends:
        return tag("p", "nothing", class_="muted")
    centres = _centres(_rows(ends))
    edges = [_edge(centres[source], centre) for box, centre in centres.items() for source in box.inputs]
    boxes = [
        tag(
            "g",
            tag("title", box.label),
            tag("rect", x=x - _width(box) / 2, y=y - _HEIGHT / 2, width=_width(box), height=_HEIGHT, rx=5),
            tag("text", _label(box), x=x, y=y + 4),
            class_=box.kind,
        )
        for box, (x, y) in centres.items()
    ]
    left = min(x - _width(box) / 2 for box, (x, _) in centres.items()) - _GAP
    width = max(x + max(_width(box) / 2, 55) for box, (x, _) in centres.items()) + _GAP - left
    top = min(y for _, y in centres.values()) - _HEIGHT / 2 - 1
    height = _HEIGHT / 2 + 1 - top
    view = f"{left} {top} {width} {height}"
    return tag("svg", *edges, *boxes, viewBox=view, width=width, role="img", aria_label=name)
