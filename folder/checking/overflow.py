"""Finds values that float16 cannot hold.

Outputs may not show them, as a Tanh or a Softmax makes an infinity finite again.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Array, constant_tensor
from folder.checking.probes import HIGHEST, PEAK, float_values
from folder.ops.types import FLOAT, FLOAT16

_LARGEST = float(np.finfo(np.float16).max)
_SAFE = _LARGEST / 2  # other inputs give somewhat larger values


def first_overflow(converted: ir.Model, peaks: Mapping[str, Array]) -> str | None:
    """An infinity that a node is given, or that is the logarithm of 0, is one that the model means."""

    def is_infinite(value: ir.Value) -> bool:
        tensor = constant_tensor(value)
        if tensor is not None and tensor.dtype in (FLOAT16, FLOAT):
            return bool(np.isinf(tensor.numpy()).any())
        return bool(PEAK.reading(peaks, value.name) == np.inf)

    for name, value in float_values(converted).items():
        if value.dtype is FLOAT16 and PEAK.reading(peaks, name) > _LARGEST and (node := value.producer()):
            is_meant = node.op_type in ("Log", "ConstantOfShape", "If", "Loop", "Scan")
            if not (is_meant or any(map(is_infinite, filter(None, node.inputs)))):
                return f"{name!r}, the result of a {node.op_type}, overflows float16"
    return None


def too_large(model: ir.Model, readings: Mapping[str, Array]) -> Iterator[tuple[ir.Value, float]]:
    """The values of a float32 run that float16 might not hold, with their magnitudes.

    What is low only because a constant masks it does not count: the conversion sees constants by itself.
    """
    masked: set[ir.Value] = set()

    def is_mask(value: ir.Value) -> bool:
        tensor = constant_tensor(value)
        if tensor is None or tensor.dtype is not FLOAT:
            return value in masked
        return bool(tensor.numpy().min(initial=0) < -_SAFE)

    for name, value in float_values(model).items():
        peak, node = float(PEAK.reading(readings, name)), value.producer()
        if (
            peak > _SAFE
            and node
            and (node.op_type == "ConstantOfShape" or any(map(is_mask, filter(None, node.inputs))))
        ):
            masked.add(value)
        if value in masked or peak == math.inf:
            peak = float(HIGHEST.reading(readings, name))
        if _SAFE < peak < math.inf:
            yield value, peak
