"""Transposes that cancel across other ops, as the NCHW and NHWC pairs of TensorFlow's converters do.

A zone is a connected set of ops that read transposed values and could as well run on the values as they were.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from folder.rewriting import (
    REDUCE_OPS,
    REMAPPABLE_OPS,
    REPRODUCIBLE_OPS,
    VIEW_OPS,
    Builder,
    Ints,
    Node,
    Region,
    Replacement,
    Undecided,
    Value,
    as_ints,
    axes_of,
    known,
    laid_out,
    low,
    op,
    permutation,
    remap,
    require,
    rule,
    sweep,
)
from folder.rules.operands import private_producer
from folder.rules.shapes.spellings import transposed, view

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_SEARCHES = ("ArgMax", "ArgMin")
_SHRINKING_OPS = {*REDUCE_OPS, *_SEARCHES}


class _Move(NamedTuple):
    """How a node runs before a Transpose by `perm`, and by which `after` its results then need one."""

    perm: Ints
    changes: dict[str, Any]
    after: Ints


def _move(node: Node, perm: Ints) -> _Move:
    require(_may_change(node) and len(perm) > 1 and all(x.rank <= len(perm) for x in laid_out(node)))
    require(node.op not in _SEARCHES or low(node[0].shape[node.int("axis")]) > 0)
    changes, kept = remap(node, perm), list(perm)
    if node.result.rank < len(perm):
        table = axes_of(node)
        kept = [
            place for place, factors in zip(perm, table.operands[0], strict=True) if factors in table.result
        ]
    return _Move(perm, changes, tuple(map(sorted(kept).index, kept)))


def _may_change(node: Node) -> bool:
    """A quantized node may too, as it gets the same quantizers round it."""
    return node.is_pure and not node.is_kept


def _moves_only_ones(x: Value, perm: Ints) -> bool:
    """Whether its elements lie in the same order before that Transpose."""
    solid = [place for place, size in zip(perm[len(perm) - x.rank :], x.shape, strict=True) if size != 1]
    return solid == sorted(solid)


def _inverse(perm: Ints) -> Ints:
    return tuple(map(perm.index, range(len(perm))))


def _is_idle(perm: Ints) -> bool:
    return list(perm) == sorted(perm)


class _Zones:
    def __init__(self, region: Region) -> None:
        self.perms: dict[Value, Ints] = {}  # of each value that is the Transpose of one to be had for free
        self.transposes: set[Node] = set()
        self.moves: dict[Node, _Move] = {}
        for node in region.nodes_of("Transpose", *REMAPPABLE_OPS) if region.nodes_of("Transpose") else ():
            with contextlib.suppress(Undecided):
                self._note(node)
        for node in reversed(list(self.moves)):
            if not self._pays(node):
                del self.moves[node]

    def _note(self, node: Node) -> None:
        if node.op == "Transpose" and _may_change(node):
            self.perms[node.result] = permutation(node)
            self.transposes.add(node)
        elif node.op in REMAPPABLE_OPS and self.perms:
            perms = {self.perms[x] for x in laid_out(node) if x in self.perms}
            if len(perms) == 1:
                self.moves[node] = move = _move(node, perms.pop())
                self.perms |= {} if _is_idle(move.after) else dict.fromkeys(node.outputs, move.after)

    def _pays(self, node: Node) -> bool:
        """Whether Transposes meet, shrink or vanish at this node, or at one after it."""
        readers = (reader for value in node.outputs for reader in value.readers())
        met = {x for x in laid_out(node) if x in self.perms}
        return (
            _is_idle(self.moves[node].after)
            or node.op in _SHRINKING_OPS
            or (len(met) > 1 and not self.transposes.isdisjoint(x.maker for x in met))
            or any(reader in self.moves or self.is_exit(reader) for reader in readers)
        )

    def is_exit(self, reader: Node) -> bool:
        """Whether it can read its operand in either layout, and needs no further node for that."""
        if reader.op not in VIEW_OPS or (perm := self.perms.get(reader[0])) is None:
            return reader in self.transposes
        is_free = reader[0].fact.shape is not None and _moves_only_ones(reader[0], perm)
        return is_free and reader.result.producer is not None and reader.is_beside(reader[0])

    def __iter__(self) -> Iterator[list[Node]]:
        """Each zone's nodes, in program order."""
        order = {node: index for index, node in enumerate(self.moves)}
        left, crossed = set(order), set[Value]()
        for first in order:
            zone = [first] if first in left else []
            left.discard(first)
            for node in zone:
                for value in {x for x in (*laid_out(node), *node.outputs) if x in self.perms} - crossed:
                    crossed.add(value)
                    near = {known(value.maker), *(r for r in value.readers() if r in left)} & left
                    left -= near
                    zone += near
            if zone:
                yield sorted(zone, key=order.__getitem__)


