"""If."""

from collections.abc import Hashable

from folder.rewriting import (
    BOOL,
    BRANCHES,
    Builder,
    Fact,
    Node,
    Replacement,
    Value,
    op,
    require,
    rule,
    truth_of,
)
from folder.rules.control.branches import branches, remake_if


def _results(node: Node) -> list[tuple[Value, Value, Value]]:
    """Each output, with the value that either branch gives it."""
    return list(zip(node.outputs, *(branch.outputs for branch in branches(node)), strict=True))


@rule(op.If("condition"))
def inline_decided_if(build: Builder, node: Node, condition: Value) -> Replacement:
    """An If whose condition is known is the branch that it takes."""
    truth = truth_of(condition.fact)
    require(isinstance(truth, int))
    build.supersede(node)
    return build.inline(node.region(BRANCHES[bool(truth)]))


@rule(op.If())
def drop_impossible_branch(build: Builder, node: Node) -> Replacement:
    """An If with a branch whose shapes clash is its other branch: runtimes refuse to load such a clash."""
    possible, impossible = sorted(branches(node), key=lambda branch: branch.is_impossible)
    require(impossible.is_impossible and not possible.is_impossible)
    require(not any(each.has_effects for each in impossible.nodes))
    build.supersede(node)
    return build.inline(possible)


@rule(op.If())
def merge_equal_branches(build: Builder, node: Node) -> Replacement:
    """An If whose branches do the same is either of them."""
    then, otherwise = branches(node)
    require(then.is_like(otherwise) and then.is_repeatable)
    build.supersede(node)
    return build.inline(then)


@rule(op.If(op.Not("condition")), shared=True)
def swap_branches(build: Builder, node: Node, condition: Value) -> Replacement:
    """`If(Not(c), a, b)` is `If(c, b, a)`."""
    kept = range(len(node.outputs))
    return remake_if(build, node, condition, branches(node)[::-1], kept, lambda _, results: results)


@rule(op.If())
def bypass_if(node: Node) -> Replacement:
    """An output that both branches pass through, or that repeats another, needs no If."""
    replacements, firsts = {}, dict[Hashable, Value]()
    for output, a, b in _results(node):
        if output.read_count and a.fact.kind is output.fact.kind:
            pair = a.identity, b.identity
            replacements[output] = (
                node.seen_here(a) if pair[0] is pair[1] else firsts.setdefault(pair, output)
            )
    return {old: new for old, new in replacements.items() if new is not old} or None


@rule(op.If("condition"))
def use_condition_as_result(build: Builder, node: Node, condition: Value) -> Replacement:
    """`If(c, true, false)` is `c`, in the branches' shape, and `If(c, false, true)` its negation."""
    for output, a, b in _results(node):
        if (
            output.read_count
            and _is_one_boolean(output.fact)
            and {truth_of(a.fact), truth_of(b.fact)} == {0, 1}
        ):
            value = condition if truth_of(a.fact) else build.Not(condition)
            is_shaped = value.fact.shape == output.shape
            return {output: value if is_shaped else build.Reshape(value, list(output.shape))}
    return None


def _is_one_boolean(fact: Fact) -> bool:
    return fact.dtype is BOOL and fact.shape is not None and all(size == 1 for size in fact.shape)


@rule(op.If("condition"))
def drop_unread_if_outputs(build: Builder, node: Node, condition: Value) -> Replacement:
    """An output that nothing reads leaves the If. One that stays for its assertions gives a constant."""
    outputs = node.outputs
    read = [index for index, output in enumerate(outputs) if output.read_count]
    require(len(read) < len(outputs))
    if read:
        new = remake_if(build, node, condition, branches(node), read, lambda _, old: [old[i] for i in read])
        return dict.fromkeys(outputs) | {outputs[i]: value for i, value in zip(read, new, strict=True)}
    _, a, b = _results(node)[0]
    require(len(outputs) > 1 or a.identity is not b.identity or not a.is_stored)
    remake_if(build, node, condition, branches(node), [None], lambda inner, _: [inner.constant(True)])
    return dict.fromkeys(outputs)
