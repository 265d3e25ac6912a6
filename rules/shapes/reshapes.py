"""Reshape and its kin: constant operands in place of shape code, and one op in place of a chain."""

from folder.rewriting import (
    ELEMENTWISE_OPS,
    RANGES,
    VIEW_OPS,
    Builder,
    Dim,
    Node,
    Replacement,
    Value,
    as_ints,
    cuts,
    is_nonnegative,
    known,
    low,
    op,
    require,
    rule,
    sliced_axes,
    split_sizes,
)
from folder.rules.shapes.spellings import expand_targets, reshape_targets, sources, view

_VIEW = op(*VIEW_OPS)
_POINTWISE_OPS = ELEMENTWISE_OPS | {"Clip"}
_LONGEST_POINTWISE = 4


@rule(_VIEW(_VIEW("x")), shared=True)
def merge_reshapes(build: Builder, node: Node, x: Value, result: Value) -> Value | None:
    """A chain of Reshape, Squeeze, Unsqueeze and Flatten is one op."""
    for source in sources(x):
        if (merged := view(build, source, result.shape, like=node)) is not None:
            return merged
    if node.op != "Reshape":
        return None
    for entries, allowzero in reshape_targets(x.fact.shape, result.shape, build.opset):
        if entries == node[1].elements:
            return build.Reshape(x, node[1], allowzero=1 if allowzero else None)
    # A 0 may copy a dim of the input, and in ONNX Runtime a -1 beside a 0 follows from the input's dims too.
    stated = node[1].elements
    is_literal = node.int("allowzero", 0) and all(low(entry) >= 0 for entry in stated)
    return build.copy(node, x)[0] if is_literal or all(low(e) > 0 or e == -1 for e in stated) else None


def _is_pointwise(node: Node) -> bool:
    """Whether the node treats each element of its first input alike, whatever the shape."""
    is_scalar = (value.fact.shape == () for value in node.operands[1:])
    return node.op in _POINTWISE_OPS and node.result.read_count == 1 and all(is_scalar)


@rule(_VIEW(op(*_POINTWISE_OPS).bind("last")))
def merge_reshapes_around_pointwise(build: Builder, node: Node, last: Node, result: Value) -> Value | None:
    """Reshapes on both sides of pointwise ops are one, or none."""
    chain, first = list[Node](), last
    while len(chain) < _LONGEST_POINTWISE and _is_pointwise(first):
        chain.append(first)
        first = known(first[0].producer)
    require(chain and first.op in VIEW_OPS and first.result.read_count == 1)
    x = first[0]
    for step in reversed(chain):
        (x,) = build.copy(step, x)
    return view(build, x, result.shape, like=node)


def _has_computed_target(node: Node) -> bool:
    return not all(target.is_constant for target in node.operands[1:])


@rule(op.Reshape("x").when(_has_computed_target))
def spell_reshape_target(build: Builder, node: Node, x: Value, result: Value) -> Value | None:
    """A computed target becomes a constant wherever numbers, 0 and one -1 can spell it."""
    return view(build, x, result.shape, like=node)


@rule(op.Expand("x").when(_has_computed_target))
def spell_expand_target(build: Builder, x: Value, result: Value) -> Value | None:
    """A computed Expand target becomes a constant where every size that changes is a number."""
    for entries in expand_targets(x.shape, result.shape):
        if (numbers := as_ints(entries)) is not None:
            return build.Expand(x, numbers)
    return None


@rule(op("Expand", "Tile")("x"))
def expand_to_view(build: Builder, x: Value, result: Value) -> Value | None:
    """An Expand that only adds dims of size 1 is an Unsqueeze."""
    added = result.rank - x.rank
    return view(build, x, result.shape) if result.shape == (1,) * added + x.shape else None


@rule(op.Tile("x", "repeats"))
def tile_to_expand(build: Builder, x: Value, repeats: Value) -> Value | None:
    """A Tile that repeats only dims of size 1 is an Expand, which a later op may make idle."""
    stretches = all(1 in pair for pair in zip(x.shape, repeats.elements, strict=True))
    return build.Expand(x, repeats) if stretches else None


@rule(op.Slice("x"))
def spell_slice_bounds(build: Builder, node: Node, x: Value) -> Value | None:
    """A computed start or end becomes a constant where it is a fixed distance from the end of its axis."""
    starts, ends = node.input("starts"), node.input("ends")
    if starts is None or ends is None or (starts.is_constant and ends.is_constant):
        return None
    require(all(cut.step > 0 for cut in cuts(node).values()))
    sizes, beyond = [x.shape[axis] for axis in sliced_axes(node)], RANGES[starts.dtype][1]

    def from_end(index: Dim, size: Dim) -> Dim:
        if isinstance(index, int) or low(index) < 0:
            return index
        gap = index - size
        return beyond if is_nonnegative(gap) else gap if isinstance(gap, int) else index

    spelled = {
        name: build.constant(numbers, bound.dtype)
        for name, bound in (("starts", starts), ("ends", ends))
        if not bound.is_constant and (numbers := as_ints(tuple(map(from_end, bound.elements, sizes))))
    }
    return build.copy(node, **spelled)[0] if spelled else None  # type: ignore[arg-type]


@rule(op.Split(None, "sizes"))
def spell_even_split(build: Builder, node: Node, sizes: Value) -> Replacement:
    """A Split into equal parts needs no computed sizes."""
    if sizes.is_constant or len(set(parts := split_sizes(node))) > 1:
        return None
    counts_outputs = "num_outputs" in known(node.signature).defaults
    return build.copy(node, split=None, num_outputs=len(parts) if counts_outputs else None)
