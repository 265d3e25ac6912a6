"""What holds of a value that may come from several places: branches, iterations, a sequence's slots."""

from collections.abc import Callable, Sequence

from folder.facts import fact as facts
from folder.facts.constant import SMALL_BYTES
from folder.facts.evaluation import stored_size
from folder.facts.fact import UNKNOWN, Fact, Kind
from folder.facts.node import Node
from folder.facts.outcomes import known
from folder.symbolic.dims import Dim, Dims, symbols

JoinDims = Callable[[Dim, Dim], Dim | None]


def same_dim(a: Dim, b: Dim) -> Dim | None:
    return a if a == b else None


def is_older(dim: Dim, mark: int) -> bool:
    """Whether all its symbols were born before the mark, and so outside a subgraph entered since."""
    return all(symbol.serial < mark for symbol in symbols(dim))


def only_type(fact: Fact, node: Node) -> Fact:
    """The fact with nothing left but its type."""
    if fact.kind is Kind.OPTIONAL:
        return facts.optional(node.fresh(0, 1), only_type(known(fact.item), node))
    if fact.kind is Kind.SEQUENCE:
        return facts.sequence(node.fresh(), only_type(known(fact.item), node))
    return facts.tensor(fact.dtype, None) if fact.kind is Kind.TENSOR else UNKNOWN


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
    if Kind.UNKNOWN in (a.kind, b.kind):
        return UNKNOWN
    if Kind.OPTIONAL in (a.kind, b.kind):
        return _join_optionals(_as_optional(a), _as_optional(b), strictly, loosely)
    if a.kind is not b.kind:
        return UNKNOWN
    if a.kind is Kind.SEQUENCE:
        return _join_sequences(a, b, strictly, loosely)
    if same_constant(a, b) and not a.is_symbolic:
        return a
    shape = _join_all(a.shape, b.shape, loosely)
    elements = _join_all(a.elements, b.elements, strictly) if a.shape == b.shape else None
    return facts.tensor(a.dtype or b.dtype, shape, elements=elements)


def _as_optional(fact: Fact) -> Fact:
    """Runtimes pass a plain value where an optional is declared."""
    return fact if fact.kind is Kind.OPTIONAL else facts.optional(1, fact)


def _items(a: Fact, b: Fact) -> tuple[Fact, Fact]:
    """What an empty container says of its elements holds of none, so the other's word counts twice."""
    return known(b.item if a.count == 0 else a.item), known(a.item if b.count == 0 else b.item)


def _join_optionals(a: Fact, b: Fact, strictly: JoinDims, loosely: JoinDims) -> Fact:
    presence = loosely(a.count, b.count)
    return UNKNOWN if presence is None else facts.optional(presence, join(*_items(a, b), strictly, loosely))


def _join_sequences(a: Fact, b: Fact, strictly: JoinDims, loosely: JoinDims) -> Fact:
    if (length := loosely(a.count, b.count)) is None:
        return UNKNOWN
    item = join(*_items(a, b), strictly, strictly)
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
