"""Casts: symbolic elements pass through where the new type holds them, or become what it makes of them."""

from collections.abc import Callable

import numpy as np
from onnx_ir import DataType

from folder.facts import fact as facts
from folder.facts.evaluation import evaluate_on
from folder.facts.fact import Fact
from folder.facts.infer.elementwise import fits
from folder.facts.node import Node
from folder.facts.outcomes import known
from folder.facts.registry import infers
from folder.ops.types import BOOL, DOUBLE, FLOAT, INT64, INTEGERS, RANGES
from folder.symbolic import algebra
from folder.symbolic.algebra import equal
from folder.symbolic.dims import Dim

_TYPES_BY_CODE = {dtype.value: dtype for dtype in DataType if dtype is not DataType.UNDEFINED}


@infers("Cast", "CastLike")
def cast(node: Node) -> Fact:
    x, to = node[0].fact, cast_target(node)
    if to is x.dtype:
        return x
    fill = x.fill if x.constant is None or node.op == "CastLike" else x.filler
    if fill is not None and (
        filled := evaluate_on(node, [fill, np.zeros((), to.numpy())][: len(node.inputs)])
    ):
        return facts.tensor(to, x.shape, fill=filled[0])
    if x.constant is not None:
        return x.like(to)
    if x.elements is not None and (convert := _conversion(x, to)):
        return facts.tensor(to, x.shape, elements=map(convert, x.elements))
    bounds = (0, 1) if x.dtype is BOOL else x.bounds
    if to in INTEGERS and bounds and all(fits(bound, to) for bound in bounds):
        return facts.tensor(to, x.shape, bounds=bounds, ramp=x.ramp)
    return x.like(to)


def cast_target(node: Node) -> DataType:
    return known(_TYPES_BY_CODE.get(node.int("to"))) if node.op == "Cast" else node[1].dtype


def _conversion(x: Fact, to: DataType) -> Callable[[Dim], Dim] | None:
    if to is BOOL:
        return lambda dim: 1 - equal(dim, 0)
    if all(fits(dim, to) for dim in x.elements or ()) or (
        to is INT64 and x.dtype in RANGES and x.dtype is not DataType.UINT64
    ):
        return lambda dim: dim
    if to is FLOAT and x.dtype is not DOUBLE:
        return algebra.as_float32
    if to in INTEGERS and x.dtype in INTEGERS:
        return lambda dim: algebra.wrapped(dim, *RANGES[to])
    return None
