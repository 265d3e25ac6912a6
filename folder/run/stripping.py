"""`--strip`: the doc strings and metadata that no runtime reads. Those of the model itself stay."""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from folder.graph import links, walks


def _annotated(model: ir.Model) -> Iterator[Any]:
    """The graphs, and the nodes, attributes, values and tensors that may have notes."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in graphs:
        nodes, stored = links.nodes(graph), graph.initializers.values()
        values = dict.fromkeys([*graph.inputs, *stored, *(x for node in nodes for x in node.outputs)])
        yield graph
        yield from filter(links.has_notes, nodes)
        yield from filter(links.has_notes, values)
        yield from (value.const_value for value in stored if value.const_value is not None)
        for node in filter(links.attributes, nodes):
            graphs += walks.subgraphs(node)
            for attribute in links.attributes(node).values():
                yield attribute
                if attribute.type is ir.AttributeType.TENSOR and attribute.value is not None:
                    yield attribute.value


def strippable_bytes(model: ir.Model) -> int:
    return sum(
        len(each.doc_string or "") + sum(len(key) + len(text) for key, text in _metadata(each).items())
        for each in _annotated(model)
    )


def strip(model: ir.Model) -> None:
    for each in _annotated(model):
        each.doc_string = None
        _metadata(each).clear()


def _metadata(owner: object) -> dict[str, str]:
    return getattr(owner, "metadata_props", {})  # an attribute has none
