"""ONNX's node tests as exporters would write them: with constant weights and settings, in a common opset."""

import contextlib
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.harness import session
from tests.node_cases import as_array, is_deterministic, node_cases

COMMON_OPSET, NEWEST_OPSET = 17, 26
TYPES = ("float32", "float16", "float64", "int32", "int64", "uint32", "uint8", "int8", "bool")
# All the operands of these are computed.
_COMBINING = (
    "Add And Attention Concat Div Einsum Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean"
)
_COMBINING += " Min Mod Mul Or Sub Sum Where Xor"


class Trial(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: dict
    wanted: list


def is_ordinary(array):
    """An accelerator makes no promise about empty tensors, infinities and NaN."""
    is_numeric = isinstance(array, np.ndarray) and array.dtype.kind in "fiub"
    return is_numeric and 0 < array.size < 200_000 and bool(np.isfinite(array).all())


def _trial(name, node, arrays, opset):
    """None unless the node is valid there, and runs on the CPU."""
    fed = list(arrays)[: None if node.op_type in _COMBINING.split() else 1]
    feed = {x: arrays[x] for x in fed}
    inputs = [
        helper.make_tensor_value_info(x, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for x, a in feed.items()
    ]
    constants = [numpy_helper.from_array(a, x) for x, a in arrays.items() if x not in feed]
    outputs = [onnx.ValueInfoProto(name=x) for x in node.output if x]
    graph = helper.make_graph([node], "g", inputs, outputs, constants)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    with contextlib.suppress(Exception):  # ONNX Runtime's errors have no common base
        onnx.checker.check_model(model := onnx.shape_inference.infer_shapes(model, True, True))
        if all(map(is_ordinary, wanted := session(model).run(None, feed))):
            return Trial(name, model, feed, wanted)
    return None


def _variants(node, arrays, opset):
    """The node with other types, and in each version of its op."""
    schema, op = onnx.defs.get_schema(node.op_type, opset), node.op_type
    kinds = {x: schema.inputs[min(n, len(schema.inputs) - 1)].type_str for n, x in enumerate(node.input)}
    data = kinds[node.input[op == "Where"]]
    for dtype in TYPES:
        cast = {x: (a if dtype[0] == "f" else np.abs(a * 3) + 1).astype(dtype) for x, a in arrays.items()}
        yield _trial(
            f"{op} of {dtype}", node, {x: (cast if kinds[x] == data else arrays)[x] for x in arrays}, opset
        )
    for version in range(opset + 1, NEWEST_OPSET + 1):
        if onnx.defs.get_schema(op, version).since_version == version:
            yield _trial(f"{op} in opset {version}", node, arrays, version)


def trials_of(op):
    is_varied = False
    for case in node_cases():
        node, *others = case.model.graph.node
        if (
            others
            or node.op_type != op
            or node.domain
            or not is_deterministic(case)
            or "expanded" in case.name
        ):
            continue
        given = zip(case.model.graph.input, case.data_sets[0][0], strict=False)
        if not (arrays := {x.name: as_array(a) for x, a in given}) or not all(
            map(is_ordinary, arrays.values())
        ):
            continue
        opsets = range(COMMON_OPSET, max(case.model.opset_import[0].version, COMMON_OPSET) + 1)
        if first := next(filter(None, (_trial(case.name, node, arrays, opset) for opset in opsets)), None):
            yield first
            if not is_varied:
                is_varied = True
                yield from filter(None, _variants(node, arrays, first.model.opset_import[0].version))
