"""A value of the graph with its fact, as inference and rules see it.

A property that has no answer raises `Undecided`, so unknown means no without a word of code.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import onnx_ir as ir

from folder.facts.constant import Array
from folder.facts.fact import Fact, as_ints, whole_elements
from folder.facts.outcomes import known, require
from folder.graph import walks
from folder.ops.types import byte_size
from folder.symbolic.dims import Dim, Dims, Symbol, as_atom, product

if TYPE_CHECKING:
    from folder.facts.node import Node
    from folder.facts.region import Region
    from folder.facts.scope import Scope

Ints: TypeAlias = tuple[int, ...]
T = TypeVar("T")

_LARGEST_UNSTORED = 16_000_000  # bytes of a constant that is computed only for a rule to look at


class Value:
    """One exists for each value and scope, so `is` tells whether two operands are the same."""

    __slots__ = ("_fact", "_version", "raw", "scope")

    def __init__(self, raw: ir.Value, scope: Scope, fact: Fact) -> None:
        self.raw, self.scope, self._fact, self._version = raw, scope, fact, 0

    def __repr__(self) -> str:
        return f"Value({self.raw.name!r})"

    @property
    def fact(self) -> Fact:
        if self._fact.is_symbolic and self._version != (version := self.scope.knowledge.source.lessons):
            self._fact, self._version = self._fact.map_dims(self.scope.knowledge.refine_all), version
        return self._fact

    def learn(self, fact: Fact) -> None:
        self._fact, self._version = fact, 0

    def identify_with(self, old: Value) -> None:
        """This value equals `old`, so a size that only a run decides is the same in both."""
        mine, theirs = self._fact.shape or (), old._fact.shape or ()
        if mine != theirs and len(mine) == len(theirs) and not self.scope.analysis.may_assert:
            for pair in zip(mine, theirs, strict=True):
                if all(isinstance(atom := as_atom(size), Symbol) and atom.name is None for size in pair):
                    old.scope.knowledge.equate(*pair)

    def inherit(self, old: Value) -> None:
        """This new value equals `old`, so it takes over the symbols that later facts already use."""
        mine, theirs = self.fact, old.fact
        if theirs.shape is not None and mine.is_symbolic and (theirs.static_shape or not mine.static_shape):
            self.learn(theirs)

    @property
    def dtype(self) -> ir.DataType:
        return known(self._fact.dtype)

    @property
    def shape(self) -> Dims:
        return known(self.fact.shape)

    @property
    def rank(self) -> int:
        return len(known(self._fact.shape))

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_constant(self) -> bool:
        is_stale = self._fact.is_symbolic and self._version != self.scope.knowledge.source.lessons
        return (self.fact if is_stale else self._fact).constant is not None

    @property
    def array(self) -> Array:
        """A constant's contents. Never write to it: it may be the user's own weight."""
        fact = self.fact
        constant, size = known(fact.constant), byte_size(self.dtype, known(fact.static_shape))
        require(
            constant.tensor is not None
            or size <= max(_LARGEST_UNSTORED, self.scope.analysis.options.max_growth)
        )
        return known(constant.array())

    def scanned(self, scan: Callable[..., T], *settings: Hashable) -> T:
        """`scan(self.array, *settings)`, computed once however many layers share the constant."""
        scans: dict[Hashable, T] = known(self.fact.constant).scans
        if (key := (scan, settings)) not in scans:
            scans[key] = scan(self.array, *settings)
        return scans[key]

    @property
    def fill(self) -> Array | None:
        """The number that every element equals, or None."""
        return self.fact.fill

    @property
    def scalar(self) -> Any:
        """The Python number in a constant of one element."""
        require(self.size == 1)
        return known(self.fill).item()

    @property
    def elements(self) -> Dims:
        return known(whole_elements(self.fact))

    @property
    def ints(self) -> Ints:
        elements = self.fact.elements
        return tuple(self.array.ravel().tolist()) if elements is None else known(as_ints(elements))

    def axis(self, axis: int) -> int:
        """An axis of this tensor, counted from the front."""
        rank = self.rank
        require(-rank <= axis < rank)
        return axis % rank

    @property
    def producer(self) -> Node | None:
        """None also where the node must stay as it is, so that no rule can look through it."""
        if (raw := self.raw.producer()) is None:
            return None
        analysis, node = self.scope.analysis, self.scope.node(raw)
        is_fixed = raw in analysis.kept_nodes or (analysis.operators.has_quantized and node.is_quantized)
        return None if is_fixed else node

    @property
    def maker(self) -> Node | None:
        """The producer, even if it must stay as it is."""
        return None if (raw := self.raw.producer()) is None else self.scope.node(raw)

    @property
    def index(self) -> int | None:
        """Which of its producer's outputs this is."""
        return self.raw.index()

    @property
    def identity(self) -> Hashable:
        """What is the same whichever scope sees the value."""
        return self.raw

    @property
    def region(self) -> Region:
        """The graph from which the value is seen."""
        return self.scope.region

    @property
    def is_given(self) -> bool:
        """False for an optional output that its node leaves out."""
        return bool(self.raw.name)

    @property
    def is_stored(self) -> bool:
        return self.raw.const_value is not None

    @property
    def is_dequantized(self) -> bool:
        return (source := self.raw.producer()) is not None and source.op_type == "DequantizeLinear"

    @property
    def declared_shape(self) -> ir.Shape | None:
        """What the model states, which facts do not trust."""
        return self.raw.shape

    @property
    def read_count(self) -> int:
        """How many operands and graph outputs are this value."""
        return len(walks.uses(self.raw))

    def readers(self) -> Iterator[Node]:
        """Each reader once for every operand, in no set order. A graph output reads as `folder::Output`."""
        scopes = self.scope.analysis.scopes
        for raw, _ in walks.uses(self.raw):
            yield scopes.get(raw.graph, self.scope).node(raw)
