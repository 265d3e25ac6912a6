"""Turns the form that rules work on back into plain ONNX: no ports, real initializers, unique names."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from folder import files
from folder.closing.annotation import redeclare
from folder.engine.editor import Editor
from folder.engine.opening import IDENTITY_TAKES_SEQUENCES, editable_graphs
from folder.facts.outcomes import known
from folder.graph import links, walks
from folder.graph.cloning import copy_declaration
from folder.targets import Target

_Path = tuple[ir.Graph, ...]

_LARGEST_COPY = 1024  # bytes of a constant that a second output may repeat, rather than take an Identity
_CONSTANT_TAKES_ANY_TYPE = 9
_SKIP_NORMALIZATIONS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")


def close_graph(editor: Editor, target: Target, *, is_function: bool = False) -> None:
    graph = editor.graph
    bodies = list(editable_graphs(graph, editor.operators))
    for body in bodies:
        _dissolve_ports(body, editor, target, takes_initializers=body is graph and not is_function)
    nodes = walks.walk(graph)
    graphs = [graph, *(body for node in filter(links.attributes, nodes) for body in walks.subgraphs(node))]
    read = itertools.chain.from_iterable(map(walks.operands, nodes))
    constants = list(filter(_is_pooled, dict.fromkeys([*read, *graph.outputs, *editor.kept_constants])))
    for node in nodes:
        links.seal(node)
        if node.op_type in _SKIP_NORMALIZATIONS:  # only a kernel for training writes these statistics
            for value in node.outputs[1:3]:
                value.name = value.name if walks.uses(value) or value.is_graph_output() else ""
    _make_names_unique(editor, graphs, constants)
    paths = _paths(graph, set(bodies), ()) if len(graphs) > 1 else None
    for value in constants:
        assert value.const_value is not None
        value.const_value.name = value.name
        if not value.is_graph_output():
            redeclare(value, ir.Shape(value.const_value.shape.numpy()), value.const_value.dtype)
        if not is_function:
            is_interface = value.is_graph_output() or value in editor.kept_constants
            (graph if is_interface or not paths else _innermost_home(value, paths)).initializers.add(value)
    if is_function and constants:  # a function has no initializers
        graph.insert_before(graph[0], [_constant_node(value.const_value, value) for value in constants])


def _paths(graph: ir.Graph, homes: set[ir.Graph], above: _Path) -> dict[ir.Graph | None, _Path]:
    """For each graph, those that may hold its constants, from the outermost in."""
    path = (*above, graph) if graph in homes else above
    found: dict[ir.Graph | None, _Path] = {graph: path}
    for body in (body for node in graph for body in walks.subgraphs(node)):
        found |= _paths(body, homes, path)
    return found


def _innermost_home(constant: ir.Value, paths: dict[ir.Graph | None, _Path]) -> ir.Graph:
    """A runtime passes outer values into a subgraph on every run, so a constant lives near its readers."""
    levels = zip(*{paths[reader.graph] for reader, _ in walks.uses(constant)}, strict=False)
    common: list[ir.Graph] = [level[0] for level in levels if len(set(level)) == 1]
    return common[-1]


def _is_pooled(value: ir.Value) -> bool:
    return value.const_value is not None and value.producer() is None and not value.is_initializer()


def _constant_node(tensor: ir.TensorProtocol | None, output: ir.Value) -> ir.Node:
    assert tensor is not None
    name = "sparse_value" if isinstance(tensor, files.SparseTensor) else "value"
    return ir.Node("", "Constant", [], [ir.AttrTensor(name, tensor)], outputs=[output], name="")


def _dissolve_ports(graph: ir.Graph, editor: Editor, target: Target, *, takes_initializers: bool) -> None:
    """The value behind each port becomes the output, under the port's name, where ONNX allows it."""
    final: dict[ir.Value, ir.Value] = {}
    claimed: set[ir.Value] = set()
    outputs = list(graph.outputs)
    graph.outputs.clear()
    for output in dict.fromkeys(outputs):
        port = output.producer()
        assert port is not None
        (source,) = walks.operands(port)
        editor.discard(port)
        producer, is_free = source.producer(), source not in claimed
        is_fixed = source.is_graph_input() or producer in editor.kept_nodes or source in editor.kept_constants
        is_local = source.graph is graph or (takes_initializers and _is_pooled(source))
        if graph is not editor.graph and source.is_graph_input() and holds_sequence(source.type):
            is_free = False  # ONNX Runtime would empty the outer sequence, for all its readers
        if is_free and is_local and (source.name == output.name or not is_fixed):
            if not source.is_graph_input():
                source.name = output.name
                copy_declaration(output, source)
            final[output] = source
            claimed.add(source)
        else:
            links.orphan(output)
            graph.extend(_copying_nodes(source, output, editor, target))
            final[output] = output
    graph.outputs.extend(final[output] for output in outputs)


