"""The facts of one node's outputs: from hand-written inference or ONNX's own, then from the evaluator."""

from folder.facts.custom import infer_custom
from folder.facts.evaluation import with_constants
from folder.facts.fact import Fact
from folder.facts.infer import assertions, calls, contrib
from folder.facts.node import Node
from folder.facts.onnx_inference import infer_with_onnx
from folder.facts.outcomes import Obstacle, Undecided
from folder.facts.registry import INFERENCE

_UNTRUSTED = Obstacle("has no shape inference, and its declared shape is not read", "--trust-value-info")


def infer(node: Node) -> list[Fact]:
    """May return fewer facts than the node has outputs. Raises `Fault` if the node cannot succeed."""
    analysis = node.scope.analysis
    if node.signature is not None:
        found = _by_hand(node) or infer_with_onnx(node)
        return with_constants(node, found)
    if analysis.operators.is_assertion(node.raw):
        return [assertions.assertion(node)]
    if node.raw.op_identifier() in analysis.operators.functions:
        found = calls.call(node)
    else:
        found = _by_hand(node) if node.raw.domain or node.op in contrib.IN_DEFAULT_DOMAIN else []
    found = infer_custom(node) or found
    is_declared = any(output.shape is not None for output in node.raw.outputs)
    if not found and is_declared and not node.options.trust_value_info:
        analysis.obstacles[node.raw] = _UNTRUSTED
    return found


def _by_hand(node: Node) -> list[Fact]:
    if (function := INFERENCE.get(node.op)) is None:
        return []
    try:
        found = function(node)
    except Undecided:
        return []
    except (ArithmeticError, LookupError, TypeError, ValueError):
        # Real models hold malformed nodes in code that never runs.
        if node.options.strict:
            raise
        return []
    return [found] if isinstance(found, Fact) else list(found)
