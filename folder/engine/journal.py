"""The record of a run: each rewrite and each warning."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import NamedTuple

from folder.engine.proposal import Proposal
from folder.engine.rule import Rule
from folder.facts.views import Node

logger = logging.getLogger("folder")


class Rewrite(NamedTuple):
    rule: str
    node: str
    inexact: bool  # it may have changed rounding, as any fold may


class Journal:
    """`limit` stops all rewriting after so many rewrites, which is how a fault is bisected."""

    def __init__(self, limit: int | None = None) -> None:
        self.rewrites: list[Rewrite] = []
        self.warnings: dict[str, None] = {}
        self.visits = 0
        self.is_full = limit == 0
        self._limit = limit

    def visit(self, waiting: int) -> None:
        self.visits += 1

    def record(self, rule: Rule, node: Node | None, inner: Sequence[Node], proposal: Proposal) -> None:
        """Called just before the rewrite is applied."""
        is_fold = any(new.is_constant for new in proposal.values.values())
        self.rewrites.append(rewrite := Rewrite(rule.name, str(node or "the graph"), rule.inexact or is_fold))
        self.is_full = len(self.rewrites) == self._limit
        logger.debug("%s: %s", rewrite.rule, rewrite.node)

    def warn(self, message: str) -> None:
        self.warnings[message] = None
