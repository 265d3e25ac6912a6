"""Optionals and sequences."""

import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.fact import UNKNOWN, Fact, Kind
from folder.facts.joins import common_item
from folder.facts.node import Node
from folder.facts.outcomes import Fault, Undecided, known, require
from folder.facts.registry import infers
from folder.ops.types import BOOL, FLOAT, INT64
from folder.symbolic.algebra import ceildiv
from folder.symbolic.dims import Dim, Dims, low, total, within

MAX_ITEMS = 256  # sequences up to this length are tracked element by element


@infers("Optional")
def optional(node: Node) -> Fact:
    if node.operands:
        return facts.optional(1, node[0].fact)
    if not node.has("type"):
        raise Fault("it has neither an input nor a type")
    return facts.optional(0, node.scope.analysis.declarations.of_type(node.get("type").type))


def presence(fact: Fact) -> Dim:
    require(fact.kind is not Kind.UNKNOWN)
    return fact.count if fact.kind is Kind.OPTIONAL else 1


@infers("OptionalHasElement")
def has_element(node: Node) -> Fact:
    if node.operands and node[0].fact.kind is Kind.UNKNOWN:
        return facts.tensor(BOOL, ())
    return facts.tensor(BOOL, (), elements=[within(presence(node[0].fact), 0, 1) if node.operands else 0])


@infers("OptionalGetElement")
def get_element(node: Node) -> Fact:
    fact = node[0].fact
    if presence(fact) == 0:
        raise Fault("its optional is always empty")
    node.teach_equal(presence(fact), 1)
    return known(fact.item) if fact.kind is Kind.OPTIONAL else fact


def _listed(items: list[Fact], item_if_empty: Fact) -> Fact:
    item = common_item(items) if items else item_if_empty
    return facts.sequence(len(items), item, items if len(items) <= MAX_ITEMS else None)


def _sequence(node: Node) -> tuple[Fact, Fact]:
    fact = node[0].fact
    require(fact.kind is Kind.SEQUENCE)
    return fact, known(fact.item)


def position(node: Node) -> int:
    """The constant position, counted from the front, that an op names in a sequence of known length."""
    length, given, inserts = node[0].fact.count, node.input("position"), node.op == "SequenceInsert"
    if not isinstance(length, int):
        raise Undecided
    index = length - 1 + inserts if given is None else int(given.scalar)
    require(-length <= index < length + inserts and (length or inserts))
    return index + length if index < 0 else index


def _tracked(node: Node) -> tuple[tuple[Fact, ...], int] | None:
    """The elements of an op's sequence and the op's position in it, where both are known."""
    try:
        return known(node[0].fact.items), position(node)
    except Undecided:
        return None


@infers("SequenceEmpty")
def empty(node: Node) -> Fact:
    return _listed([], facts.tensor(ir.DataType(node.int("dtype", FLOAT)), None))


@infers("SequenceConstruct")
def construct(node: Node) -> Fact:
    return _listed([value.fact for value in node.operands], UNKNOWN)


@infers("SequenceInsert")
def insert(node: Node) -> Fact:
    (fact, item), new = _sequence(node), node[1].fact
    item = new if fact.count == 0 else common_item([item, new])
    if (tracked := _tracked(node)) is None or len(tracked[0]) >= MAX_ITEMS:
        return facts.sequence(fact.count + 1, item)
    items, index = tracked
    return facts.sequence(fact.count + 1, item, [*items[:index], new, *items[index:]])


@infers("SequenceErase")
def erase(node: Node) -> Fact:
    fact, item = _sequence(node)
    require(fact.count != 0)
    if (tracked := _tracked(node)) is None:
        return facts.sequence(within(fact.count - 1, 0), item)
    items, index = tracked
    return _listed([*items[:index], *items[index + 1 :]], item)


@infers("SequenceAt")
def at(node: Node) -> Fact:
    tracked = _tracked(node)
    return _sequence(node)[1] if tracked is None else tracked[0][tracked[1]]


@infers("SequenceLength")
def length(node: Node) -> Fact:
    return facts.tensor(INT64, (), elements=[within(_sequence(node)[0].count, 0)])


def piece_sizes(node: Node) -> Dims:
    """The size of each piece of a SplitToSequence, where their number is known."""
    size, split = node[0].shape[node[0].axis(node.int("axis"))], node.input("split")
    if split is not None and split.rank:
        require(all(low(part) >= 0 for part in split.elements))
        require(not isinstance(gap := total(split.elements) - size, int) or not gap)
        return split.elements
    chunk = 1 if split is None else split.scalar
    if not isinstance(size, int) or chunk <= 0 or size > chunk * MAX_ITEMS:
        raise Undecided
    return tuple(min(chunk, size - start) for start in range(0, size, chunk))


@infers("SplitToSequence")
def split_to_sequence(node: Node) -> Fact:
    x, split = node[0], node.input("split")
    axis, unshaped = x.axis(node.int("axis")), facts.tensor(x.fact.dtype, None)
    keeps_axis = bool(node.int("keepdims"))
    # With a scalar `split`, ONNX Runtime heeds `keepdims` and the spec does not.
    if split is not None and not keeps_axis and not split.rank:
        return facts.sequence(node.fresh(), unshaped)

    def piece(size: Dim) -> Fact:
        middle = [size] if keeps_axis or split is not None else []
        return facts.tensor(x.fact.dtype, (*x.shape[:axis], *middle, *x.shape[axis + 1 :]))

    try:
        return _listed([piece(size) for size in piece_sizes(node)], unshaped)
    except Undecided:
        if split is None:
            return facts.sequence(x.shape[axis], piece(1))
        require(not split.rank and split.scalar > 0)
        return facts.sequence(
            ceildiv(x.shape[axis], split.scalar), piece(1) if split.scalar == 1 else unshaped
        )


@infers("ConcatFromSequence")
def concat_from_sequence(node: Node) -> Fact:
    (fact, item), axis, stacks = _sequence(node), node.int("axis"), bool(node.int("new_axis"))
    shapes = [known(each.shape) for each in fact.items or (item,)]
    rank = len(shapes[0]) + stacks
    require(-rank <= axis < rank and all(len(shape) == len(shapes[0]) for shape in shapes))
    axis %= rank
    shape = [sizes[0] if len(set(sizes)) == 1 else node.fresh() for sizes in zip(*shapes, strict=True)]
    if stacks:
        shape.insert(axis, fact.count)
    else:
        shape[axis] = total(each[axis] for each in shapes) if fact.items else shape[axis] * fact.count
    return facts.tensor(item.dtype, shape)
