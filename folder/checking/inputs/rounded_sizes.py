"""Finds sizes at which two models may round a size differently, as in `x[:ceil(n * 3 / 5)]`.

Such a fault shows at few sizes. So each model is cut down to its rounded sizes, those that have passed
through a division, or through a fraction and then a step such as Ceil. That part runs at many sizes, and
names suspects, which then run in full.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from folder.checking.graphs import Array, constant_tensor, small_constant
from folder.checking.inputs.values import Recipe
from folder.checking.running.runtime import Failure, Outcome
from folder.ops.traits import MEASURING_OPS, Trait, ops_with

SWEEP_SECONDS = 3.0  # the part holds the ops whose results it measures, and those may be most of the model
MAX_SUSPECTS = 16
_SUSPECTS_PER_VALUE = 4
_FIRST_ELEMENTS = 8
_WHOLE_OPS = ops_with(Trait.EXACT) | {"Add", "Constant", "Mul", "Range", "Sub"}
_WIDE_TYPES = (ir.DataType.BOOL, ir.DataType.DOUBLE, ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64)
_STEPS = ops_with(Trait.STEP) | {"Cast"}

Numbers = dict[tuple[str, str, int], float]  # by value, kind and position


def rounded_sizes(model: ir.Model) -> list[ir.Value]:
    """A node with a rounded size in its body or function counts as one itself."""
    known: set[ir.Value] = set()  # from sizes and constants alone
    sized: set[ir.Value] = set()  # those that are no constants
    fractions = set[ir.Value]()  # those that may not be whole; before a step, any size shows their faults
    rounded: dict[ir.Value, None] = {}

    def trace(graph: ir.Graph) -> bool:
        before = len(rounded)
        if graph is not model.graph:  # a caller may pass sizes
            known.update(graph.inputs)
            sized.update(graph.inputs)
            fractions.update(graph.inputs)
        for node in graph:
            operands = [value for value in node.inputs if value is not None]
            rounds = node.op_type in ("Resize", "Upsample") or function_rounds.get(
                node.op_identifier(), False
            )
            for attribute in node.attributes.values():
                if attribute.type is ir.AttributeType.GRAPH and not attribute.is_ref():
                    rounds |= trace(attribute.as_graph())
            if node.op_type in MEASURING_OPS:
                known.update(node.outputs)
                sized.update(node.outputs)
            elif all(value in known or constant_tensor(value) is not None for value in operands):
                known.update(node.outputs)
                reads_fraction = any(value in fractions or _is_fraction(value) for value in operands)
                fractions.update(node.outputs if reads_fraction or not _keeps_whole(node) else ())
                if not sized.isdisjoint(operands):
                    sized.update(node.outputs)
                    rounds |= node.op_type in ("Div", "Mod", "Pow") or (
                        reads_fraction and node.op_type in _STEPS
                    )
                    rounds |= any(value in rounded for value in operands)
            rounded.update(dict.fromkeys(node.outputs if rounds else ()))
        return len(rounded) > before

    function_rounds = dict.fromkeys(model.functions, True)  # until it is traced
    for identifier, function in model.functions.items():
        function_rounds[identifier] = trace(function.graph)
    trace(model.graph)
    return [value for value in rounded if value.name and value.graph is model.graph]


def _keeps_whole(node: ir.Node) -> bool:
    """Whether whole numbers pass through it without rounding."""
    if node.op_type == "Cast" and not (to := node.attributes["to"]).is_ref():
        return to.as_int() in _WIDE_TYPES
    if node.op_type == "ConstantOfShape" and (fill := node.attributes.get("value")):
        return not fill.is_ref() and not fill.as_tensor().dtype.is_floating_point()
    return node.op_type in _WHOLE_OPS


def _is_fraction(value: ir.Value) -> bool:
    if (tensor := constant_tensor(value)) is None or not tensor.dtype.is_floating_point():
        return False
    return (numbers := small_constant(value)) is None or bool((np.rint(numbers) != numbers).any())


def cut_to_rounded_sizes(model: ir.Model) -> bool:
    graph, rounded = model.graph, rounded_sizes(model)
    graph.outputs.clear()
    graph.outputs.extend(rounded)
    for value in rounded:
        value.shape = None
    RemoveUnusedNodesPass()(model)
    for value in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(value)
    return True


def suspects(
    recipes: Iterable[Recipe], original: Callable[[Recipe], Outcome], optimized: Callable[[Recipe], Outcome]
) -> list[Recipe]:
    """Names do not tell which value became which. Each is held against the other's most similar one."""
    swept, ours = [], []
    deadline = time.monotonic() + SWEEP_SECONDS
    for recipe in recipes:
        if not isinstance(outcome := original(recipe), Failure):
            swept.append(recipe)
            ours.append(_numbers(outcome, recipe))
        if time.monotonic() > deadline:
            break
    theirs: list[Numbers] = []
    deadline = time.monotonic() + 2 * SWEEP_SECONDS
    for recipe in swept:
        outcome = optimized(recipe)
        theirs.append(_numbers({} if isinstance(outcome, Failure) else outcome, recipe))
        if time.monotonic() > deadline:
            break
    if not theirs:
        return []
    a, b = _series(ours[: len(theirs)]), _series(theirs)
    misses = [
        np.flatnonzero(min(others != each, key=np.count_nonzero))
        for series, others in ((a, b), (b, a))
        for each in series
    ]
    ranked = (run for runs in sorted(misses, key=len) for run in runs[:_SUSPECTS_PER_VALUE])
    return [swept[run] for run in dict.fromkeys(ranked)][:MAX_SUSPECTS]


def _numbers(outputs: Mapping[str, Any], recipe: Recipe) -> Numbers:
    """The inputs' sizes are among them, as an optimizer may take a rounded size to be equal to one."""
    numbers: Numbers = {(name, "size", 0): size for name, size in recipe.sizes.items()}
    for name, array in outputs.items():
        if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                elements = [array.sum(dtype=float), *array.flat[:_FIRST_ELEMENTS]]
            numbers |= {(name, "dim", axis): dim for axis, dim in enumerate(array.shape)}
            numbers |= {(name, "element", at): float(each) for at, each in enumerate(elements)}
    return numbers


def _series(runs: list[Numbers]) -> Array:
    """A row for each number that is always whole, and a column for each run."""
    keys = dict.fromkeys(key for numbers in runs for key in numbers)
    table = np.nan_to_num([[float(numbers.get(key, -1)) for numbers in runs] for key in keys])
    return np.unique(table[(table == np.floor(table)).all(axis=1)], axis=0)
