"""Finds the first value that float16 cannot hold.

Outputs may not show it, as a Tanh or a Softmax makes an infinity finite again.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Tape, constant_tensor
from folder.ops.types import FLOAT, FLOAT16

_LARGEST = float(np.finfo(np.float16).max)
_PEAK = "folder_peak_of_"


def add_probes(model: ir.Model) -> bool:
    """Makes an output of the greatest magnitude in each float value of the main graph."""
    graph = model.graph
    for node in list(graph):
        tape = Tape("folder_probe")
        for value in node.outputs:
            if value.name and value.type in (ir.TensorType(FLOAT16), ir.TensorType(FLOAT)):
                peak = tape.add("ReduceMax", tape.add("Abs", tape.add("Cast", value, to=FLOAT)), keepdims=0)
                peak.name, peak.type = _PEAK + value.name, ir.TensorType(FLOAT)
                graph.outputs.append(peak)
        tape.insert_after(node)
    return True


def first_overflow(model: ir.Model, peaks: Mapping[str, Any]) -> str | None:
    """An infinity that a node is given, or that is the logarithm of 0, is one that the model means."""

    def peak(value: ir.Value) -> float:
        return float(peaks.get(f"{_PEAK}{value.name}", 0))

    def is_infinite(value: ir.Value) -> bool:
        tensor = constant_tensor(value)
        if tensor is not None and tensor.dtype in (FLOAT16, FLOAT):
            return bool(np.isinf(tensor.numpy()).any())
        return peak(value) == np.inf

    for node in model.graph:
        for value in node.outputs:
            if value.dtype is FLOAT16 and peak(value) > _LARGEST:
                is_meant = node.op_type in ("Log", "ConstantOfShape", "If", "Loop", "Scan")
                if not (is_meant or any(map(is_infinite, filter(None, node.inputs)))):
                    return f"{value.name!r}, the result of a {node.op_type}, overflows float16"
    return None
