"""What a model holds, with its subgraphs and functions."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from folder.graph import walks


def _all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    for body in (model.graph, *model.functions.values()):
        yield from walks.walk(body)


def count_ops(model: ir.Model) -> dict[str, int]:
    counts = Counter(map(walks.op_name, _all_nodes(model)))
    del counts["Constant"]
    return dict(counts.most_common())


def weights(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    """Initializers, and the tensors of Constant nodes."""
    graphs = [model.graph]
    for node in _all_nodes(model):
        graphs += walks.subgraphs(node)
        for attribute in node.attributes.values() if node.op_type == "Constant" and node.outputs else ():
            if attribute.type is ir.AttributeType.TENSOR and attribute.value is not None:
                yield node.outputs[0], attribute.value
    for graph in graphs:
        yield from ((x, x.const_value) for x in graph.initializers.values() if x.const_value is not None)
