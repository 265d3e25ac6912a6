"""Ops that read or write at indices."""

from folder.facts import fact as facts
from folder.facts.contents import is_short, selection
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.outcomes import Fault, known, require
from folder.facts.registry import infers
from folder.facts.value import Value
from folder.ops.traits import Trait, ops_with
from folder.ops.types import INT64
from folder.symbolic.dims import high, low, product, within


def _check_range(what: str, least: float, most: float, size: int) -> None:
    if least < -size or most >= size:
        allowed = f"the allowed range is [{-size}, {size - 1}]" if size else "there is none to choose from"
        raise Fault(f"{what} {least if least < -size else most} is out of range: {allowed}")


def _check_indices(indices: Value, size: int) -> None:
    if elements := indices.fact.elements:
        _check_range("index", min(map(high, elements)), max(map(low, elements)), size)
    elif indices.fact.filler is not None and indices.is_constant and indices.size != 0:
        _check_range("index", int(indices.fact.filler), int(indices.fact.filler), size)
    elif indices.fact.constant is not None and indices.fact.constant.tensor is not None and indices.size != 0:
        _check_range("index", indices.array.min(), indices.array.max(), size)


@infers("Gather")
def gather(node: Node) -> Fact:
    data, indices, axis = node[0].fact, node[1].fact, node.int("axis")
    if data.shape is None:
        return selection(node, None)
    _check_range("axis", axis, axis, len(data.shape))
    axis %= len(data.shape)
    if isinstance(size := data.shape[axis], int):
        _check_indices(node[1], size)
    if indices.shape is None:
        return selection(node, None)
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    positions = facts.as_ints(indices.elements)
    if data.elements is not None and positions is not None and len(data.shape) == 1:
        return facts.tensor(data.dtype, shape, elements=[data.elements[index] for index in positions])
    return selection(node, shape)


@infers("GatherElements")
def gather_elements(node: Node) -> Fact:
    return selection(node, node[1].fact.shape)


@infers("GatherND")
def gather_nd(node: Node) -> Fact:
    require(node[1].rank)
    *outer, depth = node[1].shape
    skipped = known(facts.as_ints((depth,)))[0] + node.int("batch_dims", 0)
    require(skipped <= node[0].rank)
    return selection(node, (*outer, *node[0].shape[skipped:]))


@infers(*ops_with(Trait.SCATTERS))
def scatter(node: Node) -> Fact:
    x = node[0].fact
    overwrites = node.text("reduction", "none") == "none"
    return selection(node, x.shape, (0, 2)) if overwrites and is_short(x.shape) else x.like()


@infers("NonZero")
def nonzero(node: Node) -> Fact:
    shape = node[0].fact.shape
    if not shape:  # of a scalar, the spec and ONNX Runtime give different shapes
        return facts.tensor(INT64, (node.fresh(), node.fresh()))
    return facts.tensor(INT64, (len(shape), node.fresh(0, high(product(shape)))))


@infers("TopK")
def top_k(node: Node) -> list[Fact]:
    shape, axis = list(node[0].shape), node[0].axis(node.int("axis"))
    count = node.dims("K")[0] if node.input("K") else node.int("K")
    require(high(count) >= 0)
    size, shape[axis] = shape[axis], within(count, 0)
    return [facts.tensor(node[0].fact.dtype, shape), facts.tensor(INT64, shape, bounds=(0, size - 1))]


@infers("OneHot")
def one_hot(node: Node) -> Fact:
    shape, axis = list(node[0].shape), node.int("axis")
    require(-len(shape) - 1 <= axis <= len(shape) and len(node[1].elements) == 1)
    require(high(depth := node[1].elements[0]) > 0)
    shape.insert(axis % (len(shape) + 1), within(depth, 0))
    return facts.tensor(node[2].fact.dtype, shape)
