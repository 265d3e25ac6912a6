"""Copies of nodes and subgraphs that read other values."""

from collections.abc import Mapping

import onnx_ir as ir


def copy_declaration(source: ir.Value, target: ir.Value) -> None:
    target.type, target.shape, target.doc_string = source.type, source.shape, source.doc_string
    target.metadata_props.update(source.metadata_props)


class Cloner:
    """`images` holds each value's stand-in. A value that has none stands for itself.

    `arguments`, if given, are the attributes of a call, which replace the references to them.
    """

    def __init__(
        self,
        images: Mapping[ir.Value, ir.Value | None] | None = None,
        arguments: Mapping[str, ir.Attr] | None = None,
    ) -> None:
        self._images, self._arguments = dict(images or {}), arguments

    def image(self, value: ir.Value | None) -> ir.Value | None:
        return None if value is None else self._images.get(value, value)

    def node(self, node: ir.Node) -> ir.Node:
        """A copy that belongs to no graph yet. Later copies read its outputs."""
        return ir.Node(
            node.domain,
            node.op_type,
            [self.image(value) for value in node.inputs],
            [copy for each in node.attributes.values() if (copy := self.attribute(each)) is not None],
            overload=node.overload,
            outputs=[self._twin(value) for value in node.outputs],
            name=node.name or "",
            doc_string=node.doc_string,
            metadata_props=dict(node.metadata_props),
        )

    def attribute(self, attribute: ir.Attr) -> ir.Attr | None:
        """None for a reference to an attribute that the call leaves out."""
        if attribute.ref_attr_name is not None:
            if self._arguments is None:
                return attribute
            given = self._arguments.get(attribute.ref_attr_name)
            return given and Cloner().attribute(ir.Attr(attribute.name, given.type, given.value))
        if attribute.type is ir.AttributeType.GRAPH:
            return ir.AttrGraph(attribute.name, self._graph(attribute.value))
        if attribute.type is ir.AttributeType.GRAPHS:
            return ir.AttrGraphs(attribute.name, [self._graph(graph) for graph in attribute.value])
        return attribute

    def _graph(self, graph: ir.Graph) -> ir.Graph:
        twins = {value: self._twin(value) for value in {*graph.inputs, *graph.initializers.values()}}
        nodes = [self.node(node) for node in graph]
        return ir.Graph(
            [twins[value] for value in graph.inputs],
            [image for value in graph.outputs if (image := self.image(value)) is not None],
            nodes=nodes,
            initializers=[twins[value] for value in graph.initializers.values()],
            doc_string=graph.doc_string,
            name=graph.name,
            metadata_props=dict(graph.metadata_props),
        )

    def _twin(self, value: ir.Value) -> ir.Value:
        self._images[value] = twin = ir.Value(name=value.name, const_value=value.const_value)
        copy_declaration(value, twin)
        return twin
