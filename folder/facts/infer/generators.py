"""Ops that make a tensor from sizes, and those that read sizes."""

import numpy as np
import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.constant import Array
from folder.facts.contents import ramp_bounds
from folder.facts.fact import MAX_ELEMENTS, Fact, Ramp
from folder.facts.infer.reshaping import entries
from folder.facts.node import Node
from folder.facts.outcomes import Fault, Undecided, require
from folder.facts.registry import infers
from folder.ops.types import INT64, INTEGERS
from folder.symbolic.algebra import ceildiv, maximum
from folder.symbolic.dims import high, within

_NOT_FILLABLE = (ir.DataType.STRING, ir.DataType.COMPLEX64, ir.DataType.COMPLEX128)


@infers("Shape")
def shape_(node: Node) -> Fact:
    shape = node[0].fact.shape
    if shape is None:
        return facts.tensor(INT64, (node.fresh(),), bounds=(0, node.fresh()))
    sizes = [within(size, 0) for size in shape[node.int("start", 0) : node.get("end")]]
    return facts.tensor(INT64, (len(sizes),), elements=sizes if len(sizes) <= MAX_ELEMENTS else None)


@infers("Size")
def size_(node: Node) -> Fact:
    x = node[0]
    size = node.fresh() if x.fact.shape is None else within(x.size, 0)
    return facts.tensor(INT64, (), elements=None if isinstance(size, int) and size >= 2**63 else (size,))


def fill_value(node: Node) -> Array:
    """The number that a ConstantOfShape repeats, as a 0-d array."""
    attribute = node.raw.attributes.get("value")
    if attribute is None:
        return np.zeros((), np.float32)
    value = attribute.value
    if value.dtype in _NOT_FILLABLE:
        raise Fault(
            f"its value is of type {value.dtype.name.lower()}, but must be a real number or a boolean"
        )
    if value.size != 1:
        raise Fault(f"its value has {value.size} elements, but must have exactly one")
    array: Array = node.get("value")
    return array.reshape(())


@infers("ConstantOfShape")
def constant_of_shape(node: Node) -> Fact:
    fill = fill_value(node)
    try:
        sizes = entries(node, node[0])
    except Undecided:
        sizes = None
    for size in sizes or ():
        if high(size) < 0:
            raise Fault(f"its shape has the negative dim {size}")
    shape = None if sizes is None else [within(size, 0) for size in sizes]
    return facts.tensor(ir.DataType.from_numpy(fill.dtype), shape, fill=fill)


@infers("Range")
def range_(node: Node) -> Fact:
    dtype = node[0].dtype
    try:
        require(all(value.size == 1 for value in node.operands))
        start, limit, delta = (value.elements[0] for value in node.operands)
        require(dtype in INTEGERS or (start == 0 and delta == 1))  # else a float subtraction may round
        if not isinstance(delta, int) or delta == 0:
            raise Undecided
    except Undecided:
        return facts.tensor(dtype, (node.fresh(),))
    count = maximum(ceildiv(limit - start if delta > 0 else start - limit, abs(delta)), 0)
    if dtype not in INTEGERS:
        return facts.tensor(dtype, (count,))
    ramp = Ramp(start, (delta,))
    is_short = isinstance(count, int) and count <= MAX_ELEMENTS
    elements = [start + i * delta for i in range(int(high(count)))] if is_short else None
    return facts.tensor(dtype, (count,), elements=elements, bounds=ramp_bounds(ramp, (count,)), ramp=ramp)
