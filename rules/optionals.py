"""Optionals."""

from __future__ import annotations

from folder.facts.fact import Kind
from folder.rewriting import Value, op, rule


@rule(op.OptionalGetElement(op.Optional("x")))
def unwrap_optional(x: Value) -> Value:
    """What was just wrapped comes out unchanged."""
    return x


@rule(op.OptionalGetElement("x"))
def unwrap_plain_value(x: Value) -> Value | None:
    """A tensor or a sequence is its own element."""
    return x if x.fact.kind in (Kind.TENSOR, Kind.SEQUENCE) else None
