"""Masks: very negative numbers that only a Softmax ever sees, so that a less negative one does as well."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from folder.facts.constant import Array
from folder.facts.node import Node
from folder.facts.value import Value
from folder.ops.traits import MEASURING_OPS
from folder.ops.types import BOOL, FLOATS
from folder.precision.dataflow import MOVES, NORMALIZATIONS, Dataflow, floats, is_layer

_KEEPING_ORDER = (MOVES - {"Abs", "Neg"}) | {"Add", "Sum"}
_WEAKEST = 2048  # a number below minus this is a mask rather than a score


@dataclass(eq=False)
class Scores:
    """Values that meet in a Softmax and reach nothing else, with the nodes that bring masks into them."""

    values: list[ir.Value] = field(default_factory=list)
    maskers: list[Node] = field(default_factory=list)


def masked_scores(flow: Dataflow) -> list[Scores]:
    """Those whose masks are all of one strength. Of two, the weaker would have to stay the weaker."""
    owners: dict[ir.Value, Scores] = {}
    for node in reversed(flow.nodes):
        if len(node.outs) == 1 and node.result.fact.dtype in FLOATS and not node.is_brittle:
            _join(node.result, owners)
    strengths: dict[Scores, set[float]] = {}
    for node in flow.nodes:
        scores = owners.get(node.result.raw) if node.outs else None
        if scores := Scores() if node.op == "Attention" else scores:  # it makes its own
            for numbers in _constants(node):
                if found := _strengths(numbers):
                    strengths.setdefault(scores, set()).update(found)
                    scores.maskers.append(node)
    return [scores for scores, found in strengths.items() if len(found) == 1 and max(found) < 0]


def mask_inputs(flow: Dataflow) -> set[ir.Value]:
    """The graph's inputs that reach a Softmax as they are. A caller may fill them with the lowest float."""
    pending = [x for node in flow.nodes for x in node.operands if _is_softmax_of(node, x)]
    reached: set[ir.Value] = set()
    while pending:
        if (value := pending.pop()).raw in reached or value.fact.dtype not in FLOATS:
            continue
        if not any(_takes_activations(x) and x[0] is value for x in value.readers()):
            reached.add(value.raw)
            node = flow.producers.get(value.raw)
            if node is None or node.is_port or node.regions or _passes(node):
                pending += flow.sources(value)
            elif node.op == "Gemm":
                pending += node.operands[2:]
    return reached.intersection(flow.root.graph.inputs)


def _takes_activations(node: Node) -> bool:
    return is_layer(node) or node.op in NORMALIZATIONS


def _join(value: Value, owners: dict[ir.Value, Scores]) -> None:
    """Adds the value to the scores of its readers, which become one, if all of them take scores."""
    later: dict[Scores, None] = {}
    for reader in value.readers():
        if _passes(reader) and reader.result.raw in owners:
            later[owners[reader.result.raw]] = None
        elif not _is_softmax_of(reader, value) and reader.op not in MEASURING_OPS:
            return
    joined = owners[value.raw] = max(later, key=lambda each: len(each.values), default=Scores())
    joined.values.append(value.raw)
    for other in later:
        if other is not joined:
            joined.values += other.values
            owners.update(dict.fromkeys(other.values, joined))


def _is_softmax_of(node: Node, value: Value) -> bool:
    return node.op == "Softmax" or (node.op == "Attention" and node.input("attn_mask") is value)


def _passes(node: Node) -> bool:
    """Whether a mask among its operands stays one. A factor of 0 or 1 only switches it."""
    if node.op != "Mul":
        return node.op in _KEEPING_ORDER
    casts = (x.producer for x in node.operands)
    return any(cast and cast.op == "Cast" and cast[0].fact.dtype is BOOL for cast in casts)


def _constants(node: Node) -> Iterator[Array | None]:
    if node.op == "ConstantOfShape":
        yield node.result.fill
    elif node.op in _KEEPING_ORDER | {"Mul", "Attention"}:
        for value in floats(node):
            is_score = node.op != "Attention" or _is_softmax_of(node, value)
            if is_score and value.is_stored and value.fact.constant:
                yield value.fact.constant.array()


def _strengths(numbers: Array | None) -> list[float]:
    """The finite numbers that are too large for a score."""
    if numbers is None:
        return []
    return list(map(float, np.unique(numbers[(np.abs(numbers) > _WEAKEST) & np.isfinite(numbers)])[:2]))