def holds_sequence(declared: ir.TypeProtocol | None) -> bool:
    declared = declared.elem_type if type(declared) is ir.OptionalType else declared
    return type(declared) is ir.SequenceType  # `isinstance` checks a protocol, slowly


def _copying_nodes(source: ir.Value, output: ir.Value, editor: Editor, target: Target) -> list[ir.Node]:
    tensor = source.const_value
    may_copy = (
        _is_pooled(source)
        and editor.operators.opset >= _CONSTANT_TAKES_ANY_TYPE
        and target.allows("Constant")
    )
    if tensor is not None and may_copy and files.stored_bytes(tensor) <= _LARGEST_COPY:
        return [_constant_node(files.tensor_of(files.read_array(tensor)), output)]
    if isinstance(output.type, ir.SequenceType) and editor.operators.opset < IDENTITY_TAKES_SEQUENCES:
        nothing = files.tensor_of(np.zeros(0, known(output.type.dtype).numpy()))
        filler = editor.intern(ir.Value(name="filler", const_value=nothing))
        longer = ir.Value(name=f"{output.name}_longer")
        return [
            ir.Node("", "SequenceInsert", [source, filler], outputs=[longer], name=""),
            ir.Node("", "SequenceErase", [longer], outputs=[output], name=""),
        ]
    if isinstance(output.type, ir.TensorType) and not target.allows("Identity"):
        return [
            ir.Node("", "Cast", [source], [ir.AttrInt64("to", output.type.dtype)], outputs=[output], name="")
        ]
    return [ir.Node("", "Identity", [source], outputs=[output], name="")]


def _rename(
    owners: Sequence[ir.Node | ir.Value], names: list[str], shunned: Iterable[str | None] = ()
) -> None:
    """Hands out each name once, but for the empty one. A latecomer gets a suffix that nothing else wants."""
    wanted, taken, suffixes = {*names, *shunned}, set[str](), Counter[str]()
    for owner, name in zip(owners, names, strict=True):
        unique = name
        while name and (unique in taken or (unique != name and unique in wanted)):
            suffixes[name] += 1
            unique = f"{name}_{suffixes[name]}"
        taken.add(unique)
        owner.name = unique


def _make_names_unique(editor: Editor, bodies: list[ir.Graph], constants: list[ir.Value]) -> None:
    """The interface chooses first. Value names are unique across subgraphs, node names in each graph."""
    pinned, values = list[ir.Value](), list[ir.Value]()
    for body in bodies:
        values += [*body.inputs, *body.initializers.values()]
        for node in (nodes := links.nodes(body)):
            (pinned if node in editor.kept_nodes else values).extend(node.outputs)
        _rename(nodes, [node.name or "" for node in nodes])
    first = [*editor.graph.inputs, *editor.graph.outputs, *editor.kept_constants, *pinned]
    values = list(dict.fromkeys([*first, *values, *constants]))
    _rename(values, ["const" if value.name is None else value.name for value in values], editor.names)
