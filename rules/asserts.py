"""Assertions."""

from __future__ import annotations

from folder.facts.ops.assertions import TOKEN
from folder.rewriting import Builder, Node, Replacement, op, rule


@rule(op.Assert())
def drop_proved_assert(build: Builder, node: Node) -> Replacement:
    """An assertion that facts prove goes, and a token that something reads becomes a constant."""
    if node.raw not in node.scope.analysis.proved:
        return None
    return [build.constant(TOKEN) for _ in node.outputs]
