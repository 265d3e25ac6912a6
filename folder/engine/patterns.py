"""Patterns: small trees of ops that read as ONNX and bind names for a rule.

    op.Transpose(op.Transpose("x", perm="inner"), perm="outer")

An operand is a name, a nested pattern, `const(name)`, a number (a scalar constant exactly equal to it), None
for anything, or alternatives joined by `|`. A name that appears twice means the same value. Commutative ops
match in either order.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from folder.facts.infer.contrib import IN_DEFAULT_DOMAIN
from folder.facts.node import Node
from folder.facts.outcomes import Undecided
from folder.facts.value import Value
from folder.ops.traits import COMMUTATIVE_OPS
from folder.ops.types import FLOATS


@dataclass(frozen=True)
class const:  # reads as a word in a pattern
    """Binds a name to an input that is a constant."""

    name: str


Operand: TypeAlias = "Pattern | Either | const | str | float | None"


@dataclass(slots=True)
class Match:
    bindings: Mapping[str, Any]
    inner: tuple[Node, ...]  # the matched nodes below the root

    def binding(self, name: str, value: Value | None) -> Match | None:
        if name in self.bindings:
            return self if self.bindings[name] is value else None
        return Match({**self.bindings, name: value}, self.inner)


NOTHING = Match({}, ())


# What the index of patterns knows of an operand: the op that makes it, and whether it is a constant.
Source: TypeAlias = tuple[str | None, bool]


def source_of(value: Value | None) -> Source:
    if value is None:
        return None, False
    producer = value.raw.producer()
    return None if producer is None else producer.op_type, value.is_constant


class _Choice:
    def __or__(self: Any, other: Operand) -> Either:
        return Either((self, other))

    def __ror__(self: Any, other: Operand) -> Either:
        return Either((other, self))


@dataclass(frozen=True)
class Either(_Choice):
    options: tuple[Operand, ...]
    name: str | None = None

    def bind(self, name: str) -> Either:
        return Either(self.options, name)


@dataclass(frozen=True)
class Pattern(_Choice):
    ops: frozenset[str]  # empty for any op
    inputs: tuple[Operand, ...] = ()
    named: tuple[tuple[str, Any], ...] = ()  # operands by their schema names
    name: str | None = None
    takes_any_output: bool = False
    sources: frozenset[str] = frozenset()
    test: Callable[[Node], object] | None = None

    @functools.cached_property
    def op_types(self) -> set[str]:
        return {op.rpartition("::")[2] for op in self.ops}

    def __call__(self, *inputs: Operand, **named: Any) -> Pattern:
        return dataclasses.replace(self, inputs=inputs, named=tuple(named.items()))

    def bind(self, name: str) -> Pattern:
        """Gives the matched value a name. A parameter of type `Node` gets the node that makes it."""
        return dataclasses.replace(self, name=name)

    def optional(self) -> Either:
        """This node, or just its first operand."""
        return self | self.inputs[0]

    def any_output(self) -> Pattern:
        """Matches each of the node's outputs, and not only the first."""
        return dataclasses.replace(self, takes_any_output=True)

    def after(self, *op_types: str) -> Pattern:
        """A root that is worth a try only where one of these ops makes an operand, in any position."""
        return dataclasses.replace(self, sources=frozenset(op_types))

    def when(self, test: Callable[[Node], object]) -> Pattern:
        """Matches only a node that passes a quick test, which must never be `Undecided`."""
        return dataclasses.replace(self, test=test)

    def may_match(self, op: str, sources: Sequence[Source]) -> bool:
        """Whether a root of one of `ops`, with such operands, is worth a try."""
        if self.sources and self.sources.isdisjoint(op_type for op_type, _ in sources):
            return False
        padded = [*sources, *[source_of(None)] * len(self.inputs)]
        return any(all(map(_admits, self.inputs, order)) for order in self._orders(op, len(sources), padded))

    def _orders(self, op: str, count: int, operands: list[Any]) -> Sequence[list[Any]]:
        if op not in COMMUTATIVE_OPS or len(self.inputs) != 2:
            return (operands,)
        return (operands, operands[1::-1]) if count == 2 else ()

    def matches(self, node: Node, value: Value | None = None, so_far: Match = NOTHING) -> list[Match]:
        """Each way in which `node` fits, which is one of `ops`, has passed the `test`, and makes `value`."""
        match = so_far.binding(self.name, value or node.result) if self.name else so_far
        if match is None:
            return []
        for operand, wanted in self.named:
            if isinstance(wanted, str):
                match = Match({**match.bindings, wanted: node.get(operand)}, match.inner)
            elif not _equals(node, operand, wanted):
                return []
        if not self.inputs:
            return [match]
        found, operands = [], node.ins
        if len(operands) < len(self.inputs):
            operands = operands + [None] * len(self.inputs)
        for values in self._orders(node.op, len(node.ins), operands):
            bindings = dict(match.bindings)
            for index, name, must_be_constant in self._names:
                given = values[index]
                is_fit = not must_be_constant or (given and given.is_constant)
                if not is_fit or bindings.setdefault(name, given) is not given:
                    break
            else:
                ways = [Match(bindings, match.inner)]
                for index, wanted in self._others:
                    ways = [each for way in ways for each in _matches(wanted, values[index], node, way)]
                found += ways
        return found

    @functools.cached_property
    def _names(self) -> list[tuple[int, str, bool]]:
        """The operands that only bind a name, each with whether it must be a constant."""
        plain = ((index, each) for index, each in enumerate(self.inputs) if isinstance(each, str | const))
        return [(index, getattr(each, "name", str(each)), isinstance(each, const)) for index, each in plain]

    @functools.cached_property
    def _others(self) -> list[tuple[int, Operand]]:
        return [pair for pair in enumerate(self.inputs) if not isinstance(pair[1], str | const | None)]


