"""`folder info`: what a model takes, holds and computes, as plain data."""

import heapq
from collections import Counter
from typing import Any

import onnx_ir as ir

from folder import files
from folder.facts.declared import dim_name
from folder.reports.arithmetic import multiply_adds
from folder.run.census import Census
from folder.run.sources import Source, working_model

_LARGEST = 5


def info(model: Source) -> dict[str, Any]:
    """Describes a path, a ModelProto or an onnx_ir model, without reading its large weights."""
    loaded = working_model(model)
    census = Census(loaded)
    ops, stored = census.ops, [_weight(*pair) for pair in census.weights]
    by_type: Counter[str] = Counter()
    for each in stored:
        by_type[each["type"]] += each["bytes"]
    found = {
        "ir_version": loaded.ir_version,
        "opsets": {domain or "ai.onnx": version for domain, version in loaded.opset_imports.items()},
        "inputs": [_port(x) for x in loaded.graph.inputs if loaded.ir_version >= 4 or not x.is_initializer()],
        "outputs": list(map(_port, loaded.graph.outputs)),
        "nodes": sum(ops.values()),
        "ops": ops,
        "parameters": sum(tensor.size for _, tensor in census.weights),
        "weight_bytes": by_type.total(),
        "bytes_by_type": dict(by_type.most_common()),
        "largest_weights": heapq.nlargest(_LARGEST, stored, key=lambda each: each["bytes"]),
    }
    found["multiply_adds"], found["uncounted_nodes"] = multiply_adds(loaded)
    return found


def _weight(value: ir.Value, tensor: ir.TensorProtocol) -> dict[str, Any]:
    kind, shape = tensor.dtype.name.lower(), list(tensor.shape.numpy())
    return {"name": value.name, "type": kind, "shape": shape, "bytes": files.stored_bytes(tensor)}


def _port(value: ir.Value) -> dict[str, Any]:
    dims = [dim if isinstance(dim, int) and dim >= 0 else dim_name(dim) for dim in value.shape or ()]
    return {"name": value.name, "type": _type(value.type), "shape": None if value.shape is None else dims}


def _type(kind: object) -> str:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return f"{'sequence' if isinstance(kind, ir.SequenceType) else 'optional'}({_type(kind.elem_type)})"
    return kind.dtype.name.lower() if isinstance(kind, ir.TensorType) else "unknown"
