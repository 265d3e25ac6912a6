"""Activations and normalizations, as exporters spell them out."""

import math

from folder.rewriting import Either, Operand, Pattern, const, op


def quotient(a: Operand, b: Operand) -> Either:
    return op.Div(a, b) | op.Mul(a, op.Reciprocal(b) | op.Div(1, b))


def scaled(x: Operand, factor: float) -> Either:
    return op.Mul(x, factor) | op.Div(x, 1 / factor)


def _over_root_mean_square(x: Operand, name: str) -> Either:
    """`x` is bound to `name`."""
    spread = op.ReduceMean(op.Pow(name, 2) | op.Mul(name, name), keepdims=1).bind("spread")
    padded = op.Add(spread, const("epsilon"))
    return quotient(x, op.Sqrt(padded) | op.Pow(padded, 0.5)) | op.Mul(x, op.Pow(padded, -0.5))


def _gelu(curve: Pattern) -> Either:
    """`x * 0.5 * (1 + curve)`, with the three factors grouped in any way."""
    gate = op.Add(curve, 1)
    return scaled(op.Mul("x", gate), 0.5) | op.Mul(scaled("x", 0.5), gate) | op.Mul("x", scaled(gate, 0.5))


_CENTRED = op.Sub("x", op.ReduceMean("x", keepdims=1).bind("mean")).bind("centred")
_CUBE = op.Pow("x", 3) | op.Mul("x", op.Mul("x", "x"))

LAYER_NORMALIZATION = _over_root_mean_square(_CENTRED, "centred")
RMS_NORMALIZATION = _over_root_mean_square("x", "x")
_FACTORED = op.Mul(op.Mul("x", math.sqrt(2 / math.pi)), op.Add(op.Mul(op.Mul("x", 0.044715), "x"), 1))
FACTORED_TANH_GELU = _gelu(op.Tanh(_FACTORED))
GELU = _gelu(op.Erf(scaled("x", math.sqrt(0.5))))
TANH_GELU = _gelu(op.Tanh(op.Mul(op.Add("x", op.Mul(_CUBE, 0.044715)), math.sqrt(2 / math.pi))))
