"""Cuts a graph at the values that the user names, and finds the values that the user keeps."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from folder.errors import UsageError
from folder.graph import links, walks
from folder.ops.assertions import STRIPPED_KEY
from folder.ops.schemas import Operators
from folder.options import Options
from folder.options.suggestions import no_such


def _own_values(graph: ir.Graph) -> Iterator[ir.Value]:
    yield from (*graph.inputs, *graph.initializers.values())
    yield from (value for node in graph for value in node.outputs if value.name)


def all_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """Those of subgraphs too."""
    bodies = [graph, *(body for node in walks.walk(graph) for body in walks.subgraphs(node))]
    return (value for body in bodies for value in _own_values(body))


def named_values(graph: ir.Graph, texts: Sequence[str]) -> list[str]:
    names = dict.fromkeys(value.name or "" for value in all_values(graph)) if texts else {}
    found = [name for text in texts for name in parts(text, names)]
    for name in (name for name in found if name not in names):
        if (node := next((n for n in walks.walk(graph) if n.name == name and n.outputs), None)) is not None:
            raise UsageError(f"{name!r} names a node, not a value; its result is {node.outputs[0].name!r}")
        raise no_such("value", name, names)
    return list(dict.fromkeys(found))


def parts(text: str, names: Collection[str]) -> list[str]:
    """A text is one name if a value has it, commas and all, and otherwise a list of names."""
    return [text] if text in names else [name for part in text.split(",") if (name := part.strip())] or [text]


def fresh_name(stem: str | None, taken: set[str | None]) -> str:
    taken.add(found := next(f"{stem}_{n}" for n in range(len(taken) + 1) if f"{stem}_{n}" not in taken))
    return found


def own_values(graph: ir.Graph, names: Sequence[str], role: str) -> list[ir.Value]:
    values = {value.name: value for value in _own_values(graph)}
    for name in (name for name in names if name not in values):
        raise UsageError(f"{name!r} is computed inside an If, Loop or Scan, so it cannot be an {role}")
    return [values[name] for name in names]


def make_inputs(graph: ir.Graph, declared: Mapping[str, Any]) -> None:
    """Inputs of these types and shapes take the place of the inner values that have their names."""
    taken, inputs = {value.name for value in all_values(graph)}, []
    for old, (dtype, shape) in zip(
        own_values(graph, list(declared), "input"), declared.values(), strict=True
    ):
        new = ir.val(old.name, ir.DataType(dtype), None if shape is None else ir.Shape(shape))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        graph.initializers.pop(old.name or "", None)
        old.name = fresh_name(old.name, taken)  # its node may stay for another output
        inputs.append(new)
    inputs.extend(graph.inputs)
    graph.inputs.clear()
    graph.inputs.extend(inputs)


def cut_model(model: ir.Model, options: Options, note: Callable[[str], None]) -> None:
    """Leaves what the outputs need, be they the model's own or those that the options name."""
    graph, operators = model.graph, Operators(model, model.graph, options.assert_domains)
    outputs = named_values(graph, options.outputs) or [value.name or "" for value in graph.outputs]
    gone = cut(graph, outputs, set(named_values(graph, [*options.keep, *options.inputs])))
    if guards := [walks.describe(node) for node in gone if operators.has_effects(node)]:
        model.metadata_props.setdefault(STRIPPED_KEY, str(len(guards)))
    for guard in guards:
        note(f"removed {guard}, which may assert but feeds no output")


def cut(graph: ir.Graph, outputs: Sequence[str], keep: Collection[str]) -> list[ir.Node]:
    """Makes the named values the outputs. Returns the nodes that go: no output or kept value needs them."""
    results = own_values(graph, outputs, "output")
    for value in results:
        if value.producer() is not None and not value.is_graph_output():
            value.shape = None  # what value_info declares is often stale
    graph.outputs.clear()
    graph.outputs.extend(results)
    kept = {node for node in graph if keep and walks.makes(node, keep)}
    roots = [*results, *(value for value in _own_values(graph) if value.name in keep)]
    needed = walks.ancestry(graph, [*roots, *(value for node in kept for value in walks.reads(node))])
    unneeded = [node for node in graph if needed.isdisjoint(node.outputs) and node not in kept]
    for node in unneeded:
        for inner in walks.walk([node]):
            links.detach(inner)
        links.unlink(node)
    inputs = [value for value in graph.inputs if value in needed]
    graph.inputs.clear()
    graph.inputs.extend(inputs)
    return unneeded
