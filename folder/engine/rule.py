"""A rule: patterns, a sentence, and a function from what they bind to a replacement."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from folder.engine.patterns import Match, Pattern
from folder.facts.outcomes import known
from folder.facts.views import Node, Value
from folder.symbolic.dims import Poly

# One value for the first output; one for each output (None where nothing reads it); or any values, each
# with its replacement. None declines.
Replacement: TypeAlias = Value | Sequence[Value | None] | Mapping[Value, Value | None] | None
Converter: TypeAlias = Callable[[Any], Any]

_NOTHING = Match({}, ())


@dataclass(frozen=True)
class Rule:
    """The function's parameters are filled by name.

    `build`, `node`, `result` and `seen` come from the driver, the rest from the pattern, converted to the
    annotated type. A rule without patterns is a sweep: it gets a whole `region` once all others are quiet.
    """

    function: Callable[..., Replacement]
    patterns: tuple[Pattern, ...]
    name: str
    family: str
    doc: str
    inexact: bool = False
    shared: bool = False

    @functools.cached_property
    def parameters(self) -> dict[str, Converter]:
        hints = typing.get_type_hints(self.function)
        code = self.function.__code__
        return {name: _converter(hints.get(name)) for name in code.co_varnames[: code.co_argcount]}

    @property
    def summary(self) -> str:
        """The first paragraph of `doc`, as one line."""
        return " ".join(self.doc.partition("\n\n")[0].split())

    def matches(self, pattern: Pattern, node: Node) -> Iterator[Match]:
        is_bare = not (pattern.inputs or pattern.named or pattern.name)
        return iter((_NOTHING,)) if is_bare else pattern.matches(node, _NOTHING)


def rule(
    *patterns: Pattern, inexact: bool = False, shared: bool = False
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Makes a function a rule, which is tried wherever one of the patterns matches.

    `inexact`: it may change rounding or the sign of a zero, so `--exact` turns it off. It is refused
    on an op that reads a DequantizeLinear, which runtimes must still recognize.
    `shared`: it may fire though an inner node has other readers and stays, provided that the graph gains
    no node. Say so only of cheap ops: other rules are refused there, as they would do work twice.
    """

    def define(function: Callable[..., Replacement]) -> Rule:
        family = function.__module__.rpartition(".")[2]
        doc = inspect.cleandoc(function.__doc__ or "")
        return Rule(function, patterns, function.__name__, family, doc, inexact, shared)

    return define


def sweep(function: Callable[..., Replacement]) -> Rule:
    """Makes a function a rule on a whole graph. Its result is taken only if it saves a node."""
    return rule()(function)


def _producer(bound: Any) -> Node:
    return bound if isinstance(bound, Node) else known(bound.producer)


def _from_value(read: Callable[[Value], Any], otherwise: Converter) -> Converter:
    return lambda bound: read(bound) if isinstance(bound, Value) else otherwise(bound)


_CONVERTERS: dict[object, Converter] = {
    Node: _producer,
    int: _from_value(lambda value: int(value.scalar), int),
    float: _from_value(lambda value: float(value.scalar), float),
    tuple[int, ...]: _from_value(lambda value: value.ints, tuple),
    tuple[int | Poly, ...]: _from_value(lambda value: value.elements, tuple),
    np.ndarray: _from_value(lambda value: value.array, np.asarray),
}


def _converter(annotation: Any) -> Converter:
    """An absent operand makes the rule decline, unless the annotation allows None."""
    options = (
        typing.get_args(annotation)
        if typing.get_origin(annotation) in (typing.Union, types.UnionType)
        else ()
    )
    allows_none = type(None) in options
    wanted = next(option for option in options if option is not type(None)) if allows_none else annotation
    is_array = getattr(wanted, "__name__", None) in ("NDArray", "ndarray")
    convert = _CONVERTERS.get(np.ndarray if is_array else wanted, lambda bound: bound)
    if allows_none:
        return lambda bound: None if bound is None else convert(bound)
    return lambda bound: convert(known(bound))
