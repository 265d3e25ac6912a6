"""Transposes that cancel across other ops, as the NCHW and NHWC pairs of TensorFlow's converters do.

A zone is a connected set of ops that read transposed values and could as well run on the values as they were.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from folder.rewriting import (
    BROADCASTING_OPS,
    REDUCE_OPS,
    UNARY_OPS,
    Builder,
    Ints,
    Node,
    Region,
    Replacement,
    Undecided,
    Value,
    as_ints,
    known,
    pad_amounts,
    permutation,
    reduced_axes,
    require,
    sliced_axes,
    sweep,
)
from folder.rules.operands import FIRST_WITH_ONE_SOFTMAX_AXIS
from folder.rules.shapes.spellings import transposed, view

_MANY_OPERAND_OPS = BROADCASTING_OPS | {"Concat"}
_ONE_OPERAND_OPS = UNARY_OPS | {"Cast", "Clip"}
_AXIS_OPS = frozenset({"Concat", "Split", "Softmax", "LogSoftmax"})
_FREE_OPS = _MANY_OPERAND_OPS | _ONE_OPERAND_OPS | _AXIS_OPS | {*REDUCE_OPS, "Slice", "Pad"}


class _Move(NamedTuple):
    """How a node runs before a Transpose by `perm`, and by which `after` its results then need one."""

    perm: Ints
    changes: dict[str, Any]
    after: Ints


def _data(node: Node) -> list[Value]:
    return node.operands if node.op in _MANY_OPERAND_OPS else [node[0]]


def _move(node: Node, perm: Ints) -> _Move:
    require(node.is_pure and all(x.rank <= len(perm) for x in _data(node)))
    require(node.result.producer is not None and len(perm) > 1)
    if node.op in _AXIS_OPS:
        require("Softmax" not in node.op or node.opset >= FIRST_WITH_ONE_SOFTMAX_AXIS)
        return _Move(perm, {"axis": perm[node[0].axis(node.int("axis"))]}, perm)
    if node.op == "Slice":
        return _Move(perm, {"axes": [perm[axis] for axis in sliced_axes(node)]}, perm)
    if node.op == "Pad":
        require(not node.has("axes"))
        pads = [known(as_ints(side))[axis] for side in pad_amounts(node) for axis in _inverse(perm)]
        return _Move(perm, {"pads": pads}, perm)
    if node.op in REDUCE_OPS:
        reduced = reduced_axes(node)
        require(reduced)
        kept = [axis for i, axis in enumerate(perm) if node.int("keepdims") or i not in reduced]
        return _Move(perm, {"axes": sorted(perm[i] for i in reduced)}, tuple(map(sorted(kept).index, kept)))
    return _Move(perm, {}, perm)


def _inverse(perm: Ints) -> Ints:
    return tuple(map(perm.index, range(len(perm))))


def _is_idle(perm: Ints) -> bool:
    return list(perm) == sorted(perm)


class _Zones:
    def __init__(self, region: Region) -> None:
        self.perms: dict[Value, Ints] = {}  # of each value that is the Transpose of one to be had for free
        self.transposes: set[Node] = set()
        self.moves: dict[Node, _Move] = {}
        for node in region.nodes_of("Transpose", *_FREE_OPS) if region.nodes_of("Transpose") else ():
            with contextlib.suppress(Undecided):
                self._note(node)
        for node in reversed(list(self.moves)):
            if not self._pays(node):
                del self.moves[node]

    def _note(self, node: Node) -> None:
        if node.op == "Transpose" and node.is_pure and node.result.producer:
            self.perms[node.result] = permutation(node)
            self.transposes.add(node)
        elif node.op in _FREE_OPS and self.perms:
            perms = {self.perms[x] for x in _data(node) if x in self.perms}
            if len(perms) == 1:
                self.moves[node] = move = _move(node, perms.pop())
                self.perms |= {} if _is_idle(move.after) else dict.fromkeys(node.outputs, move.after)

    def _pays(self, node: Node) -> bool:
        """Whether Transposes meet or vanish at this node, or at one after it."""
        readers = (reader for value in node.outputs for reader in value.readers())
        met = {x for x in _data(node) if x in self.perms}
        return (
            _is_idle(self.moves[node].after)
            or (len(met) > 1 and not self.transposes.isdisjoint(x.producer for x in met))
            or any(reader in self.moves or reader in self.transposes for reader in readers)
        )

    def __iter__(self) -> Iterator[list[Node]]:
        """Each zone's nodes, in program order."""
        order = {node: index for index, node in enumerate(self.moves)}
        left, crossed = set(order), set[Value]()
        for first in order:
            zone = [first] if first in left else []
            left.discard(first)
            for node in zone:
                for value in {x for x in (*_data(node), *node.outputs) if x in self.perms} - crossed:
                    crossed.add(value)
                    near = {known(value.producer), *(r for r in value.readers() if r in left)} & left
                    left -= near
                    zone += near
            if zone:
                yield sorted(zone, key=order.__getitem__)


