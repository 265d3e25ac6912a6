"""Read-only walks over onnx_ir graphs. They recurse into subgraphs, never along a graph's depth."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping

import onnx_ir as ir

from folder.graph import links
from folder.graph.links import operands as operands
from folder.graph.links import subgraphs as subgraphs
from folder.graph.links import uses as uses

# While folder works, every graph output is the result of a port: a node that only passes a value out.
# Any value can then stand in for any other, and outputs keep their names whatever feeds them.
PORT_DOMAIN, PORT = "folder", "Output"


def is_port(node: ir.Node) -> bool:
    return node.op_type == PORT and node.domain == PORT_DOMAIN


def results(graph: ir.Graph) -> list[ir.Value]:
    """The values that the graph's ports pass out."""
    ports = [output.producer() for output in graph.outputs]
    return [source for port in ports if port is not None for source in operands(port)]


def op_name(node: ir.Node) -> str:
    domain = node.domain
    return f"{domain}::{node.op_type}" if domain else node.op_type


def walk(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """The nodes at every depth, each after those of its subgraphs."""
    found: list[ir.Node] = []
    for node in links.nodes(nodes) if type(nodes) is ir.Graph else nodes:
        for graph in subgraphs(node) if links.attributes(node) else ():
            found += walk(graph)
        found.append(node)
    return found


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and the outer values that its subgraphs read."""
    if not (bodies := subgraphs(node)):
        return operands(node)
    return list(dict.fromkeys([*operands(node), *(value for body in bodies for value in captured(body))]))


def captured(body: ir.Graph) -> Iterator[ir.Value]:
    """The outer values that a subgraph reads."""
    return (value for node in body for value in reads(node) if value.graph is not body)


def ancestry(
    graph: ir.Graph,
    values: Iterable[ir.Value],
    leaves: Container[ir.Value] = (),
    carried: Mapping[ir.Value, ir.Value] | None = None,
) -> set[ir.Value]:
    """The values, and all that the graph computes them from, as far back as `leaves`.

    `carried` gives each input of a loop's body the value that it takes from the iteration before.
    """
    needed, visited, pending = set[ir.Value](), set[ir.Node](), list(values)
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            node = value.producer()
            if carried and value in carried:
                pending.append(carried[value])
            elif node is not None and node.graph is graph and node not in visited and value not in leaves:
                visited.add(node)
                pending += reads(node)
    return needed


def makes(node: ir.Node, names: Collection[str]) -> bool:
    """Whether the node, or one in its subgraphs, has an output of one of these names."""
    return any(value.name in names for inner in walk([node]) for value in inner.outputs)


def describe(node: ir.Node) -> str:
    """How messages name a node. `repr` keeps control characters out of the terminal."""
    if node.name:
        return f"{node.op_type} node {node.name!r}"
    named = next((value.name for value in node.outputs if value.name), None)
    return f"the {node.op_type} node that makes {named!r}" if named else f"an unnamed {node.op_type} node"
