"""Elementwise arithmetic, comparisons and logic."""

from functools import reduce
from typing import Any

import numpy as np

from folder.evaluator.arrays import (
    Array,
    convert,
    double,
    insist_on_exact_integers,
    insist_on_no_nan,
    is_float,
    is_negative_zero,
    scalar,
    text_bytes,
    widen,
)
from folder.evaluator.kernels import Function, kernel, register_all
from folder.evaluator.limits import MAX_TEXT_BYTES, insist, insist_on_room


def _demand_room_to_broadcast(*operands: Array) -> None:
    if len(operands) > 1 and any(operand.shape != operands[0].shape for operand in operands):
        shape = np.broadcast_shapes(*{operand.shape for operand in operands})
        insist_on_room(shape, max((operand.dtype for operand in operands), key=lambda dtype: dtype.itemsize))


def _predicate(function: Function) -> Function:
    def run(*operands: Array, **attributes: object) -> Any:
        operands = tuple(map(widen, operands))
        _demand_room_to_broadcast(*operands)
        return function(*operands, **attributes)

    return run


def _same_type(function: Function) -> Function:
    compute = _predicate(function)
    return lambda *operands, **attributes: np.asarray(compute(*operands, **attributes), operands[0].dtype)


def _demand_defined_quotient(a: Array, b: Array) -> None:
    insist(b.all())
    if a.dtype.kind == "i" and (b == -1).any():
        insist(not ((a == np.iinfo(a.dtype).min) & (b == -1)).any())


def _divide(a: Array, b: Array) -> Any:
    if is_float(a.dtype):
        return a / b
    _demand_defined_quotient(a, b)
    return (a - np.fmod(a, b)) // b  # towards zero


@kernel("Mod")
def _modulo(a: Array, b: Array, *, fmod: int, opset: int) -> Any:
    _demand_room_to_broadcast(a, b)
    if is_float(a.dtype):
        insist(fmod or opset >= 28)
    else:
        _demand_defined_quotient(a, b)
        if fmod and a.itemsize == 8:
            insist_on_exact_integers(np.maximum(abs(double(a)), abs(double(b))), a.dtype)
    return _same_type(np.fmod if fmod else np.mod)(a, b)


def _power(base: Array, exponent: Array) -> Any:
    insist_on_room(np.broadcast(base, exponent).shape, np.float64)
    estimate = np.power(double(base), double(exponent))
    if is_float(base.dtype):
        return estimate
    # The spec does not say how a fraction becomes an integer.
    insist(((exponent >= 0) & (exponent < 2**31) & (np.floor(exponent) == exponent)).all())
    insist_on_exact_integers(abs(estimate), base.dtype)
    return np.power(base, convert(exponent, base.dtype))


def _extreme(pick: np.ufunc, *operands: Array) -> Any:
    def of_two(a: Array, b: Array) -> Any:
        if is_float(a.dtype):  # which of 0 and -0 wins is left open
            insist(not ((a == b) & (np.signbit(a) != np.signbit(b))).any())
        return pick(a, b)

    return reduce(of_two, operands)


@kernel("Clip")
def _clip(x: Array, min: Array | float | None = None, max: Array | float | None = None) -> Array:
    insist(not (isinstance(min, float) and isinstance(max, float) and min > max))  # refused as attributes
    result = widen(x)
    for bound, pick, sign in ((min, np.maximum, -1), (max, np.minimum, 1)):
        if bound is None:  # the default is the type's greatest number, which an infinity exceeds
            insist(not is_float(x.dtype) or not (result == sign * np.inf).any())
            continue
        limit = scalar(np.asarray(bound, result.dtype))
        insist(limit == limit)
        result = _extreme(pick, result, limit)
    return np.asarray(result, x.dtype)


@kernel("BitShift")
def _shift(x: Array, bits: Array, *, direction: str, opset: int) -> Any:
    insist(opset >= 28 or (bits < 8 * x.itemsize).all())  # longer shifts were left open until then
    return _same_type({"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction])(x, bits)


@kernel("Where")
def _where(condition: Array, x: Array, y: Array) -> Array:
    _demand_room_to_broadcast(condition, x, y)
    if is_float(x.dtype):  # ONNX Runtime drops the sign of a zero taken from x
        insist(not (condition & is_negative_zero(x)).any())
    return np.where(condition, x, y)


@kernel("StringConcat")
def _concatenate_strings(a: Array, b: Array) -> Array:
    count = np.broadcast(a, b).size
    insist(not count or sum(text_bytes(x) * (count // x.size) for x in (a, b)) <= MAX_TEXT_BYTES)
    return np.asarray(a + b, object)


def _is_infinite(x: Array, *, detect_negative: int, detect_positive: int) -> Any:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


def _sign(x: Array) -> Any:
    insist_on_no_nan(x)  # ONNX Runtime gives NaN or 0, by the type
    return np.sign(x)


def _prelu(x: Array, slope: Array) -> Array:
    insist(np.isfinite(slope).all())
    return np.where(x > 0, x, x * np.broadcast_to(slope, x.shape))


register_all(
    _same_type,
    {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Div": _divide,
        "Pow": _power,
        "Neg": np.negative,
        "Abs": np.abs,
        "Sign": _sign,
        "Floor": np.floor,
        "Ceil": np.ceil,
        "Round": np.rint,
        "Sqrt": np.sqrt,
        "Reciprocal": np.reciprocal,
        "Min": lambda *operands: _extreme(np.minimum, *operands),
        "Max": lambda *operands: _extreme(np.maximum, *operands),
        "Relu": lambda x: np.where(x < 0, 0, x),
        "PRelu": _prelu,
        "Sum": lambda *operands: reduce(np.add, operands),
        "Mean": lambda *operands: reduce(np.add, operands) / len(operands),
        "BitwiseAnd": np.bitwise_and,
        "BitwiseOr": np.bitwise_or,
        "BitwiseXor": np.bitwise_xor,
        "BitwiseNot": np.invert,
    },
)
register_all(
    _predicate,
    {
        "Equal": np.equal,
        "Less": np.less,
        "LessOrEqual": np.less_equal,
        "Greater": np.greater,
        "GreaterOrEqual": np.greater_equal,
        "And": np.logical_and,
        "Or": np.logical_or,
        "Xor": np.logical_xor,
        "Not": np.logical_not,
        "IsNaN": np.isnan,
        "IsInf": _is_infinite,
    },
)
