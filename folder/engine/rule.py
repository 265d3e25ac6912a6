"""A rule: patterns, a sentence, and a function from what they bind to a replacement."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from folder.engine.patterns import Either, Pattern, alternatives
from folder.facts.node import Node
from folder.facts.outcomes import known
from folder.facts.value import Value
from folder.symbolic.dims import Poly

# One value for the first output; one for each output (None where nothing reads it); or any values, each
# with its replacement. None declines.
Replacement: TypeAlias = Value | Sequence[Value | None] | Mapping[Value, Value | None] | None
Converter: TypeAlias = Callable[[Any], Any]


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
    nodes_to_save: int | None = None  # of nodes; None asks instead that every matched node goes
    lowers: bool = False
    serves_size: bool = False  # it trades a little work for a smaller file

    @functools.cached_property
    def parameters(self) -> dict[str, Converter]:
        hints = typing.get_type_hints(self.function)
        code = self.function.__code__
        return {name: _converter(hints.get(name)) for name in code.co_varnames[: code.co_argcount]}

    @functools.cached_property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("folder.rules.")

    @property
    def is_weighed(self) -> bool:
        return self.is_built_in and not (self.lowers or self.serves_size)

    @property
    def summary(self) -> str:
        """The first paragraph of `doc`, as one line."""
        return " ".join(self.doc.partition("\n\n")[0].split())


Definition: TypeAlias = Callable[[Callable[..., Replacement]], Rule]


def rule(*patterns: Pattern | Either, inexact: bool = False, shared: bool = False) -> Definition:
    """Makes a function a rule, which is tried wherever one of the patterns matches.

    `inexact`: it may change rounding or the sign of a zero. `--exact` turns it off, and it is refused on a
    brittle value.
    `shared`: it may fire though an inner node has other readers and stays, provided that the graph gains
    no node. Say so only of cheap ops: other rules are refused there, as they would do work twice.
    """
    if not patterns:
        raise TypeError("a rule needs a pattern")
    roots = tuple(each for pattern in patterns for each in alternatives(pattern))
    return _definition(roots, inexact, 0 if shared else None)


def lowering(*patterns: Pattern, inexact: bool = False) -> Definition:
    """Makes a function a rule that spells out a node. It is tried only where the target rejects that node."""
    return _definition(patterns, inexact, None, lowers=True)


def sweep(*, inexact: bool = False, saves: int | None = 1, serves_size: bool = False) -> Definition:
    """Makes a function a rule on a whole graph. Its result is taken only if it `saves` so many nodes.

    With None it is taken whatever the count: the rule itself answers for moving downhill.
    """
    return _definition((), inexact, saves, serves_size=serves_size)


def _definition(
    patterns: tuple[Pattern, ...], inexact: bool, nodes_to_save: int | None, **traits: bool
) -> Definition:
    def define(function: Callable[..., Replacement]) -> Rule:
        family = function.__module__.rpartition(".")[2]
        doc = inspect.cleandoc(function.__doc__ or "")
        return Rule(function, patterns, function.__name__, family, doc, inexact, nodes_to_save, **traits)

    return define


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
    convert = _CONVERTERS.get(np.ndarray if is_array else wanted)
    if convert is None:
        return (lambda bound: bound) if allows_none else known
    if allows_none:
        return lambda bound: None if bound is None else convert(bound)
    return lambda bound: convert(known(bound))
