"""Optionals that are always present, or always absent."""

import onnx_ir as ir

from folder.rewriting import (
    Builder,
    Kind,
    Node,
    Replacement,
    Value,
    known,
    op,
    presence,
    require,
    rule,
    type_of,
)
from folder.rules.control.branches import branches, remake_if
from folder.rules.control.iteration import Iteration, element_of


@rule(op.OptionalGetElement(op.Optional("x")))
def unwrap_optional(x: Value) -> Value:
    """What was just wrapped comes out unchanged."""
    return x


@rule(op.OptionalGetElement("x"))
def unwrap_plain_value(x: Value) -> Value | None:
    """A tensor or a sequence is its own element."""
    return x if x.fact.kind in (Kind.TENSOR, Kind.SEQUENCE) else None


def _has_presence(value: Value, count: int) -> bool:
    fact = value.fact
    return fact.kind is Kind.OPTIONAL and fact.count == count and type_of(fact) is not None


@rule(op("If", "Loop"))
def lift_absent_optional(build: Builder, node: Node) -> Replacement:
    """An output that is always absent is an empty Optional."""
    absent = [value for value in node.outputs if value.read_count and _has_presence(value, 0)]
    types = {value: ir.TypeAndShape(type_of(known(value.fact.item)), None) for value in absent}
    return {value: build.Optional(type=declared) for value, declared in types.items()} or None


@rule(op.If("condition"))
def unwrap_across_if(build: Builder, node: Node, condition: Value) -> Replacement:
    """An optional that both branches fill leaves the If as its element."""
    present = {at for at, value in enumerate(node.outputs) if value.read_count and _has_presence(value, 1)}
    require(present)

    def unwrap(inner: Builder, results: list[Value]) -> list[Value]:
        return [element_of(inner, value) if at in present else value for at, value in enumerate(results)]

    kept = [None if at in present else at for at in range(len(node.outputs))]
    outputs = remake_if(build, node, condition, branches(node), kept, unwrap)
    return [build.Optional(value) if at in present else value for at, value in enumerate(outputs)]


@rule(op.Loop())
def unwrap_across_loop(build: Builder, node: Node) -> Replacement:
    """An optional that is present in every iteration is carried as its element."""
    loop = Iteration(node)
    # The body knows that the loop has started, which may be all that makes the initial value present.
    present = {c for c in loop.carried if _has_presence(c.before, 1) and presence(c.initial.fact) == 1}
    return loop.remake(build, unwrapped=present) if present else None
