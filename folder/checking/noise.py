"""Moves numbers by one unit in the last place, to learn how much a model amplifies rounding."""

from typing import Any

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import all_nodes

_FLOATS = (np.float16, np.float32, np.float64)


def nudge(value: Any, seed: int) -> Any:
    """Round numbers stay: they are ids, counts, masks and scales, which no rewrite rounds."""
    if isinstance(value, list):
        return [nudge(item, seed) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype not in _FLOATS:
        return value
    upward = np.random.default_rng([seed, value.size]).integers(2, size=value.shape, dtype=bool)
    infinity = value.dtype.type(np.inf)
    with np.errstate(all="ignore"):
        is_rounded = np.abs(np.fmod(value, 2.0**-8)) > 0
        return np.where(is_rounded, np.nextafter(value, np.where(upward, infinity, -infinity)), value)


def nudge_weights(model: ir.Model, seed: int) -> bool:
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = _nudged(value.const_value, seed)
    for node in all_nodes(model):
        attribute = node.attributes.get("value")
        if node.op_type == "Constant" and attribute is not None and not attribute.is_ref():
            node.attributes.add(ir.AttrTensor("value", _nudged(attribute.as_tensor(), seed)))
    return True


def _nudged(tensor: ir.TensorProtocol, seed: int) -> ir.TensorProtocol:
    if tensor.dtype.numpy() not in _FLOATS:
        return tensor
    shape = ir.Shape(tensor.shape.numpy())
    return ir.LazyTensor(
        lambda: ir.Tensor(nudge(tensor.numpy(), seed)), tensor.dtype, shape, name=tensor.name
    )
