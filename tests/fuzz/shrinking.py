"""Cuts a failing model down to a small one that fails in the same way."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass

from folder import files
from folder.checking.graphs import all_nodes
from tests.fuzz.differential import checker_complaint, compare


def shrink(model, feeds, optimize):
    """The small model, the feeds that it needs, and its fault."""
    kind, is_valid = _kind(compare(model, feeds, optimize)), not checker_complaint(model)

    def fails(candidate, feeds):
        if is_valid and checker_complaint(candidate):
            return False
        return _kind(compare(candidate, _for(candidate, feeds), optimize)) == kind

    feeds = next(([feed] for feed in feeds if fails(model, [feed])), feeds)
    while (smaller := _sweep(model, lambda candidate: fails(candidate, feeds))) is not model:
        model = smaller
    feeds = _for(model, feeds)
    return model, feeds, compare(model, feeds, optimize)


def _kind(fault):
    return fault and fault.partition(":")[0]


def _for(model, feeds):
    names = {value.name for value in model.graph.input}
    return [{name: value for name, value in feed.items() if name in names} for feed in feeds]


def _sweep(model, fails):
    """Try each cut once, keeping those after which the model still fails."""
    position = 0
    while True:
        editable = files.from_proto(model)
        cuts = list(_cuts(editable))
        if position >= len(cuts):
            return model
        cut, *operands = cuts[position]
        cut(*operands)
        RemoveUnusedFunctionsPass()(editable)
        candidate = files.to_proto(editable)
        if fails(candidate):
            model = candidate
        else:
            position += 1


def _cuts(model):
    """Each removes an input, an output or a node, so shrinking ends."""
    graph = model.graph
    if len(graph.outputs) > 1:
        yield from ((graph.outputs.pop, position) for position in range(len(graph.outputs)))
    for node in reversed(all_nodes(model)):
        live = [value for value in node.outputs if value.uses() or value.is_graph_output()]
        if not live:
            yield node.graph.remove, node
        elif len(live) == 1:
            if live[0].is_graph_output() and node.graph is graph:
                yield from (
                    (_move_output, node, live[0], value) for value in _operands(node) if value.producer()
                )
            if not (live[0].is_graph_output() and node.op_type == "Identity"):
                yield from ((_bypass, node, live[0], value) for value in _stand_ins(node, graph))
    yield from (
        (graph.inputs.remove, value)
        for value in graph.inputs
        if not value.uses() and not value.is_graph_output()
    )


def _operands(node):
    return [value for value in dict.fromkeys(node.inputs) if value is not None]


def _stand_ins(node, main):
    return list(dict.fromkeys([*_operands(node), *(main.inputs if node.graph is main else ())]))


def _bypass(node, result, stand_in):
    if result.is_graph_output():
        copy = ir.Value(name=result.name, type=result.type, shape=result.shape)
        node.graph.insert_before(node, ir.node("Identity", [stand_in], outputs=[copy]))
        stand_in = copy
    result.replace_all_uses_with(stand_in, replace_graph_outputs=True)
    node.graph.remove(node)


def _move_output(node, result, operand):
    if not operand.is_graph_output():
        operand.type, operand.shape = result.type, result.shape
    result.replace_all_uses_with(operand, replace_graph_outputs=True)
    node.graph.remove(node)
