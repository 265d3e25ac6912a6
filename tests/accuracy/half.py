"""Runs a model in true float16, as a GPU does: each op computes in float32, and its result is rounded.

On a CPU, ONNX Runtime leaves out the rounding between two float16 ops, and with it every overflow.
"""

import onnx

from tests.harness import session


def half_session(model):
    model = onnx.shape_inference.infer_shapes(model)
    _round_results(model.graph)
    return session(model)


def _round_results(graph):
    """The runtime does run Identity in float16, unless it stands alone among ops that it widens."""
    declared = (*graph.value_info, *graph.output)
    halves = {x.name for x in declared if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _round_results(attribute.g)
        for index, name in enumerate(node.output):
            if name in halves:
                node.output[index] = f"{name}/computed"
                nodes.append(onnx.helper.make_node("Identity", [f"{name}/computed"], [f"{name}/rounded"]))
                nodes.append(onnx.helper.make_node("Identity", [f"{name}/rounded"], [name]))
    del graph.node[:]
    graph.node.extend(nodes)
