"""Runs an onnxscript RewriteRule as one of folder's: it matches on a mirror, and the builder replays it."""

import functools
from typing import Any

import onnx_ir as ir

from folder import files
from folder.errors import UsageError
from folder.extensions.mirror import Mirror, neighbourhood
from folder.facts import fact as facts
from folder.graph import walks
from folder.rewriting import Builder, Node, Replacement, Rule, Seen, Value, known, op, require


def adapted(foreign: Any, default_name: str, family: str) -> Rule:
    name, pattern = foreign.name or default_name, foreign._target_pattern  # it has no public accessor
    if foreign.as_function:
        raise UsageError(f"rule {name} has as_function=True, but folder's rules cannot make functions")
    root, ops = _op_of(pattern.output_nodes[0]), {_op_of(each) for each in pattern}
    wanted = None if None in ops else set(filter(None, ops))
    sideways = not pattern.has_single_output_node

    def apply(build: Builder, node: Node, seen: Seen) -> Replacement:
        require(not walks.subgraphs(node.raw))
        mirror = Mirror(neighbourhood(node, wanted, len(pattern) - 1, sideways=sideways))
        return _replay(known(_try(foreign, mirror)), mirror, build, seen)

    return Rule(apply, (op(root) if root else op(),), name, family, "An onnxscript rule.")


def _op_of(pattern: Any) -> str | None:
    """None where the pattern takes several ops."""
    if (identifier := pattern.op_identifier()) is None:
        return None
    domain, op_type, _ = identifier
    return f"{domain}::{op_type}" if domain else str(op_type)


def _try(foreign: Any, mirror: Mirror) -> Any:
    if foreign.graph_pre_visitor:
        foreign.graph_pre_visitor()
    try:
        return foreign.try_rewrite(mirror.model, mirror.model.graph, mirror.model.graph[0])
    finally:
        if foreign.graph_post_visitor:
            foreign.graph_post_visitor()


def _replay(delta: Any, mirror: Mirror, build: Builder, seen: Seen) -> Replacement:
    """The new nodes go before the first node that they replace, so what they read must be there by then."""
    replaced = [mirror.values[image] for image in delta.match.outputs]
    makers = [known(value.producer) for value in replaced]
    first = functools.reduce(lambda a, b: b if seen.precedes(b, a) else a, makers)
    build.move_to(first)
    for image in delta.match.nodes:
        build.supersede(mirror.nodes[image])
    made: dict[ir.Value, Value] = {}

    def real(image: ir.Value) -> Value:
        if image in mirror.values:
            value = mirror.values[image]
            maker = value.raw.producer()
            require(maker is None or seen.precedes(value.scope.node(maker), first))
            return value
        return made[image] if image in made else _constant(build, known(image.const_value))

    for new in delta.new_nodes:
        if new.op_type == "Constant" and not new.domain:
            outputs = [_constant(build, known(files.literal(new)))]
        else:
            require(not walks.subgraphs(new))
            inputs = [None if image is None else real(image) for image in new.inputs]
            version = mirror.model.opset_imports.get(new.domain, 1)
            outputs = build.verbatim(new, inputs, version)
        made.update(zip(new.outputs, outputs, strict=True))
    return {old: real(image) for old, image in zip(replaced, delta.new_outputs, strict=True)}


def _constant(build: Builder, tensor: ir.TensorProtocol) -> Value:
    return build.stored(facts.of_array(files.read_array(tensor)))
