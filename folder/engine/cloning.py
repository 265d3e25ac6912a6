"""Copies of nodes and subgraphs that read other values."""

from __future__ import annotations

import onnx_ir as ir

from folder.engine.opening import copy_declaration

Images = dict[ir.Value, ir.Value]  # each value's stand-in; one that has none stands for itself


def _twin(value: ir.Value, images: Images) -> ir.Value:
    images[value] = twin = ir.Value(name=value.name, const_value=value.const_value)
    copy_declaration(value, twin)
    return twin


def clone_node(node: ir.Node, images: Images) -> ir.Node:
    """A copy that belongs to no graph yet. Its outputs are entered in `images`."""
    return ir.Node(
        node.domain,
        node.op_type,
        [None if value is None else images.get(value, value) for value in node.inputs],
        [clone_attribute(attribute, images) for attribute in node.attributes.values()],
        overload=node.overload,
        outputs=[_twin(value, images) for value in node.outputs],
        name=node.name or "",
        doc_string=node.doc_string,
        metadata_props=dict(node.metadata_props),
    )


def clone_attribute(attribute: ir.Attr, images: Images) -> ir.Attr:
    if attribute.type is ir.AttributeType.GRAPH and not attribute.is_ref():
        return ir.AttrGraph(attribute.name, clone_graph(attribute.value, images))
    if attribute.type is ir.AttributeType.GRAPHS and not attribute.is_ref():
        return ir.AttrGraphs(attribute.name, [clone_graph(graph, images) for graph in attribute.value])
    return attribute


def clone_graph(graph: ir.Graph, images: Images) -> ir.Graph:
    for value in dict.fromkeys([*graph.inputs, *graph.initializers.values()]):
        _twin(value, images)
    nodes = [clone_node(node, images) for node in graph]
    return ir.Graph(
        [images[value] for value in graph.inputs],
        [images[value] for value in graph.outputs],
        nodes=nodes,
        initializers=[images[value] for value in graph.initializers.values()],
        doc_string=graph.doc_string,
        name=graph.name,
        metadata_props=dict(graph.metadata_props),
    )
