"""All access to the private parts of onnx_ir, which is why pyproject.toml pins it.

Its own methods copy a value's uses, a node's inputs or a graph's outputs on each call, which is quadratic on
a much-read value, a wide Concat or a model with many outputs. And each of its fields is a call, so what is
asked of every node, many times over, is asked here.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

import onnx_ir as ir
from onnx_ir._core import TensorBase as TensorBase  # the only base for a tensor class of one's own
from onnx_ir._core import Usage
from onnx_ir._graph_containers import Attributes

OpKey: TypeAlias = tuple[str, str, str, int | None]

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS

op_key: Callable[[ir.Node], OpKey] = operator.attrgetter("_domain", "_op_type", "_overload", "_version")
attributes: Callable[[ir.Node], dict[str, ir.Attr]] = operator.attrgetter("_attributes.data")
denotations: Callable[[ir.Shape], list[str | None]] = operator.attrgetter("_denotations")
uses: Callable[[ir.Value], Collection[tuple[ir.Node, int]]] = operator.attrgetter("_uses")  # a live view
ends: Callable[[ir.Node], tuple[Sequence[ir.Value | None], Sequence[ir.Value]]] = operator.attrgetter(
    "_inputs", "_outputs"
)


def is_read(node: ir.Node) -> bool:
    for value in node._outputs:  # noqa: SIM110
        if value._uses:
            return True
    return False


def operands(node: ir.Node) -> list[ir.Value]:
    return list(filter(None, node._inputs))


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node._attributes.data.values():
        if attribute._type is _GRAPH and attribute._value is not None:
            found.append(attribute._value)
        elif attribute._type is _GRAPHS and attribute._value is not None:
            found += attribute._value
    return found


def nodes(graph: ir.Graph) -> list[ir.Node]:
    found, box = [], graph._nodes._root.next
    while box.value is not None:
        found.append(box.value)
        box = box.next
    return found


def new_node(
    domain: str,
    op_type: str,
    inputs: Iterable[ir.Value | None],
    settings: Iterable[ir.Attr],
    outputs: Iterable[ir.Value],
    name: str | None = None,
    overload: str = "",
) -> ir.Node:
    """What `ir.Node(...)` makes, without its checks, which take longer than the work."""
    node, table = ir.Node.__new__(ir.Node), Attributes.__new__(Attributes)
    table._owner, table.data = node, {}
    for each in settings:
        table.data[each._name] = each
    node._domain, node._op_type, node._overload = "" if domain == "ai.onnx" else domain, op_type, overload
    node._name, node._attributes, node.device_configurations = name, table, ()
    node._version = node._metadata = node._metadata_props = node._graph = node.doc_string = None
    node._inputs, node._outputs = tuple(inputs), tuple(outputs)
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._uses[tuple.__new__(Usage, (node, index))] = None
    for index, value in enumerate(node._outputs):
        value._producer, value._index = node, index
    return node


def has_notes(owner: ir.Node | ir.Value) -> bool:
    """Asking for `metadata_props` would build an empty dict on each."""
    return bool(owner._metadata_props or owner.doc_string)


def has_meta(value: ir.Value, key: str) -> bool:
    """Asking for `meta` would build an empty store on every value."""
    return key in (value._metadata or ())


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    if node.device_configurations:  # onnx_ir drops the sharding of an input that leaves
        node.replace_input_with(index, value)
        return
    inputs: Any = node._inputs
    if isinstance(inputs, tuple):
        node._inputs = inputs = list(inputs)  # type: ignore[assignment]  # `seal` undoes this
    del inputs[index]._uses[node, index]
    inputs[index] = value
    value._uses[tuple.__new__(Usage, (node, index))] = None


def seal(node: ir.Node) -> None:
    node._inputs = tuple(node._inputs)


def detach(node: ir.Node) -> None:
    """The node stops reading its inputs."""
    for index, value in enumerate(node._inputs):
        if value is not None:
            del value._uses[node, index]  # type: ignore[arg-type]  # a Usage is a tuple
    node._inputs = ()


def unlink(node: ir.Node) -> None:
    """The node leaves its graph."""
    if node._graph is not None:
        node._graph._nodes.remove(node)
        node._graph = None


def orphan(value: ir.Value) -> None:
    """The value keeps its readers, and has no producer any more."""
    value._producer = value._index = None
