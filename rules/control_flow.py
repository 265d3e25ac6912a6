"""If."""

from __future__ import annotations

from folder.facts.ops.control_flow import truth_of
from folder.rewriting import Builder, Node, Replacement, Value, op, rule


@rule(op.If("condition"))
def inline_decided_if(build: Builder, node: Node, condition: Value) -> Replacement:
    """An If whose condition is known is the branch that it takes."""
    truth = truth_of(condition)
    if not isinstance(truth, int):
        return None
    return build.inline(node.region("then_branch" if truth else "else_branch"))
