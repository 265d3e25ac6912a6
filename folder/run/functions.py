"""Inlines local functions, binds their attributes, and removes those that nothing calls."""

import itertools
from collections.abc import Iterable

import onnx_ir as ir

from folder.errors import ModelError
from folder.files.structure import MAX_EXPANSION, MAX_NESTING
from folder.graph import links, walks
from folder.graph.cloning import copy_declaration
from folder.ops import calls
from folder.ops.schemas import find_signature


def called_functions(model: ir.Model) -> dict[ir.OperatorIdentifier, ir.Function]:
    """Those that the graph reaches, each after those that it calls."""
    found: dict[ir.OperatorIdentifier, ir.Function] = {}
    entered: set[ir.OperatorIdentifier] = set()

    def visit(nodes: Iterable[ir.Node]) -> None:
        for key in dict.fromkeys(node.op_identifier() for node in walks.walk(nodes)):
            if key in model.functions and key not in entered:
                entered.add(key)
                function = model.functions[key]
                for body in (function, *_default_graphs(function)):
                    visit(body)
                found[key] = function

    visit(model.graph if model.functions else ())
    return found


def _default_graphs(function: ir.Function) -> list[ir.Graph]:
    defaults = function.attributes.values()
    return [each.value for each in defaults if each.type is ir.AttributeType.GRAPH and each.value is not None]


def remove_unused_functions(model: ir.Model) -> None:
    for key in model.functions.keys() - called_functions(model).keys():
        del model.functions[key]


def bind_attributes(model: ir.Model, opset: int) -> None:
    """A node is converted by the values of its attributes, so each set of them gets its own function."""
    generic: dict[ir.OperatorIdentifier, ir.Function] = {}
    for key, function in called_functions(model).items():
        own = function.opset_imports.get("", opset)
        referring = [n for n in walks.walk(function) if any(a.is_ref() for a in n.attributes.values())]
        takes_graphs = any(
            a.is_ref() and a.type is ir.AttributeType.GRAPH for n in referring for a in n.attributes.values()
        )
        if not takes_graphs and any(
            node.op_identifier() in generic or _changes(node, own, opset) for node in referring
        ):
            generic[key] = model.functions.pop(key)
    copies: dict[object, str] = {}
    pending = (
        [node for body in (model.graph, *model.functions.values()) for node in walks.walk(body)]
        if generic
        else []
    )
    for call in pending:
        if (template := generic.get(call.op_identifier())) is not None:
            settings = sorted(
                ir.serde.serialize_attribute(a).SerializeToString() for a in call.attributes.values()
            )
            if (use := (template, *settings)) not in copies:
                names = (template.name + f"_{number}" * bool(number) for number in itertools.count())
                taken = {name for _, name, _ in (*model.functions, *generic.keys() - {template.identifier()})}
                copy = _bound(template, call, next(name for name in names if name not in taken))
                model.functions[copy.identifier()], copies[use] = copy, copy.name
                pending += walks.walk(copy)
            call.op_type = copies[use]
            call.attributes.clear()


def _changes(node: ir.Node, *opsets: int) -> bool:
    signatures = (find_signature("", node.op_type, opset) for opset in opsets)
    return not node.domain and len({each and each.schema.since_version for each in signatures}) > 1


def _bound(function: ir.Function, call: ir.Node, name: str) -> ir.Function:
    inputs = [ir.Value(name=value.name) for value in function.inputs]
    nodes, outputs = calls.instantiate(call, function, inputs)
    body = ir.Graph(inputs, outputs, nodes=nodes, opset_imports=dict(function.opset_imports))
    body.doc_string = function.doc_string
    return ir.Function(function.domain, name, function.overload, graph=body, attributes=())


def inline_functions(model: ir.Model) -> None:
    """A call stays if the ops of its body are other ops in the model's opsets."""
    if model.functions:
        _Inliner(model).inline_in(model.graph, depth=0)


class _Inliner:
    def __init__(self, model: ir.Model) -> None:
        self._model, self._added = model, 0

    def inline_in(self, graph: ir.Graph, depth: int) -> None:
        pending = [(node, node.name or node.op_type) for node in reversed(graph)]
        while pending:
            node, prefix = pending.pop()
            function = self._model.functions.get(node.op_identifier())
            if function is not None and self._may_inline(node, function, depth):
                pending += [(new, prefix) for new in reversed(self._expand(graph, node, function, prefix))]
            else:
                for body in walks.subgraphs(node):
                    self.inline_in(body, depth + 1)

    def _may_inline(self, call: ir.Node, function: ir.Function, depth: int) -> bool:
        if depth + _nesting(function) + _nesting([call]) > MAX_NESTING:
            raise ModelError(
                f"inlining {function.name!r} would nest subgraphs past the limit of {MAX_NESTING} levels;"
                " use --keep-functions"
            )
        model = self._model
        return calls.is_sound(call, function) and calls.means_the_same(
            function, model.opset_imports, model.functions
        )

    def _expand(self, graph: ir.Graph, call: ir.Node, function: ir.Function, prefix: str) -> list[ir.Node]:
        for domain, version in function.opset_imports.items():
            self._model.opset_imports.setdefault(domain, version)
        nodes, results = calls.instantiate(call, function, call.inputs)
        self._added += sum(1 for _ in walks.walk(nodes))
        if self._added > MAX_EXPANSION:  # graphs passed as attributes escape the count made on loading
            raise ModelError(f"the model's functions expand past the limit of {MAX_EXPANSION:,} nodes")
        for node in nodes:
            node.name = node.name and f"{prefix}/{node.name}"
            node.metadata_props.update({**call.metadata_props, **node.metadata_props})
            for value in node.outputs:  # a shape declared in a function may be that of another call
                value.name, value.shape = value.name and f"{prefix}/{value.name}", None
        nodes += _hand_over(call, results, {value for node in nodes for value in node.outputs})
        graph.insert_before(call, nodes)
        for old in walks.walk([call]):
            links.detach(old)
        links.unlink(call)
        return nodes


def _hand_over(call: ir.Node, results: list[ir.Value], free: set[ir.Value]) -> list[ir.Node]:
    """The results take the place and the names of the call's outputs. Gives the copies that this takes."""
    copies = []
    for output, result in zip(call.outputs, results, strict=False):
        if not output.name:
            continue
        if result not in free:
            copies.append(ir.Node("", "Identity", [result], name=""))
            result = copies[-1].outputs[0]
        free.discard(result)
        result.name, inner_type = output.name, result.type
        copy_declaration(output, result)
        result.type = result.type or inner_type
        output.replace_all_uses_with(result, replace_graph_outputs=True)
    return copies


def _nesting(nodes: Iterable[ir.Node]) -> int:
    return max((1 + _nesting(body) for node in nodes for body in walks.subgraphs(node)), default=0)
