"""Brings a graph into the form that rules work on: ports on its outputs, and one pool of constants."""

from collections.abc import Collection, Iterator

import onnx_ir as ir

from folder import files
from folder.engine.editor import Editor
from folder.graph import links, walks
from folder.graph.cloning import copy_declaration
from folder.ops.schemas import Operators

IDENTITY_TAKES_SEQUENCES = 14  # from this opset on


def editable_graphs(graph: ir.Graph, operators: Operators) -> Iterator[ir.Graph]:
    """The graph and its subgraphs, but for those of unknown ops, which may mean anything."""
    yield graph
    for node in filter(links.attributes, links.nodes(graph)):
        if operators.is_control_flow(node):
            for body in walks.subgraphs(node):
                yield from editable_graphs(body, operators)


def open_graph(graph: ir.Graph, operators: Operators, keep: Collection[str] = ()) -> Editor:
    editor = Editor(graph, operators)
    bodies = list(editable_graphs(graph, operators))
    editor.keep(keep)
    values = {value for node in walks.walk(graph) for side in links.ends(node) for value in side}
    editor.names = {value.name for value in values if value is not None}
    for body in bodies:
        add_ports(body, list(body.outputs), declared=True)
        if operators.opset < IDENTITY_TAKES_SEQUENCES:
            _skip_sequence_copies(body)
    _pool_constants(bodies, editor, keep)
    for body in reversed(bodies):
        editor.remove(filter(editor.is_dead, links.nodes(body)))
    return editor


def add_ports(graph: ir.Graph, results: list[ir.Value], *, declared: bool) -> None:
    """Makes `results` the graph's outputs. With `declared`, the outputs keep what these declare."""
    ports: dict[ir.Value, ir.Value] = {}
    outputs = []
    for result in results:
        if not declared or result not in ports:
            ports[result] = output = ir.Value(name=result.name)
            if declared:
                copy_declaration(result, output)
            graph.append(ir.Node(walks.PORT_DOMAIN, walks.PORT, [result], outputs=[output], name=""))
        outputs.append(ports[result])
    graph.outputs.clear()
    graph.outputs.extend(outputs)


def _skip_sequence_copies(graph: ir.Graph) -> None:
    """Where Identity takes no sequence, an output passes one on by appending a tensor and erasing it."""
    for port in filter(None, (output.producer() for output in dict.fromkeys(graph.outputs))):
        (value,) = walks.operands(port)
        for op_type, arity in (("SequenceErase", 1), ("SequenceInsert", 2)):
            node = value.producer()
            if node is None or (node.domain, node.op_type, len(node.inputs)) != ("", op_type, arity):
                break
            value = walks.operands(node)[0]
        else:
            links.set_input(port, 0, value)


def _take_initializers(graph: ir.Graph) -> list[ir.Value]:
    constants = [value for value in graph.initializers.values() if not value.is_graph_input()]
    for value in constants:
        del graph.initializers[value.name or ""]
    return constants


def _take_literals(graph: ir.Graph, editor: Editor) -> Iterator[ir.Value]:
    for node in filter(links.attributes, links.nodes(graph)):
        is_literal = node.op_type == "Constant" and editor.operators.signature(node) is not None
        if is_literal and node not in editor.kept_nodes and (tensor := files.literal(node)) is not None:
            links.unlink(node)
            links.orphan(value := node.outputs[0])
            value.const_value = tensor
            yield value


def _pool_constants(bodies: list[ir.Graph], editor: Editor, keep: Collection[str]) -> None:
    """Of equal constants an initializer stays, so that its name is the same after every run."""
    constants = [value for body in bodies for value in _take_initializers(body)]
    constants += [value for body in bodies for value in _take_literals(body, editor)]
    for value in constants:
        if value.name in keep:
            editor.kept_constants.append(value)
        elif walks.uses(value) and (twin := editor.intern(value)) is not value:
            editor.redirect(value, twin)
