"""Which outputs of a node on constants are constants, and when they are computed."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

from folder import evaluator
from folder.facts import fact as facts
from folder.facts.constant import SMALL_BYTES, Array, Constant
from folder.facts.enclosures import ENCLOSED_OPS, enclose
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.outcomes import Obstacle
from folder.ops.types import BOOL, FLOATS, INT32, INT64, STRING, byte_size
from folder.options.advice import WITHOUT_EXACT

LARGE_WEIGHT = 4096  # elements
_SCRATCH_BYTES = 64_000_000  # the most that is computed beyond what could be stored
_ROUNDS = Obstacle("would be rounded differently", WITHOUT_EXACT)
_MAY_TIP = Obstacle(
    "could be rounded to the other side of a step that decides a size, an index or a condition"
)
_WIDENS = Obstacle("would widen a weight that is stored narrow")


def evaluate_on(node: Node, arrays: Sequence[Array | None]) -> list[Array] | None:
    """The node's op on other inputs than its own."""
    return _bound(node)(arrays)


def _bound(node: Node, may_round: bool = False) -> Callable[[Sequence[Array | None]], list[Array] | None]:
    raw = node.raw
    return functools.partial(
        evaluator.evaluate,
        raw.op_type,
        node.scope.analysis.operators.version(raw),
        node.attributes,
        output_count=len(raw.outputs),
        exact=not may_round and (node.options.exact or node.is_brittle),
        strict=node.options.strict,
        domain=raw.domain,
    )


def stored_size(fact: Fact) -> int | None:
    if fact.dtype is STRING and fact.constant is not None:
        return fact.constant.text_bytes()
    shape = fact.static_shape
    return None if shape is None or fact.dtype is None else byte_size(fact.dtype, shape)


def with_constants(node: Node, found: list[Fact]) -> list[Fact]:
    """Small results are computed at once, large ones when a rule first asks for them."""
    inputs = []
    for value in filter(None, node.ins):
        inputs.append(fact := value.fact)
        if not (fact.constant or fact.enclosure):
            return found
    if not (inputs and node.is_pure):
        return found
    constants = [fact.constant for fact in inputs if fact.constant is not None]
    if len(found) == 1 and _is_enclosed(node, inputs) and not found[0].constant:
        fact = enclose(node.op, inputs, found[0], _on_operands(node, may_round=True))
        if not fact.constant and len(constants) == len(inputs):
            node.scope.analysis.obstacles[node.raw] = _MAY_TIP
        return [fact]
    if len(constants) < len(inputs) or node.op == "DequantizeLinear":
        return found
    if (found and all(fact.constant or fact.item for fact in found)) or node.op in ("If", "Loop", "Scan"):
        return found
    if _widens_weight(node, inputs[0], found):
        node.scope.analysis.obstacles[node.raw] = _WIDENS
        return found
    sizes = [size for fact in found if (size := stored_size(fact)) is not None]
    read = sum(stored_size(fact) or 0 for fact in inputs)
    if max(read, sum(sizes)) > evaluator.MAX_BYTES or sum(sizes) > _most_bytes(node, read):
        return found
    run = _on_operands(node)
    is_predicted = len(sizes) == len(node.raw.outputs) and all(fact.dtype is not STRING for fact in found)
    if is_predicted and sum(sizes) > SMALL_BYTES:
        return [_deferred(fact, run, index, constants) for index, fact in enumerate(found)]
    most_kept = max(evaluator.MAX_TEXT_BYTES, node.options.max_growth)  # what is computed now stays in memory
    if not is_predicted and (read > _SCRATCH_BYTES or sum(sizes) > most_kept):
        return found
    arrays = [array for constant in constants if (array := constant.array()) is not None]
    if len(arrays) == len(constants) and (results := run(arrays)) is not None:
        return [facts.of_array(result) for result in results]
    if node.options.exact and evaluator.rounds(node.op, node.attributes, arrays):
        node.scope.analysis.obstacles[node.raw] = _ROUNDS
    return found


def _is_enclosed(node: Node, inputs: list[Fact]) -> bool:
    rounds = node.op in ENCLOSED_OPS and inputs[0].dtype in FLOATS
    return (rounds and node.is_brittle) or any(fact.enclosure for fact in inputs)


def _most_bytes(node: Node, read: int) -> int:
    return max(_SCRATCH_BYTES, read + node.options.max_growth)


def _on_operands(node: Node, may_round: bool = False) -> Callable[[list[Array]], list[Array] | None]:
    """The op as a function of the inputs that are given. It outlives the node."""
    run, given = _bound(node, may_round), [value is not None for value in node.inputs]

    def on_operands(arrays: list[Array]) -> list[Array] | None:
        remaining = iter(arrays)
        return run([next(remaining) if is_given else None for is_given in given])

    return on_operands


def _deferred(
    fact: Fact, run: Callable[[list[Array]], list[Array] | None], index: int, inputs: list[Constant]
) -> Fact:
    def recipe(arrays: list[Array]) -> Array | None:
        results = run(arrays)
        return results[index] if results and results[index].shape == fact.shape else None

    return fact if fact.constant else dataclasses.replace(fact, constant=Constant.deferred(recipe, inputs))


def _widens_weight(node: Node, source: Fact, found: list[Fact]) -> bool:
    """Masks and index tables are not weights."""
    if node.op not in ("Cast", "CastLike") or source.dtype in (BOOL, INT32, INT64) or not found:
        return False
    is_large = math.prod(source.static_shape or ()) > LARGE_WEIGHT
    return is_large and (stored_size(found[0]) or 0) > (stored_size(source) or 0)
