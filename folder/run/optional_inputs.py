"""Specialises a graph for optional inputs that are always given, or never."""

from collections.abc import Sequence

import onnx_ir as ir

from folder.errors import UsageError
from folder.options.suggestions import no_such


def specialise_optionals(graph: ir.Graph, present: Sequence[str], absent: Sequence[str]) -> None:
    """A present input becomes a plain one and an absent one leaves. Their readers get an Optional node."""
    for name in present:
        if name in absent:
            raise UsageError(f"input {name!r} is given as both present and absent")
    for name in (*present, *absent):
        value, element = _optional_input(graph, name)
        wrapped = ir.Value(name=f"{name}_optional", type=value.type)
        value.replace_all_uses_with(wrapped)
        if name in present:
            value.type = element
            node = ir.Node("", "Optional", [value], outputs=[wrapped], name="")
        else:
            graph.inputs.remove(value)
            declared = ir.AttrTypeProto("type", ir.TypeAndShape(element, None))
            node = ir.Node("", "Optional", [], [declared], outputs=[wrapped], name="")
        if len(graph):
            graph.insert_before(graph[0], node)


def _optional_input(graph: ir.Graph, name: str) -> tuple[ir.Value, ir.TypeProtocol]:
    inputs = {value.name or "": value for value in graph.inputs}
    if name not in inputs:
        raise no_such("input", name, list(inputs))
    value = inputs[name]
    if not isinstance(value.type, ir.OptionalType):
        raise UsageError(f"input {name!r} is not of an optional type, so it is always present")
    if value.is_graph_output():
        raise UsageError(f"input {name!r} is also an output, whose name and type must stay")
    return value, value.type.elem_type
