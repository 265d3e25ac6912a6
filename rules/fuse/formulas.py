"""Activations and normalizations, as exporters spell them out."""

import math
from collections.abc import Callable

from folder.rewriting import Either, Operand, Pattern, const, op


def quotient(a: Operand, b: Operand) -> Either:
    return op.Div(a, b) | op.Mul(a, op.Reciprocal(b) | op.Div(1, b))


def scaled(x: Operand, factor: float) -> Either:
    return op.Mul(x, factor) | op.Div(x, 1 / factor)


def _normalizations(cast: Callable[[Operand], Operand]) -> tuple[Either, Either]:
    """With and without centring. `cast` stands wherever the type may change."""

    def over_root_mean_square(x: Operand, name: str) -> Either:
        square = op.Pow(cast(name), 2) | op.Mul(cast(name), cast(name))
        spread = op.ReduceMean(cast(square), keepdims=1).bind("spread")
        padded = cast(op.Add(cast(spread), const("epsilon")))
        root = cast(op.Sqrt(padded) | op.Pow(padded, 0.5))
        return quotient(cast(x), root) | op.Mul(cast(x), op.Pow(padded, -0.5))

    centred = op.Sub(cast("x"), op.ReduceMean(cast("x"), keepdims=1).bind("mean")).bind("centred")
    return over_root_mean_square(centred, "centred"), over_root_mean_square("x", "x")


def _gelu(curve: Pattern) -> Either:
    """`x * 0.5 * (1 + curve)`, with the three factors grouped in any way."""
    gate = op.Add(curve, 1)
    return scaled(op.Mul("x", gate), 0.5) | op.Mul(scaled("x", 0.5), gate) | op.Mul("x", scaled(gate, 0.5))


_CUBE = op.Pow("x", 3) | op.Mul("x", op.Mul("x", "x"))

LAYER_NORMALIZATION, RMS_NORMALIZATION = _normalizations(lambda x: x)
# One of float16 takes its statistics in float32.
MIXED_NORMALIZATION = Either(_normalizations(lambda x: op.Cast(x).optional()))
_FACTORED = op.Mul(op.Mul("x", math.sqrt(2 / math.pi)), op.Add(op.Mul(op.Mul("x", 0.044715), "x"), 1))
FACTORED_TANH_GELU = _gelu(op.Tanh(_FACTORED))
GELU = _gelu(op.Erf(scaled("x", math.sqrt(0.5))))
TANH_GELU = _gelu(op.Tanh(op.Mul(op.Add("x", op.Mul(_CUBE, 0.044715)), math.sqrt(2 / math.pi))))
