"""Which rows of each value anything reads. Facts flow forwards, and demand flows backwards.

A *pick* is a node that takes part of a tensor: a Slice, a Gather or a GatherND. If all readers of a value
ask for a part of the same axis, and its node is parallel along that axis, then it need compute only that
part, and asks the same of its operands. A Shape asks for no element.
"""

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from folder.analyses.axes import axes_of
from folder.facts.fact import as_ints
from folder.facts.infer.slicing import cuts
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known, require
from folder.facts.region import Region
from folder.facts.value import Ints, Value
from folder.ops.traits import LAYER_OPS, MEASURING_OPS, VIEW_OPS
from folder.symbolic.dims import low

PICKING_OPS = ("Gather", "GatherND", "Slice")
_TO_THE_END = 2**31 - 1
_MOST_LISTED = 4096  # rows; a longer run is taken as its Slice takes it


class Demand(NamedTuple):
    """The part of a value that is read: the constant `rows`, or else those that picks of one `key` take.

    Several `axes` are neighbours, which a pick counts through as one. All but the first get size 1.
    """

    axes: Ints
    rows: Ints | None
    key: tuple[Hashable, ...] = ()
    is_at_an_end: bool = False  # so an operand that broadcasts has those rows too

    def joined(self, other: "Demand") -> "Demand":
        require((self.axes, self.key) == (other.axes, other.key))
        if self.rows is None or other.rows is None or self.rows == other.rows:
            return self
        return _of_rows(self.axes, tuple(sorted({*self.rows, *other.rows})))


def _of_rows(axes: Ints, rows: Ints) -> Demand:
    return Demand(axes, rows, is_at_an_end=set(rows) <= {0, -1})


def demand_of(pick: Node) -> Demand:
    """What a pick asks of its first operand."""
    x = pick[0]
    if pick.op == "Slice":
        require(len(taken := cuts(pick)) == 1)
        ((axis, cut),) = taken.items()
        if (run := as_ints(cut)) and 0 < run[1] <= _MOST_LISTED and run[2] > 0:
            return _of_rows((axis,), tuple(range(run[0], run[0] + run[1] * run[2], run[2])))
        (start,), (end,) = pick.dims("starts"), pick.dims("ends")
        is_at_an_end = cut.step == 1 and ((start, end) == (0, 1) or (start == -1 and low(end) >= _TO_THE_END))
        return Demand((axis,), None, (pick.op, start, end, cut.step), is_at_an_end)
    indices = pick[1]
    if pick.op == "GatherND":  # which checks no index where rows are empty
        require(indices.rank == 2 and not pick.int("batch_dims", 0))
        (depth,) = known(as_ints(indices.shape[1:]))
        require(depth and all(low(size) > 0 for size in x.shape[depth:]))
        return Demand(tuple(range(depth)), None, (pick.op, indices.identity))
    axis = x.axis(pick.int("axis"))
    require(indices.rank <= 1)
    if not indices.is_constant:
        return Demand((axis,), None, (pick.op, indices.identity))
    size, rows = x.shape[axis], indices.ints
    require(0 < len(rows) <= _MOST_LISTED)
    if isinstance(size, int):
        require(all(-size <= row < size for row in rows))
        rows = tuple(row % size for row in rows)
    return _of_rows((axis,), rows)


class Narrowing(NamedTuple):
    """A node that need compute only a part, and the part that it then needs of each operand."""

    demand: Demand
    operands: dict[int, Demand]


class Site(NamedTuple):
    """Nodes that are narrowed together, and the picks and Shapes that read them, all in program order."""

    nodes: dict[Node, Narrowing]
    picks: dict[Node, Demand]
    measures: list[Node]


