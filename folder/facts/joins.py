"""What holds of a value that may come from several places: branches, iterations, a sequence's slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from folder.facts import fact as facts
from folder.facts.constant import SMALL_BYTES
from folder.facts.dims import Dim, Dims
from folder.facts.evaluation import stored_size
from folder.facts.fact import UNKNOWN, Fact, Kind

JoinDims = Callable[[Dim, Dim], Dim | None]


def same_dim(a: Dim, b: Dim) -> Dim | None:
    return a if a == b else None


def _join_all(a: Dims | None, b: Dims | None, join_dims: JoinDims) -> list[Dim] | None:
    if a is None or b is None or len(a) != len(b):
        return None
    joined = [dim for pair in zip(a, b, strict=True) if (dim := join_dims(*pair)) is not None]
    return joined if len(joined) == len(a) else None


def same_constant(a: Fact, b: Fact) -> bool:
    if a.constant is None or b.constant is None or a.dtype is not b.dtype or a.shape != b.shape:
        return False
    if a.constant is b.constant:
        return True
    if (stored_size(a) or 0) > SMALL_BYTES or (x := a.constant.array()) is None or x.dtype == object:
        return False
    return (y := b.constant.array()) is not None and x.tobytes() == y.tobytes()


def join(a: Fact, b: Fact, strictly: JoinDims, loosely: JoinDims) -> Fact:
    """What holds of both. `strictly` gives a dim that both equal, or None; `loosely` may invent a symbol."""
    if Kind.OPTIONAL in (a.kind, b.kind):
        # Runtimes pass a plain value where an optional is declared, and the reverse.
        (count_a, item_a), (count_b, item_b) = (
            (side.count, side.item or UNKNOWN) if side.kind is Kind.OPTIONAL else (1, side) for side in (a, b)
        )
        presence = loosely(count_a, count_b)
        if presence is None or Kind.UNKNOWN in (a.kind, b.kind):
            return UNKNOWN
        item_a, item_b = (item_b if count_a == 0 else item_a), (item_a if count_b == 0 else item_b)
        return facts.optional(presence, join(item_a, item_b, strictly, loosely))
    if a.kind is not b.kind or a.kind is Kind.UNKNOWN:
        return UNKNOWN
    if a.kind is Kind.SEQUENCE:
        return _join_sequences(a, b, strictly, loosely)
    if same_constant(a, b) and not a.is_symbolic:
        return a
    shape = _join_all(a.shape, b.shape, loosely)
    elements = _join_all(a.elements, b.elements, strictly) if a.shape == b.shape else None
    return facts.tensor(a.dtype or b.dtype, shape, elements=elements)


def _join_sequences(a: Fact, b: Fact, strictly: JoinDims, loosely: JoinDims) -> Fact:
    if (length := loosely(a.count, b.count)) is None:
        return UNKNOWN
    item_a, item_b = (a.item if a.count != 0 else b.item), (b.item if b.count != 0 else a.item)
    item = join(item_a or UNKNOWN, item_b or UNKNOWN, strictly, strictly)
    if a.items is None or b.items is None or len(a.items) != len(b.items):
        return facts.sequence(length, item)
    return facts.sequence(
        length, item, [join(x, y, strictly, loosely) for x, y in zip(a.items, b.items, strict=True)]
    )


def common_item(items: Sequence[Fact]) -> Fact:
    """What holds of every element of a sequence."""
    item = items[0]
    for other in items[1:]:
        item = join(item, other, same_dim, same_dim)
    return item
