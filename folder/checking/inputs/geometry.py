"""Reads from a graph's weights, strides and tables how large its inputs must be for every layer to matter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import onnx_ir as ir

from folder.checking.graphs import constant_shape, small_constant, stored_tensors
from folder.ops.traits import ELEMENTWISE_OPS, MEASURING_OPS

_SPATIAL_AXES = 3
_CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "FusedConv"})
_RESAMPLING_OPS = _CONVOLUTIONS | {"AveragePool", "ConvTranspose", "LpPool", "MaxPool", "QLinearConv", "STFT"}
_RESAMPLING_OPS |= {"DepthToSpace", "Resize", "Slice", "SpaceToDepth", "Upsample"}
_KEEP_AXES = ELEMENTWISE_OPS | {"Clip", "DequantizeLinear", "Identity", "QuantizeLinear"}


@dataclass(frozen=True, order=True)
class ReceptiveField:
    """An element of a value needs `size` elements of an input's axis, and the next one `stride` more."""

    stride: Fraction = Fraction(1)
    size: Fraction = Fraction(1)

    def length_for(self, elements: int) -> int:
        return int(self.size + (elements - 1) * self.stride)


Fields = tuple[ReceptiveField, ...]  # for the last axes, from the end


class Geometry:
    def __init__(self, model: ir.Model) -> None:
        self._functions = model.functions
        self._fields = {
            value: (ReceptiveField(),) * _SPATIAL_AXES
            for value in model.graph.inputs
            if value.const_value is None
        }
        self.coarsest = ReceptiveField()  # of the value that is shortest for a given input
        self.tables: set[int] = set()  # the lengths of those that are read by position, not by an input's ids
        self.weights = sum(tensor.size for tensor in stored_tensors(model))
        self._trace(model.graph)

    def _trace(self, graph: ir.Graph) -> Fields:
        for node in graph:
            if rows := self._table_length(node):
                self.tables.add(rows)
            fields = self._widest(node.inputs)
            bodies = [each.value for each in node.attributes.values() if isinstance(each.value, ir.Graph)]
            if function := self._functions.get(node.op_identifier()):
                bodies.append(function.graph)
            for body in bodies:
                self._fields.update(dict.fromkeys(body.inputs, fields))
            fields = max([fields, *map(self._trace, bodies)])
            if fields and node.op_type in _RESAMPLING_OPS:
                fields = tuple(_after(node, -1 - axis, each) for axis, each in enumerate(fields))
                self.coarsest = max(self.coarsest, *fields)
            if node.op_type not in MEASURING_OPS:
                self._fields.update(dict.fromkeys(node.outputs, fields))
        return self._widest(graph.outputs)

    def _widest(self, values: Iterable[ir.Value | None]) -> Fields:
        """Empty for values that no element of an input reaches."""
        return max((self._fields.get(value, ()) for value in values if value), default=())

    def _table_length(self, node: ir.Node) -> int | None:
        if node.op_type not in ("Gather", "Slice") or self._widest(node.inputs):
            return None
        shape, position = constant_shape(node.inputs[0]), node.inputs[-1]
        axis: Sequence[float] = _integers(node, "axis")
        if node.op_type == "Slice" and len(node.inputs) > 2:
            position, axis = node.inputs[2], _operand(node, 3)
        if not shape or constant_shape(position) is not None:
            return None
        return shape[int(axis[0] if axis else 0) % len(shape)]


def _after(node: ir.Node, axis: int, field: ReceptiveField) -> ReceptiveField:
    def along(numbers: Sequence[float], default: int = 1) -> Fraction:
        return Fraction(numbers[axis] if -axis <= len(numbers) and 0 < numbers[axis] < 2**31 else default)

    stride, size = along(_integers(node, "strides")), Fraction(1)
    block = along(_integers(node, "blocksize") * 2)
    match node.op_type:
        case "ConvTranspose":
            stride = 1 / stride
        case "SpaceToDepth":
            stride = block
        case "DepthToSpace":
            stride = 1 / block
        case "Resize" | "Upsample":  # by an unknown factor, it is most likely back at the input's size
            scales = _operand(node, 2) or _operand(node, 1)
            stride = 1 / (along(scales) if scales else field.stride)
        case "STFT":
            stride, size = along(_operand(node, 1)), along(_operand(node, 3))
        case "Slice":  # of two strided Slices in a row, each has an axis of its own
            before = node.inputs[0] and node.inputs[0].producer()
            if not (before and before.op_type == "Slice" and max(_operand(before, 4), default=1) > 1):
                stride = Fraction(min(max([1, *_operand(node, 4)]), 8))
        case _ if "SAME" not in str(node.attributes.get("auto_pad")):
            weights = constant_shape(node.inputs[1]) if len(node.inputs) > 1 else None
            kernel = along(_integers(node, "kernel_shape") or (weights or ())[2:])
            size = max(size, kernel - 2 * along(_integers(node, "pads"), 0))
    return ReceptiveField(field.stride * stride, field.size + (size - 1) * field.stride)


def _integers(node: ir.Node, name: str) -> list[int]:
    value = node.attributes[name].value if name in node.attributes else None
    return [each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, int)]


def _operand(node: ir.Node, position: int) -> list[float]:
    array = small_constant(node.inputs[position]) if position < len(node.inputs) else None
    return [] if array is None else array.ravel().tolist()


def widths_of(value: ir.Value) -> dict[int, int]:
    """The sizes that the first layer's weights fix, by the input's axis."""
    pending, seen, widths = [value], {value}, {}
    while pending:
        for node, position in pending.pop().uses():
            weights = constant_shape(node.inputs[1]) if position == 0 and len(node.inputs) > 1 else None
            if node.op_type in _KEEP_AXES:
                pending += [each for each in node.outputs if each not in seen]
                seen.update(node.outputs)
            elif weights is None or len(weights) < 2:
                continue
            elif node.op_type in _CONVOLUTIONS:
                widths[1 - len(weights)] = weights[1] * max([1, *_integers(node, "group")])
            elif node.op_type in ("MatMul", "Gemm", "GRU", "LSTM", "RNN"):
                is_transposed = node.op_type not in ("MatMul", "Gemm") or any(_integers(node, "transB"))
                widths[-1] = weights[-1 if is_transposed else -2]
    return widths
