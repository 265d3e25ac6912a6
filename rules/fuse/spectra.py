"""Fourier transforms of a modest length are products by a constant, which every runtime does well."""

import numpy as np

from folder.rewriting import (
    Array,
    Builder,
    Node,
    Value,
    as_ints,
    const,
    known,
    low,
    op,
    require,
    rule,
    transformed_axis,
)
from folder.rules.fuse.coefficients import doubles
from folder.rules.operands import REALS
from folder.rules.shapes.spellings import viewed


def _waves(samples: int, length: int, bins: int, sign: int) -> Array:
    """`[sample, bin, part]`: the cosine and the sine that each sample adds to each bin."""
    turns = np.outer(np.arange(samples), np.arange(bins)) % length
    waves = np.stack([np.cos(2 * np.pi * turns / length), sign * np.sin(2 * np.pi * turns / length)], axis=-1)
    is_on_an_axis = (4 * turns % length == 0)[..., None]  # there the values are whole, and must be exactly so
    return np.where(is_on_an_axis, waves.round() + 0.0, waves) * (np.arange(samples) < length)[:, None, None]


@rule(op.STFT("signal", const("step")), inexact=True)
def stft_to_conv(build: Builder, node: Node, signal: Value, step: int, result: Value) -> Value:
    """An STFT of a real signal with a constant window is a strided Conv, where that is faster."""
    window = node.input("window")
    require(signal.dtype in REALS and signal.shape[2:] in ((), (1,)) and (not window or window.is_constant))
    (length,) = known(as_ints(window.shape if window else known(node.input("frame_length")).elements))
    (bins,) = known(as_ints(result.shape[2:3]))
    require(length > 0 and bins in (length, length // 2 + 1))

    def filters() -> Array:
        waves = _waves(length, length, bins, -1).reshape(length, -1).T
        return np.asarray(waves * doubles(window) if window else waves, signal.dtype.numpy())[:, None]

    build.must_pay()
    x = viewed(build, signal, (signal.shape[0], 1, signal.shape[1]), [signal])
    spectra = build.Conv(x, build.deferred(signal.dtype, (2 * bins, 1, length), filters), strides=[step])
    return build.Reshape(build.Transpose(spectra, perm=[0, 2, 1]), [0, 0, bins, 2])


@rule(op.DFT("x"), inexact=True)
def dft_to_matmul(build: Builder, node: Node, x: Value, result: Value) -> Value:
    """A DFT along the last axis of a signal is a MatMul, where that is faster."""
    is_inverse, given = node.int("inverse"), node.input("dft_length")
    require(x.dtype in REALS and transformed_axis(node) == x.rank - 2)
    samples, parts, bins = known(as_ints((*x.shape[-2:], result.shape[-2])))
    length = int(given.scalar) if given else samples
    require(low(samples) > 0 and length > 0 and parts in (1, 2))
    require(not node.int("onesided") or (parts == 1 and not is_inverse))

    def matrix() -> Array:
        waves = _waves(samples, length, bins, 1 if is_inverse else -1) / (length if is_inverse else 1)
        of_imaginary = waves[..., ::-1] * [-1, 1]
        both = np.stack([waves, of_imaginary][:parts], axis=1)
        return both.reshape(samples * parts, 2 * bins).astype(x.dtype.numpy())

    build.must_pay()
    rows = viewed(build, x, (*x.shape[:-2], samples * parts), [x])
    product = build.MatMul(rows, build.deferred(x.dtype, (samples * parts, 2 * bins), matrix))
    return viewed(build, product, result.shape, [x])
