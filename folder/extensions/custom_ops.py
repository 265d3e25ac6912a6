"""The rule that folds a custom op with the user's evaluator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from folder.ops.types import FLOATS
from folder.options.advice import WITHOUT_EXACT
from folder.rewriting import Array, Builder, HeldBack, Node, Replacement, Rule, Value, known, op, require


def folding_rule(op_name: str, evaluate: Callable[..., Any]) -> Rule:
    def fold(build: Builder, node: Node) -> Replacement:
        require(node.signature is None and all(value.is_constant for value in node.operands))
        arrays = [None if value is None else _read_only(value.array) for value in node.inputs]
        answer = known(evaluate(*arrays, **node.attributes))
        pairs = zip(node.outputs, answer if isinstance(answer, tuple) else [answer], strict=True)
        results = {output: build.constant(_fitted(np.asarray(array), output)) for output, array in pairs}
        if node.options.exact and any(value.dtype in FLOATS for value in results.values()):
            raise HeldBack("might be rounded differently", WITHOUT_EXACT)
        return results

    doc = f"{op_name} on constants is computed by its evaluator."
    return Rule(fold, (op(op_name),), f"fold_{op_name.rpartition('::')[2]}", "custom_ops", doc)


def _read_only(array: Array) -> Array:
    """It may be the user's own weight."""
    view = array.view()
    view.flags.writeable = False
    return view


def _fitted(array: Array, output: Value) -> Array:
    """numpy widens floats unasked, so a known type wins. A shape that differs is the user's fault."""
    dtype, shape = output.fact.dtype, output.fact.static_shape
    if shape not in (None, array.shape):
        raise ValueError(f"the evaluator gives the shape {array.shape}, but the shape function {shape}")
    if array.dtype.kind == "U" or dtype is ir.DataType.STRING:
        return array.astype(object)
    return array if dtype is None else array.astype(dtype.numpy())
