"""A lifting makes a node compute for a whole batch what it computes for one sample, as `vmap` does."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from folder.analyses.axes import remap, sample_axes_of
from folder.facts.infer.reshaping import permutation
from folder.facts.infer.slicing import cuts, pad_amounts
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, require
from folder.facts.value import Value
from folder.ops.traits import BROADCASTING_OPS, ELEMENTWISE_OPS, REDUCE_OPS
from folder.ops.types import INT64
from folder.run.batching.slots import Slot
from folder.symbolic.dims import product

_LINED_UP_OPS = BROADCASTING_OPS | {"Expand", "MatMul", "PRelu"}  # their operands broadcast from the back
_ANY_RANK_OPS = ELEMENTWISE_OPS | {
    "CastLike",
    "Clip",
    "Dropout",
    "Expand",
    "MatMul",
    "PRelu",
    "Tile",
    "Trilu",
}
_ONE_AXIS_OPS = {"ArgMax", "ArgMin", "CumSum", "Gather", "Hardmax", "LogSoftmax", "Softmax", "Split", "TopK"}
_ONE_AXIS_OPS |= {
    "DequantizeLinear",
    "LayerNormalization",
    "LpNormalization",
    "QuantizeLinear",
    "RMSNormalization",
}
_JOINT_OPS = ("Concat", "GatherElements", "Scatter", "ScatterElements")  # all operands have one rank
_FIRST_WITH_BATCH_DIMS, _END = 12, 2**63 - 1


class Lifting(NamedTuple):
    """The slots of the operands that must have the batch, and those of the results, all of one size."""

    operands: Mapping[int, Slot]
    results: Sequence[Slot]
    changes: Mapping[str, Any] = {}
    op: str | None = None  # if it is another


def liftings(node: Node, batched: list[int]) -> Iterator[Lifting]:
    """`batched` are the positions of the operands that differ among the samples."""
    require(node.is_pure or node.op.startswith("com.microsoft::"))
    for axis in range(len(node.result.fact.shape or ())):
        with contextlib.suppress(Undecided):
            yield _along(node, batched, axis)
    with contextlib.suppress(Undecided):
        yield _stacked(node, batched)


def broadcasts(node: Node, position: int) -> bool:
    return node.op in _LINED_UP_OPS or (node.op, position) in (("Gemm", 2), ("Attention", 3))


def _padded(x: Value, rank: int, axis: int) -> Slot:
    return Slot((*(1,) * (rank - x.rank), *x.shape), axis)


def _along(node: Node, batched: list[int], axis: int) -> Lifting:
    """The batch joins an axis along which the op is parallel."""
    if node.op == "Slice" and (taken := cuts(node)).get(axis) == (0, node[0].shape[axis], 1):
        require(batched == [0])  # TensorFlow names every axis, with its size
        starts, ends = (dict(zip(taken, node.dims(name), strict=True)) for name in ("starts", "ends"))
        bounds = {
            "starts": tuple((starts | {axis: 0}).values()),
            "ends": tuple((ends | {axis: _END}).values()),
        }
        require(node.input("starts") is None or node[1].dtype is INT64)
        return Lifting({0: Slot(node[0].shape, axis)}, [Slot(node.result.shape, axis)], bounds)
    table, rank = sample_axes_of(node), node.result.rank
    require(not axis or node.op not in ("Conv", "ConvTranspose"))  # channels would need another `group`
    operands = {at: Slot(node[at].shape, place) for at, (place,) in table.sources(axis).items()}
    for at in (at for at in batched if at not in operands):
        require(
            node.op in _LINED_UP_OPS and at in table.operands and (node.op != "MatMul" or axis < rank - 2)
        )
        operands[at] = _padded(node[at], rank, axis)
    later = table.later.index(table.result[axis]) if table.later else axis
    results = [Slot(x.shape, later if at else axis) if x.is_given else None for at, x in enumerate(node.outs)]
    size = node.result.shape[axis]
    require(
        all(slot.size == size or (slot.size == 1 and broadcasts(node, at)) for at, slot in operands.items())
    )
    changes: dict[str, Any] = {}
    if node.op == "Expand":  # its operand has the whole size by then
        target = node.dims("shape")
        changes["shape"] = tuple(1 if at == axis else n for at, n in enumerate(target, rank - len(target)))
    return Lifting(operands, [slot or Slot((size,), 0) for slot in results], changes)


def _stacked(node: Node, batched: list[int]) -> Lifting:
    """The batch gets an axis of its own."""
    op, x, changes = node.op, node[0], dict[str, Any]()
    results = [Slot((1, *each.shape), 0) for each in node.outs]
    if op == "ScatterND":  # each update is one number for each sample
        require(1 not in batched)
        return Lifting({at: _trailing(node[at]) for at in (0, 2)}, [_trailing(node.result)])
    if op == "GatherND" or (op == "Gather" and 1 in batched):
        return _picked(node, batched, results)
    positions = range(len(node.ins)) if op in _JOINT_OPS else batched if op in _LINED_UP_OPS else [0]
    require(set(positions).issuperset(batched) and (op != "Expand" or 1 not in batched))
    require(op != "MatMul" or all(node[at].rank > 1 or (at == 0 and node[1].rank == 2) for at in batched))
    if op in REDUCE_OPS or op == "Slice":
        changes = remap(node, tuple(range(1, x.rank + 1)))
    elif op == "Transpose":
        changes["perm"] = [0, *(axis + 1 for axis in permutation(node))]
    elif op == "Tile":
        changes["repeats"] = (1, *node.dims("repeats"))
    elif op == "Pad":
        require(not node.has("axes"))
        changes["pads"] = tuple(amount for side in pad_amounts(node) for amount in (0, *side))
    elif op in _ONE_AXIS_OPS or op in _JOINT_OPS:
        require(not node.int("block_size", 0))
        if op not in ("QuantizeLinear", "DequantizeLinear") or node[1].size != 1:
            changes["axis"] = x.axis(node.int("axis")) + 1
    else:
        require(op in _ANY_RANK_OPS)
    rank = max(each.rank for each in (node.result, *node.operands)) if op in _LINED_UP_OPS else x.rank
    if op == "MatMul" and x.rank == 1 and 0 in batched:
        require(1 not in batched)
        rank = 1
    return Lifting({at: _padded(node[at], rank + 1, 0) for at in positions}, results, changes)


def _trailing(x: Value) -> Slot:
    return Slot((*x.shape, 1), x.rank)


def _picked(node: Node, batched: list[int], results: list[Slot]) -> Lifting:
    """Each sample picks from its own data, or with its own indices from data that all share."""
    data, indices = node[0].shape, node[1].shape
    depth = node.int("batch_dims", 0)
    if node.op == "Gather":
        axis = node[0].axis(node.int("axis"))
        require(product(data[:axis]) == 1)
        if 0 not in batched:
            return Lifting(
                {1: Slot((1, *indices), 0)}, [Slot((*data[:axis], 1, *node.result.shape[axis:]), axis)]
            )
        data, indices = data[axis:], (*indices, 1)
        results = [Slot((1, *node.result.shape[axis:]), 0)]
    elif 0 not in batched and not depth:
        return Lifting({1: Slot((1, *indices), 0)}, results)
    require(node.opset >= _FIRST_WITH_BATCH_DIMS)
    operands = {0: Slot((1, *data), 0), 1: Slot((1, *indices), 0)}
    return Lifting(operands, results, {"batch_dims": depth + 1}, "GatherND")
