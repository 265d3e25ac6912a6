"""Transcendental functions, activations and the Softmax family.

They are computed in double and rounded once, so a float32 result does not depend on the processor.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from folder.evaluator.arrays import Array, axis_index, double, insist_on_no_nan, is_float
from folder.evaluator.kernels import Function, kernel, register_all
from folder.evaluator.limits import MAX_PYTHON_STEPS, insist

_ERF_SATURATES = 4.0  # from here on, erf is 1 in float32
_ERF_BLOCK = 1 << 13  # elements whose temporaries stay in the cache


def _in_double(function: Function) -> Function:
    def run(x: Array, **attributes: object) -> Array:
        insist(is_float(x.dtype))
        return np.asarray(function(double(x), **attributes), x.dtype)

    return run


@kernel("Erf")
def _erf(x: Array) -> Array:
    insist(is_float(x.dtype))
    if x.size > _ERF_BLOCK and x.itemsize < 8:
        return _erf_by_polynomial(x)
    insist(x.size <= MAX_PYTHON_STEPS * 16)  # one C call each
    return np.fromiter(map(math.erf, double(x).flat), np.float64, x.size).astype(x.dtype).reshape(x.shape)


def _erf_by_polynomial(x: Array) -> Array:
    """numpy has no erf. erf(x) / x is smooth in x², so a short series is good to 1e-9."""
    ratio = Chebyshev.interpolate(
        lambda squares: np.array([math.erf(root) / root for root in np.sqrt(squares)]),
        deg=20,
        domain=[0, _ERF_SATURATES**2],
    )
    result = x.flatten()
    for start in range(0, x.size, _ERF_BLOCK):
        block = double(result[start : start + _ERF_BLOCK]).clip(-_ERF_SATURATES, _ERF_SATURATES)
        result[start : start + _ERF_BLOCK] = block * ratio(block * block)
    return result.reshape(x.shape)


@kernel("Gelu")
def _gelu(x: Array, *, approximate: str) -> Array:
    insist(approximate in ("none", "tanh"))
    wide = double(x)
    if approximate == "tanh":
        gate = np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
    else:
        gate = _erf(np.asarray(wide / math.sqrt(2), np.float64 if x.itemsize == 8 else np.float32))
    return np.asarray(wide * (1 + gate) / 2, x.dtype)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


register_all(
    _in_double,
    {
        "Exp": np.exp,
        "Expm1": np.expm1,
        "Log": np.log,
        "Log1p": np.log1p,
        "Sin": np.sin,
        "Cos": np.cos,
        "Tan": np.tan,
        "Asin": np.arcsin,
        "Acos": np.arccos,
        "Atan": np.arctan,
        "Sinh": np.sinh,
        "Cosh": np.cosh,
        "Tanh": np.tanh,
        "Asinh": np.arcsinh,
        "Acosh": np.arccosh,
        "Atanh": np.arctanh,
        "Sigmoid": _sigmoid,
        "Softplus": lambda x: np.logaddexp(x, 0),
        "Softsign": lambda x: x / (1 + abs(x)),
        "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
        "Swish": lambda x, alpha: x * _sigmoid(alpha * x),
        "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
        "ThresholdedRelu": lambda x, alpha: np.where(x > alpha, x, 0),
        "Elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
        "Celu": lambda x, alpha: np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0),
        "Selu": lambda x, alpha, gamma: gamma * np.where(x > 0, x, alpha * np.expm1(x)),
        "Shrink": lambda x, bias, lambd: np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)),
    },
)


def _log_softmax(x: Array, axis: int) -> Any:
    peak = x.max(axis, keepdims=True)
    insist(np.isfinite(peak).all())  # runtimes differ on rows that have no finite peak
    shifted = x - peak
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _hardmax(x: Array, axis: int) -> Array:
    insist_on_no_nan(x)
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _along_axis(function: Function) -> Function:
    def run(x: Array, *, axis: int, opset: int) -> Array:
        axis, rows = axis_index(axis, x.ndim), x
        if opset < 13:  # all axes from `axis` on count as one
            axis, rows = 1, x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return np.asarray(function(double(rows), axis) if x.size else x, x.dtype).reshape(x.shape)

    return run


register_all(_along_axis, {"Softmax": lambda x, axis: np.exp(_log_softmax(x, axis))})
register_all(_along_axis, {"LogSoftmax": _log_softmax, "Hardmax": _hardmax})
