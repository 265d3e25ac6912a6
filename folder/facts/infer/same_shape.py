"""Ops whose result has the shape of their first input, whatever the others are."""

from folder.facts import fact as facts
from folder.facts.contents import bounds_of
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.outcomes import require
from folder.facts.registry import infers
from folder.ops.traits import Trait, ops_with
from folder.ops.types import INTEGERS, RANGES
from folder.symbolic.algebra import maximum, minimum
from folder.symbolic.dims import Dim


@infers("Identity", "folder::Output")
def identity(node: Node) -> Fact:
    return node[0].fact


@infers("Clip")
def clip(node: Node) -> Fact:
    x = node[0].fact
    if x.dtype not in INTEGERS or node.opset < 11:
        return x.like()
    least, most = (
        RANGES[x.dtype][side] if (limit := node.input(name)) is None else limit.elements[0]
        for side, name in enumerate(("min", "max"))
    )

    def clipped(dim: Dim) -> Dim:
        raised = maximum(dim, least) if node.has("min") else dim
        return minimum(raised, most) if node.has("max") else raised

    if x.elements is not None:
        return facts.tensor(x.dtype, x.shape, elements=map(clipped, x.elements))
    bottom, top = bounds_of(x) or RANGES[x.dtype]
    return facts.tensor(x.dtype, x.shape, bounds=(clipped(bottom), clipped(top)))


@infers(*ops_with(Trait.KEEPS_SHAPE))
def keeps_shape(node: Node) -> Fact:
    return node[0].fact.like()


@infers("CumSum")
def cumulative_sum(node: Node) -> Fact:
    x = node[0].fact
    is_zero = x.dtype in INTEGERS and x.filler is not None and x.filler == 0
    return facts.tensor(x.dtype, x.shape, fill=x.filler if is_zero else None)


@infers("BatchNormalization", "LayerNormalization", "Dropout")
def keeps_shape_of_sole_output(node: Node) -> Fact:
    require(len(node.raw.outputs) == 1)
    return node[0].fact.like()
