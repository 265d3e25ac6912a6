"""A float64 run of a model, with the error that the model's own type could make in each element.

A step that is exact makes no error: a mask times a constant, or a sum that comes to 0. That is what lets the
oracle see a small constant get lost in a huge one.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx.reference.ops import load_op


class Estimate(NamedTuple):
    value: np.ndarray
    error: np.ndarray


_MOVES = {"Reshape", "Unsqueeze", "Transpose", "Pad", "MaxPool", "Gather", "Squeeze", "Tile"}
_SUMS = {"ReduceSum", "ReduceMean", "AveragePool"}
_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"}
_GATES = {"Erf", "Tanh", "Softplus", "HardSigmoid"}  # runtimes compute these to an absolute error
_FLUSHED = float(np.finfo(np.float32).tiny)  # below this a Softmax's powers are 0 on some processors


def _operation(node):
    """The op of onnx.reference, as a function of arrays."""
    if node.op_type == "Erf":  # the reference computes it in float32
        return np.vectorize(math.erf)
    if node.op_type == "MaxPool":  # its window is 1, and the reference fails on NaN
        return lambda x: x
    settings = {"log": lambda *_: None, "opsets": {"": 23}, "new_ops": {}}
    kernel = load_op("", node.op_type, 23)(node, settings)
    return lambda *arrays: kernel.run(*arrays)[0]


class Oracle:
    """The type is taken to have no largest number. Behind a value above `ceiling` the error is infinite."""

    def __init__(self, model, dtype, ceiling=np.inf):
        self.graph, self.limits, self.ceiling = model.graph, np.finfo(dtype), ceiling
        bodies = (each.g for node in model.graph.node for each in node.attribute)
        nodes = [node for graph in (model.graph, *bodies) for node in graph.node if node.op_type != "Scan"]
        self.operations = {node.output[0]: _operation(node) for node in nodes}

    def __call__(self, feed):
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in self.graph.initializer} | feed
        known = {
            name: Estimate(a.astype(float) if a.dtype.kind == "f" else a, np.zeros(a.shape))
            for name, a in arrays.items()
        }
        with np.errstate(all="ignore"):
            return self._run(self.graph, known)[0]

    def _run(self, graph, known):
        for node in graph.node:
            inputs = [known[name] for name in node.input]
            if node.op_type == "Scan":
                known[node.output[1]] = self._scan(node, known, *inputs)
                continue
            value, error = self._estimate(node, self.operations[node.output[0]], inputs)
            if node.op_type in _GATES | {"Clip"}:  # a gate would hide that its operand overflowed
                error = error + 0 * inputs[0].error
            known[node.output[0]] = Estimate(value, np.where(np.isnan(error), np.inf, error))
        return [known[each.name] for each in graph.output]

    def _scan(self, node, known, state, rows):
        """With one state, one scan input and one scan output."""
        body, results = onnx.helper.get_node_attr_value(node, "body"), []
        for row in zip(*rows, strict=True):
            given = {body.input[0].name: state, body.input[1].name: Estimate(*row)}
            state, result = self._run(body, known | given)
            results.append(result)
        return Estimate(*map(np.stack, zip(*results, strict=True)))

    def _rounding(self, size):
        error = size * float(self.limits.eps) + float(self.limits.smallest_subnormal)
        return np.where(size < self.ceiling, error, np.inf)

    def _estimate(self, node, run, inputs):
        values, op = [each.value for each in inputs], node.op_type
        if op == "BatchNormalization":
            return self._normalization(*inputs)
        value, (x, *others) = run(*values), inputs
        if value.dtype == bool:  # only of inputs
            return value, np.zeros(value.shape)
        if op in _MOVES:
            return value, run(x.error, *values[1:])
        if op in _SUMS:
            return value, run(x.error, *values[1:]) + self._rounding(run(abs(x.value), *values[1:]))
        if op in _PRODUCTS:
            weight, *bias = (abs(each.value) + each.error for each in others)
            carried = run(x.error, weight) + run(abs(x.value), others[0].error)
            return value, carried + self._rounding(run(abs(x.value), weight, *bias))
        if op in ("DFT", "STFT"):  # a sum over a row, in which no wave is above 1
            peak = abs(values[2]).max() if op == "STFT" else 1
            size, error = (peak * abs(each).sum((-2, -1)) for each in x)
            return value, np.broadcast_to(error + self._rounding(size), value.T.shape).T
        ends = [(v - e, v + e) if e.any() else (v,) for v, e in inputs]
        carried = np.max([abs(run(*corner) - value) for corner in itertools.product(*ends)], axis=0)
        if op in ("Div", "Reciprocal"):
            carried = np.where(inputs[-1].error >= abs(values[-1]), np.inf, carried)
        is_gate = op in _GATES or (op == "Clip" and values[1] == 0)
        error = self._rounding(abs(value) + is_gate * (values[2] if op == "Clip" else 1))
        error = error + (op == "Exp") * _FLUSHED
        return value, carried + np.where(_is_exact(op, values, value), 0, error)

    def _normalization(self, x, *parameters):
        gamma, beta, mean, variance = (p.value.reshape(-1, *[1] * (x.value.ndim - 2)) for p in parameters)
        scale = gamma / np.sqrt(variance + np.float32(1e-5))
        size = (abs(x.value) + abs(mean)) * abs(scale) + abs(beta)
        return (x.value - mean) * scale + beta, x.error * abs(scale) + self._rounding(size)


def _is_exact(op, values, result):
    if op == "Mul":
        return np.isin(abs(values[0]), (0, 1)) | np.isin(abs(values[1]), (0, 1))
    return op in ("Neg", "Relu", "Min", "Max", "Where", "ReduceMax") or (op in ("Add", "Sub")) & (result == 0)
