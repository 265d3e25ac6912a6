"""The table of numpy kernels.

A kernel takes the node's inputs by position and its attributes by name, defaults filled in. So one
parameter serves an operand such as `axes`, whether the opset makes it an input or an attribute. A kernel
that has a parameter `opset` or `output_count` is given that too.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from folder.evaluator.arrays import Array
from folder.evaluator.limits import insist

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)
_signature = cache(inspect.signature)


KERNELS: dict[str, Function] = {}


def kernel(*op_types: str) -> Callable[[_F], _F]:
    """Registers a function that returns an array or a list of them."""

    def register(function: _F) -> _F:
        KERNELS.update(dict.fromkeys(op_types, function))
        return function

    return register


def register_all(wrap: Callable[[Any], Function], table: Mapping[str, Function]) -> None:
    KERNELS.update({op_type: wrap(function) for op_type, function in table.items()})


def run_kernel(
    op_type: str, opset: int, attributes: Mapping[str, object], inputs: Sequence[Array | None], outputs: int
) -> list[Array]:
    function, context = KERNELS[op_type], {"opset": opset, "output_count": outputs}
    asked = {name: value for name, value in context.items() if name in _signature(function).parameters}
    results = function(*inputs, **attributes, **asked)
    results = results if isinstance(results, list) else [results]
    insist(len(results) >= outputs)
    return [np.asarray(result) for result in results[:outputs]]
