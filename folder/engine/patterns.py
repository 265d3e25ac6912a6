"""Patterns: small trees of ops that read as ONNX and bind names for a rule.

    op.Transpose(op.Transpose("x", perm="inner"), perm="outer")

An operand is a name, a nested pattern, `const(name)`, a number (a scalar constant exactly equal to it), or
None for anything. A name that appears twice means the same value. Commutative ops match in either order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from folder.facts.outcomes import Undecided
from folder.facts.types import FLOATS
from folder.facts.views import Node, Value

COMMUTATIVE_OPS = frozenset(
    {"Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Max", "Min", "Mul", "Or", "Sum", "Xor"}
)


@dataclass(frozen=True)
class const:  # reads as a word in a pattern
    """Binds a name to an input that is a constant."""

    name: str


Operand: TypeAlias = "Pattern | const | str | float | None"
Bindings: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Match:
    bindings: Bindings
    inner: tuple[Node, ...]  # the matched nodes below the root


@dataclass(frozen=True)
class Pattern:
    ops: frozenset[str]  # empty for any op
    inputs: tuple[Operand, ...] = ()
    named: tuple[tuple[str, Any], ...] = ()  # operands by their schema names
    name: str | None = None

    def __call__(self, *inputs: Operand, **named: Any) -> Pattern:
        return Pattern(self.ops, inputs, tuple(named.items()))

    def bind(self, name: str) -> Pattern:
        """Gives the matched node's result a name. A parameter of type `Node` gets the node itself."""
        return dataclasses.replace(self, name=name)

    def matches(self, node: Node, so_far: Match) -> Iterator[Match]:
        """Each way in which `node`, whose op is one of `ops`, fits."""
        bindings = so_far.bindings
        if self.named or self.name:
            bindings = dict(bindings)
            if self.name and bindings.setdefault(self.name, node.result) is not node.result:
                return
            for operand, wanted in self.named:
                if isinstance(wanted, str):
                    bindings[wanted] = node.get(operand)
                elif not _equals(node, operand, wanted):
                    return
        inputs = node.inputs
        orders = [inputs]
        if node.op in COMMUTATIVE_OPS and len(self.inputs) == 2:
            if len(inputs) != 2:
                return
            orders.append(inputs[::-1])
        for values in orders:
            yield from self._match_inputs(node, values, 0, Match(bindings, so_far.inner))

    def _match_inputs(
        self, node: Node, values: list[Value | None], start: int, match: Match
    ) -> Iterator[Match]:
        bindings = dict(match.bindings)
        for index in range(start, len(self.inputs)):
            wanted, value = self.inputs[index], values[index] if index < len(values) else None
            if isinstance(wanted, str):
                if bindings.setdefault(wanted, value) is not value:
                    return
            elif isinstance(wanted, Pattern):
                if value is not None and (producer := _producer(value, wanted.ops)) is not None:
                    for deeper in wanted.matches(producer, Match(bindings, (*match.inner, producer))):
                        yield from self._match_inputs(node, values, index + 1, deeper)
                return
            elif isinstance(wanted, const):
                if (
                    value is None
                    or not value.is_constant
                    or bindings.setdefault(wanted.name, value) is not value
                ):
                    return
            elif wanted is not None and not (value is not None and _is_number(value, wanted, node)):
                return
        yield Match(bindings, match.inner)


def _producer(value: Value, ops: frozenset[str]) -> Node | None:
    producer = value.producer
    if producer is None or (ops and producer.op not in ops) or producer.raw.outputs[0] is not value.raw:
        return None
    return producer if is_matchable(producer) else None


def is_matchable(node: Node) -> bool:
    """A faulty node stays as it is, and so does a standard op of a version that folder does not know."""
    return node.raw not in node.scope.analysis.faults and (
        bool(node.raw.domain) or node.signature is not None
    )


def _equals(node: Node, operand: str, wanted: Any) -> bool:
    try:
        if wanted is None:
            return not node.has(operand)
        return bool(
            node.ints(operand) == tuple(wanted)
            if isinstance(wanted, list | tuple)
            else node.number(operand) == wanted
        )
    except Undecided:
        return False


def _is_number(value: Value, number: float, reader: Node) -> bool:
    """Whether `value` is `number`, as its type rounds it, in a shape that broadcasting ignores."""
    shape = value.fact.shape
    if (
        shape is None
        or not value.is_constant
        or any(size != 1 for size in shape)
        or (fill := value.fill) is None
    ):
        return False
    others = (other.fact.shape for other in reader.operands if other is not value)
    if shape and not any(len(other or ()) >= len(shape) for other in others):
        return False
    return bool(
        fill == np.array(number).astype(fill.dtype) if value.dtype in FLOATS else fill.item() == number
    )


class _Ops:
    """`op.Add` is the pattern of an Add; `op("Min", "Max")` that of either; `op()` that of any op."""

    def __getattr__(self, op_type: str) -> Pattern:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return Pattern(frozenset({op_type}))

    def __call__(self, *op_types: str) -> Pattern:
        """An op of another domain is spelled `domain::Name`."""
        return Pattern(frozenset(op_types))


op = _Ops()
