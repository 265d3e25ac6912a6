"""The table of numpy kernels.

A kernel takes the node's inputs by position and its attributes by name, defaults filled in. So one
parameter serves an operand such as `axes`, whether the opset makes it an input or an attribute.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from folder.evaluator.arrays import Array
from folder.evaluator.limits import require

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)


class Kernel(NamedTuple):
    function: Function
    since: int
    counts_outputs: bool

    def run(
        self, inputs: Sequence[Array | None], attributes: Mapping[str, object], output_count: int
    ) -> list[Array]:
        if self.counts_outputs:
            attributes = {**attributes, "output_count": output_count}
        results = self.function(*inputs, **attributes)
        if not isinstance(results, list):
            results = [results]
        require(len(results) >= output_count)
        return [np.asarray(result) for result in results[:output_count]]


_KERNELS: dict[str, list[Kernel]] = {}


def kernel(*op_types: str, since: int = 1, counts_outputs: bool = False) -> Callable[[_F], _F]:
    """Registers a function that returns an array or a list of them, for opsets from `since` on."""

    def register(function: _F) -> _F:
        for op_type in op_types:
            _KERNELS.setdefault(op_type, []).append(Kernel(function, since, counts_outputs))
            _KERNELS[op_type].sort(key=lambda entry: -entry.since)
        return function

    return register


def register_all(wrap: Callable[[Any], Function], table: Mapping[str, Function]) -> None:
    for op_type, function in table.items():
        kernel(op_type)(wrap(function))


@cache
def find_kernel(op_type: str, opset: int) -> Kernel | None:
    return next((entry for entry in _KERNELS.get(op_type, ()) if entry.since <= opset), None)
