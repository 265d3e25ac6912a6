"""Colour, which only a terminal gets."""

import itertools
import os
from collections.abc import Sequence
from typing import TextIO

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str, stream: TextIO | None) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if is_terminal(stream) and not os.environ.get("NO_COLOR") else text


def aligned(rows: Sequence[Sequence[str]], *, to_the_right: bool = False) -> list[str]:
    """A line for each row, with its cells in columns. A lone cell may run on past its column."""
    columns = itertools.zip_longest(*(row for row in rows if len(row) > 1), fillvalue="")
    first, *widths = (max(map(len, column)) for column in columns)
    justify = str.rjust if to_the_right else str.ljust
    return ["   ".join([label.ljust(first), *map(justify, cells, widths)]).rstrip() for label, *cells in rows]
