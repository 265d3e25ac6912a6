"""Finds the first layer whose result in a converted model is too far from the original's."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from folder.checking.differences import measure
from folder.checking.graphs import Array, Tape
from folder.graph.walks import describe
from folder.ops.types import FLOAT

_SAMPLE = "folder_sample_of_"
_PLACES = np.arange(2048, dtype=np.int64) * 1_000_003  # modulo a size, they are spread over the whole tensor
_LEAST_FILL = 1e4


def shared_layers(original: ir.Model, converted: ir.Model) -> dict[str, ir.Node]:
    """The float values that both models compute under one name, with the converted model's nodes."""
    ours = {value.name for node in original.graph if node.inputs for value in node.outputs}
    return {
        value.name: node
        for node in converted.graph
        for value in node.outputs
        if value.name and value.name in ours and isinstance(value.type, ir.TensorType)
        if value.type.dtype.is_floating_point()
    }


def add_samples(names: Collection[str], model: ir.Model) -> bool:
    """Makes outputs of some elements of each named value: all of them together might not fit in memory."""
    graph, shared = model.graph, Tape("folder_sample")
    places, flat, one = (shared.constant(np.array(each, np.int64)) for each in (_PLACES, [-1], 1))
    zero = shared.constant(np.zeros(1, np.float32))
    for node in list(graph):
        tape = Tape("folder_sample")
        for value in (value for value in node.outputs if value.name in names):
            elements = tape.add("Reshape", tape.add("Cast", value, to=FLOAT), flat)
            size = tape.add("Add", tape.add("Size", elements), one)  # with a 0 at its end, none is empty
            within = tape.add("Sub", places, tape.add("Mul", tape.add("Div", places, size), size))
            sample = tape.add("Gather", tape.add("Concat", elements, zero, axis=0), within)
            sample.name, sample.type = f"{_SAMPLE}{value.name}", ir.TensorType(FLOAT)
            graph.outputs.append(sample)
        tape.insert_after(node)
    graph.insert_before(graph[0], shared.nodes)
    return True


def first_drift(
    layers: Mapping[str, ir.Node], wanted: Mapping[str, Array], found: Mapping[str, Array], share: float
) -> str | None:
    for name, node in layers.items():
        ours, theirs = wanted[_SAMPLE + name], found[_SAMPLE + name]
        counts = ~(np.maximum(ours, theirs) <= -_LEAST_FILL)  # a mask's fill is meant to change
        if not (difference := measure(name, ours[counts], theirs[counts], share)).is_tolerated:
            return f"the first layer that drifts is {describe(node)}, with {difference}"
    return None