class Demands:
    def __init__(self, region: Region) -> None:
        self._region = region
        self._asked: dict[Value, list[Demand]] = {}
        self._picks: dict[Node, Demand] = {}
        self._narrowed: dict[Node, Narrowing] = {}
        for pick in region.nodes_of(*PICKING_OPS):
            if _is_computed(pick[0]) and _may_change(pick):
                with contextlib.suppress(Undecided):
                    self._picks[pick] = demand = demand_of(pick)
                    self._asked.setdefault(pick[0], []).append(demand)
        for node in reversed(region.nodes) if self._picks else ():
            if node not in self._picks and not self._asked.keys().isdisjoint(node.outs):
                with contextlib.suppress(Undecided):
                    self._narrow(node)

    def _narrow(self, node: Node) -> None:
        first, *others = (self._union(value) for value in node.outs if value.read_count)
        require(all(other == first for other in others) and _is_computed(node.result))
        operands = _passed_on(node, first)
        for position, demand in operands.items():
            layer = node[position].producer
            if layer and layer.op in LAYER_OPS and node[position].read_count == 1:
                _passed_on(layer, demand)  # or a pick would part the layer from what a runtime fuses with it
        self._narrowed[node] = Narrowing(first, operands)
        for position, demand in operands.items():
            self._asked.setdefault(node[position], []).append(demand)

    def _union(self, value: Value) -> Demand:
        demand, *others = asked = known(self._asked.get(value))
        require(len(asked) + len(_measures(value)) == value.read_count)
        for other in others:
            demand = demand.joined(other)
        size = value.shape[demand.axes[0]]
        is_whole = (
            demand.rows and len(demand.axes) == 1 and isinstance(size, int) and len(demand.rows) >= size
        )
        require(not is_whole)
        return demand

    def sites(self) -> Iterator[Site]:
        order = {node: index for index, node in enumerate(self._region.nodes)} if self._narrowed else {}
        left = {*self._narrowed, *self._picks}
        for first in self._narrowed:
            members = [first] if first in left else []
            left.discard(first)
            for node in members:
                near = left.intersection(self._neighbours(node))
                left -= near
                members += near
            members.sort(key=order.__getitem__)
            if nodes := {node: self._narrowed[node] for node in members if node in self._narrowed}:
                measures = [each for node in nodes for value in node.outs for each in _measures(value)]
                yield Site(
                    nodes, {node: self._picks[node] for node in members if node in self._picks}, measures
                )

    def _neighbours(self, node: Node) -> Iterator[Node]:
        narrowing = self._narrowed.get(node)
        sources = (node[position].producer for position in (narrowing.operands if narrowing else [0]))
        yield from (source for source in sources if source is not None and source in self._narrowed)
        yield from (reader for value in node.outs if narrowing for reader in value.readers())


def _is_computed(value: Value) -> bool:
    """Whether it is data, and neither a constant nor a few sizes."""
    return not value.is_constant and value.fact.elements is None


def _may_change(node: Node) -> bool:
    return node.is_pure and node.result.producer is not None


def _measures(value: Value) -> list[Node]:
    readers = (reader for reader in value.readers() if reader.op in MEASURING_OPS)
    return [reader for reader in readers if reader.is_beside(value) and _may_change(reader)]


def _passed_on(node: Node, demand: Demand) -> dict[int, Demand]:
    """What the node needs of its operands in order to compute that part of its results."""
    require(
        _may_change(node) and not node.is_brittle and node.op not in ("QuantizeLinear", "DequantizeLinear")
    )
    table, found = axes_of(node), {}
    sources = [table.sources(axis) for axis in demand.axes]
    sizes = [node.result.shape[axis] for axis in demand.axes]
    for position in dict.fromkeys(position for each in sources for position in each):
        x, axes = node[position], sum((each.get(position, ()) for each in sources), ())
        own = [x.shape[axis] for axis in axes]
        if set(own) == {1} and node.op not in VIEW_OPS:
            continue
        is_merged = node.op in VIEW_OPS and len(demand.axes) == 1
        require(is_merged or own == sizes or (demand.is_at_an_end and len(own) == len(sizes) == 1))
        require(own == sizes or node.op != "Concat")  # an empty operand's other sizes may be anything
        require(axes == tuple(range(axes[0], axes[-1] + 1)))
        is_leading = demand.key[:1] == ("GatherND",)
        require(not is_leading or (axes == demand.axes and all(low(n) > 0 for n in x.shape[len(axes) :])))
        require(demand.rows or not (x.is_constant and node.op in LAYER_OPS))  # a weight stays a constant
        found[position] = demand._replace(axes=axes, is_at_an_end=demand.is_at_an_end and len(axes) == 1)
    require(found)
    return found
