"""The facts of carried values: widened until a loop's body, given them, gives them back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from folder.facts.fact import Fact
from folder.facts.joins import is_older, join, only_type
from folder.facts.node import Node
from folder.facts.scope import Scope
from folder.symbolic.dims import Dim

# A body is analysed until its facts settle, so nested loops multiply. Deeper ones get one pass, on types.
DEEPEST_WIDENING = 4
_MOST_PASSES = 6


class Pass(NamedTuple):
    """One analysis of a body. `following` holds the carried values' facts for the next iteration."""

    scope: Scope
    results: list[Fact]
    following: list[Fact]


class Widening:
    """Symbols born from here on may differ between iterations."""

    def __init__(self, node: Node) -> None:
        self._node, self._mark = node, node.scope.analysis.symbols.mark()
        self._varying: set[Dim] = set()

    def settle(
        self, initial: list[Fact], inputs: Sequence[ir.Value], run: Callable[[list[Fact]], Pass]
    ) -> tuple[list[Fact], Pass]:
        """The facts that hold before and after every iteration, and the pass that shows it."""
        carried = initial
        for attempt in range(_MOST_PASSES if self._node.scope.loop_depth < DEEPEST_WIDENING else 0):
            last = run(carried)
            wider = [self._join(*pair, last.scope) for pair in zip(carried, last.following, strict=True)]
            # A join drops what an outline does not show, so only the initial facts can hold such things.
            is_comparable = attempt or not any(map(_has_extras, initial))
            if is_comparable and list(map(self._outline, wider)) == list(map(self._outline, carried)):
                return wider, last
            carried = wider
        types = [self._type(*pair) for pair in zip(inputs, carried, strict=True)]
        return types, run(types)

    def exported(self, fact: Fact) -> Fact:
        """A fact of the body, for use outside: what is learnt of it there must not reach the body."""
        return self._join(fact, fact, self._node.scope) if fact.is_symbolic else fact

    def steady(self, dim: Dim) -> Dim | None:
        """The dim as it is known outside, if it is the same in every iteration."""
        return self._node.scope.knowledge.restate(dim) if is_older(dim, self._mark) else None

    def _join(self, before: Fact, after: Fact, body: Scope) -> Fact:
        def strictly(a: Dim, b: Dim) -> Dim | None:
            return self.steady(a) if a == b or body.knowledge.restate(a) == b else None

        def loosely(a: Dim, b: Dim) -> Dim:
            if (dim := strictly(a, b)) is None:
                self._varying.add(dim := self._node.fresh())
            return dim

        return join(before, after, strictly, loosely)

    def _outline(self, fact: Fact) -> object:
        """What a fact claims, with the symbols that stand for "anything" made alike."""
        sizes = [None if dim in self._varying else dim for dim in (*(fact.shape or ()), fact.count)]
        inner = [self._outline(each) for each in (*(fact.items or ()), *filter(None, [fact.item]))]
        return fact.kind, fact.shape is None, sizes, fact.elements, bool(fact.constant), inner

    def _type(self, declared: ir.Value, fact: Fact) -> Fact:
        declarations = self._node.scope.analysis.declarations
        return declarations.read(declared, with_shape=False) if declared.type else only_type(fact, self._node)


def _has_extras(fact: Fact) -> bool:
    return bool(fact.item or fact.filler is not None or fact.bounds or fact.ramp)
