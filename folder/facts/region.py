"""A graph or a subgraph, as rules see it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from folder.facts.likeness import are_alike
from folder.facts.node import PORT_OP, Node
from folder.facts.outcomes import Undecided
from folder.facts.value import Value
from folder.graph import links, walks
from folder.symbolic.dims import Dim

if TYPE_CHECKING:
    from folder.facts.scope import Scope

T = TypeVar("T")


class Region:
    """A graph or subgraph."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.raw = scope, scope.graph

    @property
    def inputs(self) -> list[Value]:
        return [self.scope.value(raw) for raw in self.raw.inputs]

    @property
    def outputs(self) -> list[Value]:
        """The values passed out, which may be inputs, constants or outer values."""
        return [self.scope.value(raw) for raw in walks.results(self.raw)]

    @property
    def ports(self) -> list[Value]:
        """The graph's own outputs, which hold what it declares of those values."""
        return [self.scope.value(raw) for raw in self.raw.outputs]

    @property
    def captured(self) -> list[Value]:
        """The outer values that it reads."""
        return list(map(self.scope.value, walks.captured(self.raw)))

    @property
    def trips(self) -> Dim | None:
        """How often it runs, if it is the body of a loop."""
        return self.scope.trips

    @property
    def is_nested(self) -> bool:
        return self.scope.parent is not None

    @property
    def is_impossible(self) -> bool:
        return self.scope.knowledge.contradictory

    @property
    def nodes(self) -> list[Node]:
        return self.nodes_of()

    def nodes_of(self, *ops: str) -> list[Node]:
        """Those of these standard ops, or all."""
        if ops and self.scope.analysis.op_types.isdisjoint(ops):
            return []
        listings = self.scope.analysis.listings
        if (nodes := listings.get(self.scope)) is None:
            nodes = listings[self.scope] = list(map(self.scope.node, links.nodes(self.raw)))
            self.scope.recognitions.clear()
        return [n for n in nodes if n.op in ops] if ops else [n for n in nodes if n.op != PORT_OP]

    def recognised(self, op: str, recognise: Callable[[Node], T]) -> dict[Node, T]:
        """What `recognise` makes of each node of an op, unless it declines. Kept until the next rewrite."""
        nodes, kept = self.nodes_of(op), self.scope.recognitions
        if (found := kept.get((op, recognise))) is None:
            found = {}
            for node in nodes:
                with contextlib.suppress(Undecided):
                    found[node] = recognise(node)
            kept[op, recognise] = found
        return dict(found)

    @property
    def size(self) -> int:
        """The number of nodes, at every depth."""
        return sum(not walks.is_port(raw) for raw in walks.walk(self.raw))

    @property
    def is_repeatable(self) -> bool:
        """Whether it holds no random or unknown op, at any depth, so that it may be copied or moved."""
        operators, scopes = self.scope.analysis.operators, self.scope.analysis.scopes
        return all(
            walks.is_port(raw)
            or operators.is_assertion(raw)
            or operators.is_control_flow(raw)
            or scopes.get(raw.graph, self.scope).node(raw).is_pure
            for raw in walks.walk(self.raw)
        )

    def needed(
        self,
        values: Iterable[Value],
        leaves: Iterable[Value] = (),
        carried: Mapping[Value, Value] | None = None,
    ) -> set[Value]:
        """What these values need, and the nodes that must stay. See `walks.ancestry`."""
        nodes = self.nodes if self.scope.analysis.may_assert or self.scope.analysis.kept_nodes else []
        staying = (value for node in nodes if node.must_stay for value in node.reads)
        loops = {before.raw: after.raw for before, after in (carried or {}).items()}
        found = walks.ancestry(self.raw, (v.raw for v in (*values, *staying)), {v.raw for v in leaves}, loops)
        return set(map(self.scope.value, found))

    def is_like(self, other: Region) -> bool:
        return are_alike(self.raw, other.raw)

    def owns(self, value: Value | Node) -> bool:
        """Whether it is an input of this graph, or is computed in it."""
        return value.raw.graph is self.raw
