"""The ways to spell a shape for Reshape and Expand."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from folder.rewriting import (
    BOOL,
    INT64,
    VIEW_OPS,
    Builder,
    Dim,
    Dims,
    Ints,
    Node,
    Value,
    all_terms,
    as_ints,
    exact_quotient,
    known,
    low,
    product,
    require,
)
from folder.rules.shapes.planner import Planner, built, vector

_FIRST_WITH_ALLOWZERO = 14
_LONGEST_CHAIN = 4


class Spelling(NamedTuple):
    entries: Dims
    allowzero: bool = False


def reshape_targets(old: Dims | None, new: Dims, opset: int) -> Iterator[Spelling]:
    """Targets that take a tensor from `old` to `new` at every size, 0 included."""
    old = old or ()
    copied = tuple(
        0 if axis < len(old) and size == old[axis] and (size == 0 or not isinstance(size, int)) else size
        for axis, size in enumerate(new)
    )

    def is_safe(axis: int, entry: Dim) -> bool:
        """Whether the entry can be 0 only where the size that a 0 copies is 0 too."""
        if low(entry) > 0 or entry == -1:
            return True
        return axis < len(old) and (
            new[axis] == old[axis] or exact_quotient(old[axis], new[axis]) is not None
        )

    spellings = [new, copied]
    for axis, entry in enumerate(copied):
        others = new[:axis] + new[axis + 1 :]  # not every tool can divide by a sum of sizes
        if not isinstance(entry, int) and all(low(size) > 0 and not _is_sum(size) for size in others):
            spellings.append((*copied[:axis], -1, *copied[axis + 1 :]))
    for entries in dict.fromkeys(spellings):
        if all(is_safe(axis, entry) for axis, entry in enumerate(entries)):
            yield Spelling(entries)
        elif entries == new and opset >= _FIRST_WITH_ALLOWZERO:
            yield Spelling(entries, allowzero=True)


def _is_sum(size: Dim) -> bool:
    return len(list(all_terms(size))) > 1


def expand_targets(old: Dims, new: Dims) -> Iterator[Dims]:
    """Targets that broadcast a tensor from `old` to `new`: a size that stays may be spelled 1."""
    padded = (1,) * (len(new) - len(old)) + old
    ones = tuple(1 if before == after else after for before, after in zip(padded, new, strict=True))
    yield new
    yield ones
    if len(old) == len(new):
        yield ones[next((axis for axis, size in enumerate(ones) if size != 1), len(ones)) :]


def sources(x: Value) -> list[Value]:
    """What `x` is a view of, the furthest first."""
    chain = [x]
    while len(chain) < _LONGEST_CHAIN and (node := chain[-1].producer) and node.op in VIEW_OPS:
        chain.append(node[0])
    return chain[::-1]


def _added_ones(short: Dims, long: Dims) -> Ints | None:
    """The axes of `long` that are 1s put into `short`, if that is all that differs."""
    added, position = [], 0
    for axis, size in enumerate(long):
        if position < len(short) and size == short[position]:
            position += 1
        elif size == 1:
            added.append(axis)
        else:
            return None
    return tuple(added) if position == len(short) else None


def view(build: Builder, x: Value, shape: Dims, like: Node | None = None) -> Value | None:
    """`x` under another shape, by at most one op with constant operands, in place of the op `like`."""
    old = x.fact.shape
    if old == shape:
        return x
    is_reshape = like is not None and like.op == "Reshape"
    if not is_reshape and (found := _without_target(build, x, shape)):
        return found
    for entries, allowzero in reshape_targets(old, shape, build.opset):
        if (numbers := as_ints(entries)) is not None:
            if like is not None and is_reshape and not allowzero:
                numbers = _with_its_wildcard(like, numbers, shape)
            return build.Reshape(x, shape=numbers, allowzero=1 if allowzero else None)
    return _without_target(build, x, shape)


def _with_its_wildcard(like: Node, target: Ints, shape: Dims) -> Ints:
    """A -1 beside copied sizes is what shows that these are not 0, so it stays for later rounds to see."""
    stated = like[1].fact.elements or ()
    if -1 in target or -1 not in stated or 0 not in target or not all(low(size) > 0 for size in shape):
        return target
    axis = stated.index(-1)
    return (*target[:axis], -1, *target[axis + 1 :])


def _without_target(build: Builder, x: Value, shape: Dims) -> Value | None:
    if (old := x.fact.shape) is None:
        return None
    if axes := _added_ones(old, shape):
        return build.Unsqueeze(x, axes=axes)
    if axes := _added_ones(shape, old):
        return build.Squeeze(x, axes=axes)
    for axis in range(len(old) + 1) if len(shape) == 2 else ():
        if (product(old[:axis]), product(old[axis:])) == shape:
            with build.tentatively():
                return build.Flatten(x, axis=axis)
    return None


def transposed(build: Builder, x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else build.Transpose(x, perm=list(perm))


def size_of(build: Builder, x: Value, axis: int) -> Value:
    """The size of an axis, as a scalar."""
    return build.Gather(build.Shape(x), x.axis(axis))


def computed_sizes(build: Builder, sizes: Dims, measured: Sequence[Value]) -> Value:
    """The sizes as a vector, computed from the shapes of `measured`."""
    planner = Planner(build.opset, inner_surcharge=0)
    for model in measured:
        planner.offer_tensor(model, model.shape, is_input=True, is_needed=True)
    return built(build, known(planner.choose([vector(*sizes)]))[1], {})


def viewed(build: Builder, x: Value, shape: Dims, measured: Sequence[Value]) -> Value:
    """`x` under another shape: by `view` if it can, or else by a Reshape to sizes that `measured` have."""
    found = view(build, x, shape)
    require(found or measured)
    return found or reshaped(build, x, shape, measured)


def reshaped(
    build: Builder, x: Value, shape: Dims, measured: Sequence[Value], target: Value | None = None
) -> Value:
    """`x` under another shape. Where no constant spells it, `target` does, or else sizes of `measured`."""
    for entries, allowzero in (spellings := list(reshape_targets(x.fact.shape, shape, build.opset))):
        if (numbers := as_ints(entries)) is not None:
            return build.Reshape(x, shape=numbers, allowzero=1 if allowzero else None)
    target = target or computed_sizes(build, shape, measured)
    for entries, allowzero in spellings:
        if entries == shape:
            return build.Reshape(x, target, allowzero=1 if allowzero else None)
    return build.Reshape(with_zeros_of(build, x, target, len(shape)), target)


def reshaped_like(build: Builder, x: Value, model: Value) -> Value:
    return reshaped(build, x, model.shape, [], build.Shape(model))


def with_zeros_of(build: Builder, x: Value, target: Value, rank: int) -> Value:
    """`x` with a size of 0 wherever `target` has one, so that a Reshape which copies that size gets it."""
    return build.Expand(build.Reshape(x, [-1, *[1] * (rank - 1)]), ones_where_not_zero(build, target))


def ones_where_not_zero(build: Builder, sizes: Value) -> Value:
    return build.Cast(build.Cast(sizes, to=BOOL.value), to=INT64.value)
