"""Like ops side by side, as on the queries, keys and values of an attention layer, run as one."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from folder.rewriting import (
    VIEW_OPS,
    Builder,
    Node,
    Region,
    Replacement,
    Value,
    as_ints,
    byte_size,
    known,
    op,
    permutation,
    product,
    require,
    rule,
    split_sizes,
    sweep,
    total,
)
from folder.rules.attention.fused import MULTI_HEAD
from folder.rules.operands import REALS, private_producer, sole_reader
from folder.rules.shapes.pieces import split
from folder.rules.shapes.spellings import view

# Two save no node. Many more, as in the layers of a decoder, would keep all their results in memory at once.
_GROUP_SIZES = (3, 4)
_LARGEST_WEIGHT = 8_000_000  # bytes; a larger one gains nothing, and stays on disk


def _columns(layer: Node) -> int:
    """The width of a product's weight, which must be a matrix that nothing else reads."""
    weight = layer[1]
    require(weight.is_constant and weight.read_count == 1 and weight.rank == 2)
    shape = known(as_ints(weight.shape))
    require(0 < byte_size(weight.dtype, shape) <= _LARGEST_WEIGHT and layer.result.producer)
    return shape[1]


def _is_attended(x: Value) -> bool:
    """Whether an attention op without a cache reads it, with a bias or not. It then has many rows."""
    values = (x, *(each.result for each in x.readers() if each.op == "Add"))
    readers = (reader for value in values for reader in value.readers())
    return any(each.op in ("Attention", MULTI_HEAD) and len(each.outputs) == 1 for each in readers)


def _side_by_side(build: Builder, constants: Sequence[Value], widths: Sequence[int]) -> Value:
    """One vector from scalars or vectors that each hold for so many columns."""
    require(
        all(c.is_constant and c.shape in ((), (1,), (n,)) for c, n in zip(constants, widths, strict=True))
    )
    return build.constant(
        np.concatenate([np.resize(c.array, n) for c, n in zip(constants, widths, strict=True)])
    )


def _joined_weights(build: Builder, products: Sequence[Node]) -> Value:
    return build.stored(build.Concat(*(layer[1] for layer in products), axis=1).fact)


def _merge_groups(
    build: Builder,
    region: Region,
    op_type: str,
    merge: Callable[[list[Node]], tuple[Value, list[Value]]],
) -> Replacement:
    """`merge` gives one wide result for products of the same input, and the values that are its parts."""
    require(build.target.skips_quantizer)  # a quantizer would give them one scale
    groups: dict[Hashable, list[Node]] = {}
    for node in region.nodes_of(op_type):
        if node.is_pure and node[1].is_constant and not node[0].is_constant:
            groups.setdefault((*node.inputs[::2], node[1].fact.dtype), []).append(node)
    found: dict[Value, Value | None] = {}
    for products in groups.values():
        with build.tentatively():
            require(len(products) in _GROUP_SIZES)
            widths = list(map(_columns, products))
            build.move_to(products[0])
            whole, parts = merge(products)
            found |= build.vetted(dict(zip(parts, split(build, whole, whole.rank - 1, widths), strict=True)))
    return found or None


@sweep(inexact=True)
def merge_sibling_products(build: Builder, region: Region) -> Replacement:
    """Three or four MatMuls of one input by constant matrices are one MatMul and a Split."""

    def merge(products: list[Node]) -> tuple[Value, list[Value]]:
        require(not any(_is_attended(p.result) for p in products))  # the Split would cost more than is saved
        return build.MatMul(products[0][0], _joined_weights(build, products)), [p.result for p in products]

    return _merge_groups(build, region, "MatMul", merge)


def _rescaling(layer: Node) -> tuple[Value, Value, Value]:
    """The input's scale, the weight's scale and the result of `Cast(product) * (scale * constant)`."""
    cast = known(sole_reader(layer.result))
    require(cast.op == "Cast")
    scaling = known(sole_reader(cast.result))
    require(scaling.op == "Mul" and scaling[0] is cast.result and scaling.is_beside(layer))
    scales = known(private_producer(scaling[1], "Mul"))
    source = known(scales[0].producer)
    require(source.op == "DynamicQuantizeLinear" and source.outputs[:2] == [layer[0], scales[0]])
    return scales[0], scales[1], scaling.result


