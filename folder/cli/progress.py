"""A progress bar, shown once the work has proved to be long."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NoReturn

from folder.engine.journal import Watcher
from folder.facts.analysis import Analysis

if TYPE_CHECKING:
    from tqdm import tqdm

PATIENCE = 1.0  # seconds
_COLUMNS, _ROWS = 72, 24  # a terminal in a container may state a size of 0, where tqdm would show nothing


class Progress(Watcher):
    """Counts the nodes of each round. Other stages have no measure, and show only their name."""

    def __init__(self) -> None:
        self._due = time.monotonic() + PATIENCE
        self._bar: tqdm[NoReturn] | None = None
        self._rounds = self._visits = 0

    def stage(self, name: str) -> None:
        if (bar := self._shown()) is not None:
            bar.bar_format = f"{name} ..."
            bar.refresh()

    def analysed(self, analysis: Analysis) -> None:
        self._rounds, self._visits = self._rounds + 1, 0

    def visit(self, waiting: int) -> None:
        self._visits += 1
        if (bar := self._shown()) is not None:
            bar.bar_format = f"round {self._rounds} {{bar:30}} {{n_fmt}} of {{total_fmt}} nodes"
            bar.total = self._visits + waiting
            bar.update(self._visits - bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _shown(self) -> tqdm[NoReturn] | None:
        if self._bar is None and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(leave=False, miniters=1, bar_format=" ", ncols=_COLUMNS, nrows=_ROWS)
        return self._bar