class _Zone:
    def __init__(self, zones: _Zones, nodes: list[Node]) -> None:
        self.zones, self.nodes, self.members = zones, nodes, set(nodes)
        self.perms = {value: zones.moves[node].after for node in nodes for value in node.outputs}
        read = (x for node in nodes for x in _data(node) if x in zones.perms and x not in self.perms)
        self.entries = {known(x.producer) for x in read}
        self.exits = {reader: x for x in self.perms for reader in x.readers() if reader in zones.transposes}
        require(self.entries <= zones.transposes and self.entries.isdisjoint(self.exits))

    def _leaks(self, x: Value) -> bool:
        """Whether something still needs the value in its present layout."""
        return x not in self.zones.perms or any(
            r not in self.exits and r not in self.members for r in x.readers()
        )

    @property
    def transposes_freed(self) -> int:
        freed = (node for node in self.entries if self.members.issuperset(node.result.readers()))
        return len(self.exits) + sum(1 for _ in freed)

    def rebuild(self, build: Builder) -> dict[Value, Value | None]:
        images = {entry.result: entry[0] for entry in self.entries}
        found: dict[Value, Value | None] = {}
        for node in self.nodes:
            build.move_to(node)
            move = self.zones.moves[node]
            data = [
                images[x] if x in images and x in self.zones.perms else _moved_back(build, x, move.perm)
                for x in _data(node)
            ]
            images |= zip(node.outputs, build.copy(node, *data, **move.changes), strict=True)
            found |= {x: transposed(build, images[x], move.after) for x in node.outputs if self._leaks(x)}
        for node, x in self.exits.items():
            build.move_to(node)
            found[node.result] = transposed(build, images[x], [self.perms[x][a] for a in permutation(node)])
        return found


def _moved_back(build: Builder, x: Value, perm: Ints) -> Value:
    """An operand from outside the zone, in the zone's new layout."""
    if all(size == 1 for size in x.shape) and x.rank <= len(perm):
        return x
    shape = (1,) * (len(perm) - x.rank) + x.shape
    if x.is_constant:
        return build.constant(x.array.reshape(known(as_ints(shape))).transpose(_inverse(perm)))
    return transposed(build, known(view(build, x, shape)), _inverse(perm))


@sweep(inexact=True)
def cancel_transposes(build: Builder, region: Region) -> Replacement:
    """Elementwise ops, reductions, slices and joins change layout where that leaves fewer Transposes."""
    zones = _Zones(region)
    found: dict[Value, Value | None] = {}
    taken: set[Node] = set()  # a Transpose between two zones serves one of them in a round
    for nodes in zones:
        with build.tentatively() as start:
            zone = _Zone(zones, nodes)
            require(zone.transposes_freed and taken.isdisjoint((*zone.entries, *zone.exits)))
            replacements = build.vetted(zone.rebuild(build))
            require(build.count - start < len(nodes) + zone.transposes_freed)
            found |= replacements
            taken.update(zone.entries, zone.exits)
    return found or None
