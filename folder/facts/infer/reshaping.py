"""Ops that give the same elements another shape or order."""

import math
from collections.abc import Sequence

from folder.facts import fact as facts
from folder.facts.contents import broadcast_ramp, is_short, ramp_of, selection
from folder.facts.fact import Fact, Ramp, as_ints
from folder.facts.infer.elementwise import broadcast_shapes
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known, require
from folder.facts.registry import infers
from folder.facts.value import Ints, Value
from folder.symbolic import algebra
from folder.symbolic.dims import Dim, Dims, as_atom, high, low, product, within

_HIGHEST_RANK = 64


def strides(shape: Dims) -> Dims:
    """The row-major step along each axis, and 0 where the size is 1."""
    return tuple(0 if size == 1 else product(shape[axis + 1 :]) for axis, size in enumerate(shape))


def _viewed(x: Fact, shape: Sequence[Dim] | None) -> Fact:
    """The elements of `x`, in their order, under another shape."""
    dims = None if shape is None else tuple(shape)
    if x.elements is not None and is_short(dims):
        require(math.prod(known(as_ints(dims))) == len(x.elements))
        return facts.tensor(x.dtype, dims, elements=x.elements)
    require(x.constant is None or as_ints(dims) is None or product(known(dims)) == product(known(x.shape)))
    ramp = _viewed_ramp(x, dims) if x.ramp and dims is not None else None
    return facts.tensor(x.dtype, dims, fill=x.filler, bounds=x.bounds, ramp=ramp)


def _viewed_ramp(x: Fact, shape: Dims) -> Ramp | None:
    ramp, old = known(ramp_of(x)), known(x.shape)
    if [size for size in old if size != 1] == [size for size in shape if size != 1]:
        steps = (step for step, size in zip(ramp.steps, old, strict=True) if size != 1)
        return Ramp(ramp.start, tuple(0 if size == 1 else next(steps) for size in shape))
    return Ramp(ramp.start, strides(shape)) if ramp.steps == strides(old) else None


def entries(node: Node, vector: Value) -> Dims:
    """The elements of a shape operand; fresh ones where only its length is known."""
    if (elements := vector.fact.elements) is not None:
        return elements
    (length,) = vector.shape if vector.rank == 1 else (None,)
    if not isinstance(length, int) or length > _HIGHEST_RANK:
        raise Undecided
    return tuple(node.fresh(-math.inf) for _ in range(length))


def has_no_zero_at(x: Fact, axis: int) -> bool:
    """Whether a computed 0 in a Reshape target would copy another size, which the contract rules out."""
    return x.shape is not None and (axis >= len(x.shape) or low(x.shape[axis]) > 0)


@infers("Reshape")
def reshape(node: Node) -> Fact:
    x = node[0].fact
    if node[1].fact.static_shape is None:
        return _viewed(x, None)
    target = list(entries(node, node[1]))
    copies_zeros = not node.int("allowzero", 0)
    require(target.count(-1) <= 1 and all(high(entry) >= -1 for entry in target))
    for axis, entry in enumerate(target):
        if copies_zeros and entry == 0:
            require(x.shape is None or axis < len(x.shape))
            target[axis] = node.fresh() if x.shape is None else x.shape[axis]
        elif -1 in target and entry != -1:
            target[axis] = within(entry, 0)  # a second -1 would fail
        if copies_zeros and low(entry) == 0 and entry != 0 and has_no_zero_at(x, axis):
            node.teach_at_least(entry, 1)
            target[axis] = within(entry, 1)
    open_axes = [axis for axis, entry in enumerate(target) if low(entry) < 0]
    if len(open_axes) > 1:
        return _viewed(x, _unwrapped(node, x, target) or [node.fresh() if low(e) < 0 else e for e in target])
    if open_axes:
        (axis,) = open_axes
        others = target[:axis] + target[axis + 1 :]
        is_divisor = target[axis] == -1 and copies_zeros
        if is_divisor:
            for size in others:
                node.teach_at_least(size, 1)
        target[axis] = _remaining(node, x.shape, others, is_divisor)
    elif x.shape is not None and len(set(map(product, _unshared(x.shape, target)))) > 1:
        node.teach_equal(product(x.shape), product(target))
    return _viewed(x, target)