def alternatives(root: Operand) -> list[Pattern]:
    if isinstance(root, Either):
        return [each for option in root.options for each in alternatives(option)]
    if not isinstance(root, Pattern):
        raise TypeError(f"a rule starts at an op, not at {root!r}")
    return [root]


def _admits(wanted: Operand, source: Source) -> bool:
    if isinstance(wanted, Either):
        return any(_admits(option, source) for option in wanted.options)
    if isinstance(wanted, Pattern):
        return source[0] in wanted.op_types if wanted.ops else bool(source[0])
    return wanted is None or isinstance(wanted, str) or source[1]


def _matches(wanted: Operand, value: Value | None, reader: Node, so_far: Match) -> Iterable[Match]:
    match: Match | None = None
    if isinstance(wanted, str):
        match = so_far.binding(wanted, value)
    elif wanted is None:
        match = so_far
    elif isinstance(wanted, Either):
        if (named := so_far.binding(wanted.name, value) if wanted.name else so_far) is not None:
            return [found for option in wanted.options for found in _matches(option, value, reader, named)]
    elif value is None:
        pass
    elif isinstance(wanted, Pattern):
        if (producer := _producer(value, wanted)) is not None:
            return wanted.matches(producer, value, Match(so_far.bindings, (*so_far.inner, producer)))
    elif isinstance(wanted, const):
        match = so_far.binding(wanted.name, value) if value.is_constant else None
    elif _is_number(value, wanted, reader):
        match = so_far
    return () if match is None else (match,)


def _producer(value: Value, wanted: Pattern) -> Node | None:
    producer = value.producer
    if producer is None or (wanted.ops and producer.op not in wanted.ops):
        return None
    if not (wanted.takes_any_output or producer.outs[0] is value) or not is_matchable(producer):
        return None
    return producer if wanted.test is None or wanted.test(producer) else None


def is_matchable(node: Node) -> bool:
    """A faulty node stays as it is, and so does a standard op of a version that folder does not know."""
    is_known = node.signature is not None or "::" in node.op or node.op in IN_DEFAULT_DOMAIN
    return is_known and node.raw not in node.scope.analysis.faults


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