class _Zone:
    def __init__(self, zones: _Zones, nodes: list[Node]) -> None:
        self.zones, self.nodes, self.members = zones, nodes, set(nodes)
        self.perms = {value: zones.moves[node].after for node in nodes for value in node.outputs}
        read = (x for node in nodes for x in laid_out(node) if x in zones.perms and x not in self.perms)
        self.entries = {known(x.maker) for x in read}
        self.exits = {reader: x for x in self.perms for reader in x.readers() if zones.is_exit(reader)}
        require(self.entries <= zones.transposes and self.entries.isdisjoint(self.exits))

    def _leaks(self, x: Value) -> bool:
        """Whether something still needs the value in its present layout."""
        return x not in self.zones.perms or any(
            r not in self.exits and r not in self.members for r in x.readers()
        )

    def rebuild(self, build: Builder) -> dict[Value, Value]:
        images = {entry.result: entry[0] for entry in self.entries}
        found: dict[Value, Value] = {}
        for node in self.nodes:
            if node.op not in REPRODUCIBLE_OPS:
                require(not node.is_brittle)
                build.may_round()
            build.move_to(node)
            move = self.zones.moves[node]
            data = [
                images[x] if x in images and x in self.zones.perms else _moved_back(build, x, move.perm)
                for x in laid_out(node)
            ]
            images |= zip(node.outputs, build.copy(node, *data, **move.changes), strict=True)
            for x in filter(self._leaks, node.outputs):
                require(not node.is_quantized and node.op not in _QUANTIZERS)
                require(not any(reader.op in _QUANTIZERS for reader in x.readers()))
                found[x] = transposed(build, images[x], move.after)
        for node, x in self.exits.items():
            build.move_to(node)
            if node.op in VIEW_OPS:
                found[node.result] = known(view(build, images[x], node.result.shape))
            else:
                found[node.result] = transposed(
                    build, images[x], [self.perms[x][a] for a in permutation(node)]
                )
        require(all(new.is_dequantized for old, new in found.items() if known(old.maker).is_quantized))
        return found


def _moved_back(build: Builder, x: Value, perm: Ints) -> Value:
    """An operand from outside the zone, in the zone's new layout."""
    if all(size == 1 for size in x.shape) and x.rank <= len(perm):
        return x
    shape = (1,) * (len(perm) - x.rank) + x.shape
    if x.is_constant:
        return build.constant(x.array.reshape(known(as_ints(shape))).transpose(_inverse(perm)))
    require(not x.is_dequantized)
    if _moves_only_ones(x, perm):
        source = private_producer(x, *VIEW_OPS)
        return known(view(build, source[0] if source else x, tuple(shape[axis] for axis in _inverse(perm))))
    return transposed(build, known(view(build, x, shape)), _inverse(perm))


@sweep(saves=0)
def cancel_transposes(build: Builder, region: Region) -> Replacement:
    """Elementwise ops, reductions, slices, joins and quantizers change layout where that saves Transposes.

    `--exact` leaves out the ops whose rounding may depend on the layout.
    """
    zones = _Zones(region)
    found: dict[Value, Value | None] = {}
    taken: set[Node] = set()  # a Transpose between two zones serves one of them in a round
    for nodes in zones:
        with build.tentatively() as start:
            build.must_pay()
            zone = _Zone(zones, nodes)
            require(taken.isdisjoint((*zone.entries, *zone.exits)))
            found |= build.weighed(zone.rebuild(build), start)
            taken.update(zone.entries, zone.exits)
    return found or None


@rule(op.Transpose(op.DequantizeLinear("integers").bind("weight")))
def transpose_quantized_weight(build: Builder, node: Node, weight: Node, integers: Value) -> Value:
    """A Transpose behind a weight's DequantizeLinear goes into the weight, and its scales follow."""
    perm = permutation(node)

    def turned(quantizer: Node, data: Value) -> Value:
        if not quantizer.int("block_size", 0):
            return build.copy(quantizer, data, **remap(quantizer, _inverse(perm)))[0]
        blocks = (x and build.stored(transposed(build, x, perm).fact) for x in quantizer.inputs[1:])
        return build.copy(quantizer, data, *blocks, axis=perm.index(data.axis(quantizer.int("axis"))))[0]

    quantizer = private_producer(integers, "QuantizeLinear")
    stored = build.stored(transposed(build, quantizer[0] if quantizer else integers, perm).fact)
    return turned(weight, turned(quantizer, stored) if quantizer else stored)