@sweep()
def merge_sibling_integer_products(build: Builder, region: Region) -> Replacement:
    """Three or four dynamically quantized products of one input are one, with its rescaling, and a Split."""

    def merge(products: list[Node]) -> tuple[Value, list[Value]]:
        first, widths = products[0], list(map(_columns, products))
        (scale, *_), weight_scales, parts = zip(*map(_rescaling, products), strict=True)
        zeros = [layer[3] for layer in products]
        is_common = zeros[0].size == 1 and all(zero is zeros[0] for zero in zeros)
        zero = zeros[0] if is_common else _side_by_side(build, zeros, widths)
        (whole,) = build.copy(first, first[0], _joined_weights(build, products), first.inputs[2], zero)
        factor = build.Mul(scale, _side_by_side(build, weight_scales, widths))
        return build.Mul(build.Cast(whole, to=scale.dtype.value), factor), list(parts)

    return _merge_groups(build, region, "MatMulInteger", merge)


def _next(part: Value, *ops: str) -> Node | None:
    """The one reader of a part of a Split, if it is one of `ops` and could run before the Split."""
    reader = sole_reader(part)
    is_near = reader is not None and reader.op in ops and reader.is_beside(part)
    return reader if is_near and known(reader).is_pure and known(reader).result.producer else None


def _readers(node: Node, *ops: str) -> list[Node]:
    readers = [known(_next(part, *ops)) for part in node.outputs]
    require(len(readers) > 1 and [reader[0] for reader in readers] == node.outputs)
    return readers


def _split_like(build: Builder, whole: Value, axis: int, parts: list[Value]) -> Replacement:
    sizes = known(as_ints(tuple(part.shape[axis] for part in parts)))
    return dict(zip(parts, split(build, whole, axis, list(sizes)), strict=True))


@rule(op.Split("x"))
def add_before_split(build: Builder, node: Node, x: Value) -> Replacement:
    """Biases on the parts of a Split are one bias before it."""
    adds = [_next(part, "Add") for part in node.outputs]
    if sum(add is not None for add in adds) < 2:
        return None
    require(x.axis(node.int("axis")) == x.rank - 1 and x.dtype in REALS)
    nothing = build.constant(-0.0, x.dtype)  # the one number whose addition changes no bit
    pairs = list(zip(node.outputs, adds, strict=True))
    biases = [nothing if add is None else add[int(add[0] is part)] for part, add in pairs]
    whole = build.Add(x, _side_by_side(build, biases, known(as_ints(split_sizes(node)))))
    return _split_like(build, whole, x.rank - 1, [part if add is None else add.result for part, add in pairs])


@rule(op.Split("x"))
def reshape_before_split(build: Builder, node: Node, x: Value) -> Replacement:
    """Like reshapes of all the parts of a Split are one reshape before it."""
    parts = [reader.result for reader in _readers(node, *VIEW_OPS)]
    axis = x.axis(node.int("axis"))
    before, after = x.shape[:axis], parts[0].shape[axis + 1 :]
    require(all(p.rank > axis and (p.shape[:axis], p.shape[axis + 1 :]) == (before, after) for p in parts))
    size = total(part.shape[axis] for part in parts)
    require(size * product(after) == product(x.shape[axis:]))
    return _split_like(build, known(view(build, x, (*before, size, *after))), axis, parts)


@rule(op.Split("x"))
def transpose_before_split(build: Builder, node: Node, x: Value) -> Replacement:
    """The same Transpose of all the parts of a Split is one Transpose before it."""
    readers = _readers(node, "Transpose")
    perm = permutation(readers[0])
    require(all(permutation(reader) == perm for reader in readers))
    axis = perm.index(x.axis(node.int("axis")))
    return _split_like(build, build.Transpose(x, perm=perm), axis, [reader.result for reader in readers])
