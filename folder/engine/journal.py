"""The record of a run: each rewrite and each warning."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from folder.engine.proposal import Proposal
from folder.engine.rule import Rule
from folder.facts.analysis import Analysis
from folder.facts.node import Node

logger = logging.getLogger("folder")


class Rewrite(NamedTuple):
    rule: str
    node: str
    is_inexact: bool
    is_fold: bool

    @property
    def may_round(self) -> bool:
        return self.is_inexact or self.is_fold


class Watcher:
    """Looks on as a run goes, and changes nothing. A subclass overrides the moments that it cares for."""

    def stage(self, name: str) -> None:
        """Work begins that is no rewriting, such as saving."""

    def analysed(self, analysis: Analysis) -> None:
        """A round begins."""

    def visit(self, waiting: int) -> None:
        """A node is taken from the worklist."""

    def rewrite(self, rule: Rule, node: Node | None, inner: Sequence[Node], proposal: Proposal) -> None:
        """A rewrite is about to be applied."""

    def finished(self, analysis: Analysis) -> None:
        """No rule fires any more in the model's own graph."""


class Journal:
    """`limit` stops all rewriting after so many rewrites, which is how a fault is bisected."""

    def __init__(
        self, limit: int | None = None, watchers: Sequence[Watcher] = (), *, silent: bool = False
    ) -> None:
        self.rewrites: list[Rewrite] = []
        self.conversions: list[Rewrite] = []  # to another opset
        self.warnings: dict[str, None] = {}
        self.notes: list[str] = []
        self.watchers = watchers
        self.is_full = limit == 0
        self._limit = limit
        self._logs = not silent and logger.isEnabledFor(logging.DEBUG)

    def analysed(self, analysis: Analysis) -> None:
        for watcher in self.watchers:
            watcher.analysed(analysis)

    def record(self, rule: Rule, node: Node | None, inner: Sequence[Node], proposal: Proposal) -> None:
        """Called just before the rewrite is applied."""
        is_fold = any(new.is_constant for new in proposal.values.values())
        self.rewrites.append(
            rewrite := Rewrite(rule.name, str(node or "the graph"), proposal.is_inexact, is_fold)
        )
        self.is_full = len(self.rewrites) == self._limit
        if self._logs:
            logger.debug("%s: %s", rewrite.rule, rewrite.node)
        for watcher in self.watchers:
            watcher.rewrite(rule, node, inner, proposal)

    def finished(self, analysis: Analysis) -> None:
        for watcher in self.watchers:
            watcher.finished(analysis)

    def adopt(self, other: "Journal") -> None:
        """Takes over the record of a conversion, whose rewrites do not count towards the limit."""
        self.conversions += other.rewrites
        self.warnings |= other.warnings

    def note(self, message: str) -> None:
        self.notes.append(message)

    def warn(self, message: str) -> None:
        self.warnings[message] = None
