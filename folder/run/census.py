"""What a model holds, with its subgraphs and functions."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from folder.graph import links, walks


def _all_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for body in (model.graph, *model.functions.values()) for node in walks.walk(body)]


def count_ops(model: ir.Model) -> dict[str, int]:
    counts = Counter(map(walks.op_name, _all_nodes(model)))
    del counts["Constant"]
    return dict(counts.most_common())


def weights(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    """Initializers, and the tensors of Constant nodes."""
    graphs = [model.graph]
    for node in filter(links.attributes, _all_nodes(model)):
        graphs += walks.subgraphs(node)
        for attribute in links.attributes(node).values() if node.op_type == "Constant" and node.outputs else ():
            if attribute.type is ir.AttributeType.TENSOR and attribute.value is not None:
                yield node.outputs[0], attribute.value
    for graph in graphs:
        yield from ((x, x.const_value) for x in graph.initializers.values() if x.const_value is not None)