def _unshared(a: Sequence[Dim], b: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """The factors of two products, without those that cancel."""
    only_a, only_b = list(a), []
    for size in b:
        if size in only_a:
            only_a.remove(size)
        else:
            only_b.append(size)
    return only_a, only_b


def _remaining(node: Node, shape: Dims | None, others: list[Dim], others_are_nonzero: bool) -> Dim:
    """The size that a -1 stands for. Beside a 0 the spec leaves it open, unless the 0s plainly cancel."""
    if shape is None:
        return node.fresh()
    above, below = _unshared(shape, others)
    if not others_are_nonzero and not all(low(size) > 0 for size in others):
        is_plain = all(low(size) > 0 for size in (*above, *below))
        if not (is_plain and -1 in (node[1].fact.elements or ())):
            # Whatever a runtime makes of it, it makes the same of the same shape and target.
            causes = shape, entries(node, node[1]), node.int("allowzero", 0)
            return node.scope.unknowns.setdefault(causes, node.fresh())
    require(product(below) != 0)
    size = algebra.floordiv(product(above), product(below))
    return within(size, 1 if all(low(dim) > 0 for dim in shape) else 0)


def _unwrapped(node: Node, x: Fact, target: list[Dim]) -> list[Dim] | None:
    """TensorFlow computes targets in int32. A size that wrapped round would be smaller, and the op fail."""
    sizes = [atom.args[0] if (atom := as_atom(entry, algebra.Wrap)) else entry for entry in target]
    if x.shape is None or any(low(size) < 0 for size in sizes) or product(sizes) != product(x.shape):
        return None
    # That argument needs a tensor that is not empty: by bounds, or as a computed 0 would break the contract.
    copies_zeros = not node.int("allowzero", 0)
    for axis, size in enumerate(sizes):
        if low(size) == 0 and not (copies_zeros and has_no_zero_at(x, axis)):
            return None
    for size in sizes:
        node.teach_at_least(size, 1)
    return sizes


def squeezed_axes(node: Node) -> Ints:
    x = node[0]
    if node.has("axes"):
        axes = tuple(x.axis(axis) for axis in node.ints("axes"))
        require(axes)  # the spec and ONNX Runtime disagree on an empty list
        return axes
    require(all(size == 1 or algebra.differ(size, 1) for size in x.shape))
    return tuple(axis for axis, size in enumerate(x.shape) if size == 1)


@infers("Squeeze")
def squeeze(node: Node) -> Fact:
    x = node[0].fact
    try:
        axes = squeezed_axes(node)
    except Undecided:
        return _viewed(x, None)
    shape = known(x.shape)
    for axis in axes:
        node.teach_equal(shape[axis], 1)
        require(not algebra.differ(shape[axis], 1))
    return _viewed(x, [size for axis, size in enumerate(shape) if axis not in axes])


@infers("Unsqueeze")
def unsqueeze(node: Node) -> Fact:
    x, given = node[0].fact, node.ints("axes")
    if x.shape is None:
        return _viewed(x, None)
    rank = len(x.shape) + len(given)
    axes = {axis % rank for axis in given if -rank <= axis < rank}
    require(len(axes) == len(given))
    sizes = iter(x.shape)
    return _viewed(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


@infers("Flatten")
def flatten(node: Node) -> Fact:
    shape, axis = node[0].shape, node.int("axis")
    require(abs(axis) <= len(shape))
    return _viewed(node[0].fact, [product(shape[:axis]), product(shape[axis:])])


def permutation(node: Node) -> Ints:
    perm = node.ints("perm") if node.has("perm") else tuple(reversed(range(node[0].rank)))
    shape = node[0].fact.shape
    require(sorted(perm) == list(range(len(perm if shape is None else shape))))
    return perm


@infers("Transpose")
def transpose(node: Node) -> Fact:
    x, perm = node[0].fact, permutation(node)
    shape = tuple(node.fresh() if x.shape is None else x.shape[axis] for axis in perm)
    return selection(node, shape, ramp=x.ramp and Ramp(x.ramp.start, tuple(x.ramp.steps[a] for a in perm)))


@infers("Expand")
def expand(node: Node) -> Fact:
    x = node[0].fact
    if x.shape is None or node[1].fact.static_shape is None:
        return selection(node, None)
    target = entries(node, node[1])
    require(all(high(size) >= 0 for size in target))
    shape = broadcast_shapes([x.shape, tuple(within(size, 0) for size in target)], node)
    return selection(node, shape, ramp=broadcast_ramp(x, shape) if x.ramp or x.elements else None)


@infers("Tile")
def tile(node: Node) -> Fact:
    shape, repeats = node[0].shape, entries(node, node[1])
    require(len(shape) == len(repeats) and all(high(count) >= 0 for count in repeats))
    tiled = tuple(size * within(count, 0) for size, count in zip(shape, repeats, strict=True))
    stretches = node[0].fact.ramp and all(1 in pair for pair in zip(shape, repeats, strict=True))
    return selection(node, tiled, ramp=broadcast_ramp(node[0].fact, tiled) if stretches else None)


@infers("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> Fact:
    block = node.int("blocksize")
    require(node[0].rank == 4 and block > 0)
    batch, channels, *space = node[0].shape
    if node.op == "DepthToSpace":
        shape = [batch, algebra.floordiv(channels, block * block), *(size * block for size in space)]
    else:
        shape = [batch, channels * (block * block), *(algebra.floordiv(size, block) for size in space)]
    return facts.tensor(node[0].fact.dtype, shape)
