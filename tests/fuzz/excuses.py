"""Runs that the spec forbids and ONNX Runtime makes all the same. `outcomes` runs a model on feeds."""

import numpy as np
import onnx
from onnx import helper

from tests.facts.audit import exposed
from tests.fuzz.specialising import options_of
from tests.harness import nodes

_SHORT_WINDOW = "short_window"
_FIRST_WITH_NEW_AVERAGES = 19


def spoiled_outputs(model, feed, outcomes):
    """ONNX Runtime joins an empty operand that has rows, and leaves garbage in them. These read that."""
    joins = [node for node in model.graph.node if node.op_type == "Concat"]
    if not joins:
        return set()
    [values] = outcomes(
        exposed(model, {name for node in joins for name in (*node.input, *node.output)}), [feed]
    )
    spoiled = set()
    for node in model.graph.node if isinstance(values, dict) else ():
        has_gaps = node in joins and values[node.output[0]].size > sum(values[x].size for x in node.input)
        reads = (name for inner in nodes(onnx.GraphProto(node=[node])) for name in inner.input)
        if has_gaps or not spoiled.isdisjoint(reads):
            spoiled.update(filter(None, node.output))
    return spoiled.intersection(value.name for value in model.graph.output)


def has_short_window(model, feed, outcomes):
    """ONNX Runtime averages an input that is shorter than the window, in another way from opset 19 on."""
    own = model.opset_import[0].version
    if (own < _FIRST_WITH_NEW_AVERAGES) == (options_of(model).get("opset", own) < _FIRST_WITH_NEW_AVERAGES):
        return False
    guarded = onnx.load_from_string(model.SerializeToString())
    bodies = [a.g for node in nodes(guarded.graph) for a in node.attribute if a.HasField("g")]
    for graph in (guarded.graph, *bodies):
        for pool in [node for node in graph.node if node.op_type == "AveragePool"]:
            graph.node.extend(_window_guard(pool))
    [outcome] = outcomes(guarded, [feed])
    return not isinstance(outcome, dict) and _SHORT_WINDOW in outcome.message


def _window_guard(pool):
    """Nodes that fail if the padded input is shorter than the window."""
    settings = {each.name: helper.get_attribute_value(each) for each in pool.attribute}
    if settings.get("auto_pad", b"").startswith(b"SAME"):
        return []
    window = (np.array(settings["kernel_shape"]) - 1) * settings.get("dilations", 1) + 1
    least = window - np.reshape(settings.get("pads", [0, 0]), (2, -1)).sum(axis=0)
    names = [f"{pool.output[0]}_{_SHORT_WINDOW}{step}" for step in range(7)]
    shape, sizes, limits, is_short, places, table, picked = names

    def constant(name, numbers):
        return helper.make_node(
            "Constant", [], [name], value=onnx.numpy_helper.from_array(np.float32(numbers))
        )

    return [
        helper.make_node("Shape", pool.input, [shape]),
        helper.make_node("Cast", [shape], [sizes], to=onnx.TensorProto.FLOAT),
        constant(limits, [0, 0, *least]),
        helper.make_node("Less", [sizes, limits], [is_short]),
        helper.make_node("Cast", [is_short], [places], to=onnx.TensorProto.INT64),
        constant(table, [0]),
        helper.make_node("Gather", [table, places], [picked], name=picked),
    ]
