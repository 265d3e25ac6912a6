"""Small models for the tests of the file layer."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT


def info(name, dtype=FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


def weight(name, size=2048, start=0):
    return numpy_helper.from_array(np.arange(start, start + size, dtype=np.float32), name)


def graph_of(nodes, inputs=(), outputs=("y",), initializers=(), **options):
    inputs, outputs = ([info(v) if isinstance(v, str) else v for v in side] for side in (inputs, outputs))
    return helper.make_graph(nodes, "g", inputs, outputs, initializers, **options)


def model_of(*parts, functions=(), **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    graph = graph_of(*parts, **options)
    return helper.make_model(
        graph, ir_version=min(11, onnx.IR_VERSION), opset_imports=opsets, functions=functions
    )


def node(op, inputs="", outputs="y", **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["x"], ["y"], nodes, opsets, **options)


def weighted(start=0, size=2048):
    """A model whose output is its one weight."""
    return model_of([node("Identity", "w")], initializers=[weight("w", size, start)])


def weights_everywhere():
    """Five weights: an initializer, packed floats, a Constant, one in a branch, and one in a function."""
    packed = helper.make_tensor("packed", FLOAT, [2048], np.arange(2048) / 3)
    then = graph_of([node("Neg", "inner", "t")], outputs=["t"], initializers=[weight("inner", start=3)])
    otherwise = graph_of([node("Neg", "w", "e")], outputs=["e"])
    nodes = [
        node("Constant", outputs="c", value=weight("", start=1)),
        node("Constant", outputs="yes", value=numpy_helper.from_array(np.array(True))),
        node("If", "yes", "branch", then_branch=then, else_branch=otherwise),
        node("Sum", "w packed c branch", "sum"),
        node("Shift", "sum", domain="local"),
    ]
    shift = function("Shift", [node("Constant", outputs="k", value=weight("", start=2)), node("Add", "x k")])
    return model_of(nodes, initializers=[weight("w"), packed], functions=[shift])


def external(tensor, location, **entries):
    """The tensor, with its data said to be in a file."""
    result = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    result.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        result.external_data.add(key=key, value=str(value))
    return result


def sparse(name, indices, dims=(2, 3)):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), dims)


def nested_ifs(depth):
    """Built in place, as protobuf refuses to copy a message that is too deep."""
    model = model_of([], [info("c", TensorProto.BOOL, [])], outputs=[])
    graph = model.graph
    for level in range(depth):
        graph.output.append(info(f"y{level}", shape=[1]))
        branching = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        graph = branching.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.node.append(node("Constant", value_floats=[1.0]))
    graph.output.append(info("y", shape=[1]))
    return model


def write(path, model):
    path.write_bytes(model.SerializeToString())
    return path


def run(model):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, {})[0]
