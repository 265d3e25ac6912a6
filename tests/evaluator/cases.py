"""ONNX's node tests as calls of the evaluator, and variations on them."""

import random
from dataclasses import replace

import numpy as np
import onnx

from tests.evaluator.runtime import Op
from tests.evaluator.samples import LAST_OPSET, SCHEMAS
from tests.node_cases import as_array

LEFT_TO_THE_ENGINE = {
    "Constant",
    "Shape",
    "Size",
    "If",
    "Loop",
    "Scan",
    "OptionalGetElement",
    "OptionalHasElement",
}


SWITCHES = {onnx.AttributeProto.INT: [0, 1, 2, 3], onnx.AttributeProto.FLOAT: [0.5, 2.0]}


def plain(value):
    if isinstance(value, list):
        return tuple(map(plain, value))
    return value.decode() if isinstance(value, bytes) else as_array(value)


def is_one_tensor_op(case):
    graph = case.model.graph
    return (
        len(graph.node) == 1
        and graph.node[0].op_type not in LEFT_TO_THE_ENGINE
        and graph.node[0].domain in ("", "ai.onnx.ml")
        and all(entry.version >= 7 for entry in case.model.opset_import if not entry.domain)
        and all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))
    )


def as_op(case):
    graph = case.model.graph
    (node,) = graph.node
    feeds = {
        value.name: as_array(data) for value, data in zip(graph.input, case.data_sets[0][0], strict=True)
    }
    opset = next(entry.version for entry in case.model.opset_import if entry.domain == node.domain)
    attributes = {each.name: plain(onnx.helper.get_attribute_value(each)) for each in node.attribute}
    return Op(
        node.op_type,
        opset,
        [feeds.get(name) for name in node.input],
        attributes,
        len(node.output),
        node.domain,
    )


def variations(ops, count):
    """Calls of one op at any of its versions, with other floats and with attributes swapped among them."""
    draw = random.Random(ops[0].op_type)
    numbers = np.random.default_rng(draw.getrandbits(32))
    versions = sorted(
        {max(each.since_version, 7) for each in SCHEMAS[ops[0].op_type]} & {*range(LAST_OPSET + 1)}
    )
    for _ in range(count if versions else 0):
        op, other = draw.choice(ops), draw.choice(ops)
        opset = op.opset if op.domain else draw.choice(versions)
        known = onnx.defs.get_schema(op.op_type, opset, op.domain).attributes
        borrowed = {name: value for name, value in other.attributes.items() if draw.random() < 0.3}
        attributes = {name: value for name, value in (op.attributes | borrowed).items() if name in known}
        dtype = draw.choice([np.float32, np.float32, np.float64, np.float16])
        inputs = [_perturbed(array, dtype, numbers) for array in op.inputs]
        yield replace(op, opset=opset, inputs=inputs, attributes=attributes)


def _perturbed(array, dtype, numbers):
    if array is None or array.dtype != np.float32:
        return array
    with np.errstate(over="ignore"):
        return np.asarray(array * numbers.uniform(0.5, 1.5, array.shape), dtype)


def modes(ops, count):
    """Variations with any number of the op's outputs, and each switch at any setting."""
    draw = random.Random(ops[0].op_type)
    settings = {}
    for op in ops:
        for name, value in op.attributes.items():
            settings.setdefault(name, []).append(value)
    for op in variations(ops, count):
        schema, attributes = onnx.defs.get_schema(op.op_type, op.opset, op.domain), dict(op.attributes)
        for name, declared in sorted(schema.attributes.items()):
            choices = settings.get(name, []) + SWITCHES.get(declared.default_value.type, [])
            if choices and draw.random() < 0.3:
                attributes[name] = draw.choice(choices)
        outputs = draw.randint(max(schema.min_output, 1), schema.max_output)
        yield replace(op, attributes=attributes, output_count=outputs)
