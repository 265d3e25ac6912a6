"""Whatever `has_kernel` lets a rewrite bring in, ONNX Runtime must be able to load."""

import onnx
import onnxruntime as ort
import pytest
from onnx import helper
from onnx_ir import DataType

from folder.targets.reference import _FIRST_OPSETS, _TYPES, has_kernel

OPSETS = range(7, 25)
ATTRIBUTES = {"to": 1, "axis": 0, "axes": [0], "starts": [0], "ends": [1], "pads": [0, 0], "num_outputs": 1}


def one_node(schema, dtype, opset):
    """The op on inputs of unknown shape, or None if its schema does not allow the type."""
    formals = [f for f in schema.inputs if f.option != f.option.Optional]
    data, name = formals[schema.name == "Where"], f"tensor({dtype.name.lower()})"
    if name not in data.types:
        return None

    def type_of(formal):
        if formal.type_str == data.type_str:
            return dtype
        choices = ("int64", "bool", dtype.name.lower(), "float")
        other = next(t for t in choices if f"tensor({t})" in formal.types)
        return DataType[other.upper()]

    inputs = [helper.make_tensor_value_info(f.name, type_of(f), None) for f in formals]
    settings = {k: ATTRIBUTES[k] for k, a in schema.attributes.items() if a.required or k == "num_outputs"}
    node = helper.make_node(schema.name, [f.name for f in formals], ["result"], **settings)
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name="result")])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def loads(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:  # ONNX Runtime's errors have no common base
        return False
    return True


@pytest.mark.parametrize("op", sorted(_TYPES))
def test_the_runtime_has_every_kernel_that_is_promised(op):
    tried = {}  # a runtime picks its kernel by the version of the op, which several opsets share
    for opset in (opset for opset in OPSETS if onnx.defs.has(op, opset)):
        schema = onnx.defs.get_schema(op, opset)
        for dtype in (dtype for dtype in DataType if has_kernel(op, dtype, opset)):
            if (key := (schema.since_version, dtype)) not in tried and (
                made := one_node(schema, dtype, opset)
            ):
                tried[key] = loads(made)
    assert tried
    assert not [key for key, has_loaded in tried.items() if not has_loaded]


@pytest.mark.parametrize(("op", "dtype"), list(_FIRST_OPSETS))
def test_no_kernel_is_promised_before_it_exists(op, dtype):
    opset = _FIRST_OPSETS[op, dtype]
    assert has_kernel(op, dtype, opset)
    assert not has_kernel(op, dtype, opset - 1)
    assert not loads(one_node(onnx.defs.get_schema(op, opset - 1), dtype, opset - 1))
