"""What a model holds, with its subgraphs and functions."""

from collections import Counter

import onnx_ir as ir

from folder import files
from folder.graph import links, walks


class Census:
    """`ops` counts all nodes but Constant. `weights` are the initializers and what Constant nodes hold."""

    def __init__(self, model: ir.Model) -> None:
        nodes = [node for body in (model.graph, *model.functions.values()) for node in walks.walk(body)]
        counts = Counter(map(walks.op_name, nodes))
        del counts["Constant"]
        self.ops = dict(counts.most_common())
        self.weights: list[tuple[ir.Value, ir.TensorProtocol]] = []
        graphs = [model.graph]
        for node in filter(links.attributes, nodes):
            graphs += walks.subgraphs(node)
            for each in (
                links.attributes(node).values() if node.op_type == "Constant" and node.outputs else ()
            ):
                if each.type is ir.AttributeType.TENSOR and each.value is not None:
                    self.weights.append((node.outputs[0], each.value))
        for graph in graphs:
            self.weights += (
                (x, x.const_value) for x in graph.initializers.values() if x.const_value is not None
            )
        self.weight_bytes = sum(files.stored_bytes(tensor) for _, tensor in self.weights)
