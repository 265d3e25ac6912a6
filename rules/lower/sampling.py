"""Ops that resample an image: GridSample and ConvTranspose."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from folder.rewriting import (
    FLOATS,
    INT64,
    RANGES,
    Builder,
    Dims,
    Ints,
    Node,
    Value,
    as_ints,
    known,
    lowering,
    op,
    require,
)
from folder.rules.lower.tensors import flattened, places, typed_like, widened
from folder.rules.shapes.spellings import reshaped, size_of, transposed

_CUBIC = -0.75  # the slope of the kernel at a distance of 1


class _Tap(NamedTuple):
    place: Value
    weight: Value | None


@lowering(op.GridSample("x", "grid"), inexact=True)
def spell_grid_sample(build: Builder, node: Node, x: Value, grid: Value) -> Value:
    """A GridSample weighs the pixels that it gathers round each point. Outside lies a rim of zeros."""
    require(x.dtype in FLOATS)
    space, rim = range(2, x.rank), int(node.text("padding_mode") == "zeros")
    framed = build.Pad(x, pads=[0, 0, *[rim] * len(space)] * 2) if rim else x
    pixels = flattened(build, build.Transpose(framed, perm=[0, *space, 1]), x.rank - 1)
    coordinates = [build.Gather(widened(build, grid), x.rank - 1 - axis, axis=x.rank - 1) for axis in space]
    taps = [
        _taps(build, node, each, size_of(build, x, axis), rim)
        for axis, each in zip(space, coordinates, strict=True)
    ]

    def sampled(offset: Value, axis: int) -> Value:
        if axis == x.rank:
            return build.Gather(pixels, offset)
        terms, start = [], build.Mul(offset, size_of(build, framed, axis))
        for place, weight in taps[axis - 2]:
            term = sampled(build.Add(start, place), axis + 1)
            terms.append(term if weight is None else build.Mul(widened(build, term), weight))
        return functools.reduce(build.Add, terms)

    y = sampled(places(build, x, 0, trailing=len(space)), 2)
    return build.Transpose(typed_like(build, y, x), perm=[0, x.rank - 1, *range(1, x.rank - 1)])


def _taps(build: Builder, node: Node, coordinate: Value, size: Value, rim: int) -> list[_Tap]:
    """Along one axis. The position is rounded step for step as in ONNX Runtime."""
    size, mode = typed_like(build, size, coordinate), node.text("mode").removeprefix("bi")
    last, shifted, is_aligned = build.Sub(size, 1), build.Add(coordinate, 1), node.int("align_corners")
    position = build.Div(
        build.Mul(shifted, last) if is_aligned else build.Sub(build.Mul(shifted, size), 1), 2
    )

    def place(index: Value) -> Value:
        if node.text("padding_mode") == "reflection":
            span, margin = (last, 0) if is_aligned else (size, 0.5)
            distance, period = build.Add(index, margin), build.Mul(span, 2)
            phase = build.Sub(distance, build.Mul(build.Floor(build.Div(distance, period)), period))
            index = build.Sub(build.Sub(span, build.Abs(build.Sub(phase, span))), margin)
        index, most = build.Add(index, rim), build.Add(last, 2 * rim)
        inside = build.Where(build.Greater(index, most), most, index)
        return build.Cast(build.Where(build.Greater(index, 0), inside, 0), to=INT64.value)  # a NaN gives 0

    if mode == "nearest":
        return [_Tap(place(build.Round(position)), None)]
    floor = build.Floor(position)
    share = build.Unsqueeze(build.Sub(position, floor), axes=[position.rank])
    rest = build.Sub(1, share)
    if mode == "linear":
        weights = {0: rest, 1: share}
    else:
        near, far = (_CUBIC + 2, -_CUBIC - 3, 0, 1), (_CUBIC, -2 * _CUBIC, _CUBIC, 0)
        curves = {-1: (share, far), 0: (share, near), 1: (rest, near), 2: (rest, far)}
        weights = {step: _polynomial(build, *curve) for step, curve in curves.items()}
    return [_Tap(place(build.Add(floor, step)), weight) for step, weight in weights.items()]


def _polynomial(build: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    first = build.constant(coefficients[0], x.dtype)
    return functools.reduce(lambda y, term: build.Add(build.Mul(y, x), term), coefficients[1:], first)


@lowering(op.ConvTranspose("x", "w", "bias"), inexact=True)
def spell_conv_transpose(build: Builder, node: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """A ConvTranspose is a Conv with a flipped filter for each phase of the stride, which then interleave.

    Where the stride does not divide the kernel, zeros go between the pixels. Zeros in the filters would make
    a NaN of an infinite pixel.
    """
    kernel, ones = known(as_ints(w.shape))[2:], (1,) * (x.rank - 2)
    strides, dilations = node.ints("strides", ones), node.ints("dilations", ones)
    phases = tuple(
        math.gcd(k, s) if d == 1 else 1 for k, s, d in zip(kernel, strides, dilations, strict=True)
    )
    spread = _spread(build, x, tuple(stride // count for stride, count in zip(strides, phases, strict=True)))
    margins, crops = [], []
    for at, count in enumerate(phases):
        reach = (kernel[at] // count - 1) * dilations[at]
        (surplus,) = known(as_ints(((spread.shape[2 + at] + reach) * count - node.result.shape[2 + at],)))
        first = _cropped_before(node, at, surplus - (strides[at] - count))
        saved = [min(side // count, reach) for side in (first, surplus - first)]
        margins.append([reach - each for each in saved])
        crops.append((first - saved[0] * count, surplus - first - saved[1] * count))
    if bias is not None:
        bias = build.Gather(bias, np.repeat(np.arange(known(as_ints(bias.shape))[0]), math.prod(phases)))
    filters, pads = _filters(build, w, node.int("group"), phases), np.transpose(margins).ravel().tolist()
    y = build.Conv(spread, filters, bias, group=node.int("group"), pads=pads, dilations=dilations)
    y = _interleaved(build, y, phases)
    starts, ends = [first for first, _ in crops], [-last or RANGES[INT64][1] for _, last in crops]
    return build.Slice(y, starts=starts, ends=ends, axes=range(2, x.rank)) if np.any(crops) else y


def _cropped_before(node: Node, at: int, surplus: int) -> int:
    """How much of the full result is left out at the start of an axis of space."""
    if not node.has("output_shape") and not node.text("auto_pad").startswith("SAME"):
        return node.ints("pads")[at] if node.has("pads") else 0
    total = max(surplus + (node.ints("output_padding")[at] if node.has("output_padding") else 0), 0)
    return total // 2 if node.text("auto_pad") == "SAME_UPPER" else total - total // 2


def _paired(outer: Dims, inner: Dims) -> Dims:
    return tuple(size for pair in zip(outer, inner, strict=True) for size in pair)


def _scaled(x: Value, factors: Ints) -> Dims:
    return tuple(size * factor for size, factor in zip(x.shape[2:], factors, strict=True))


def _spread(build: Builder, x: Value, steps: Ints) -> Value:
    """With zeros after each pixel."""
    if set(steps) == {1}:
        return x
    cells = build.Unsqueeze(x, axes=range(3, 2 * x.rank - 2, 2))
    after = _paired((0,) * len(steps), tuple(step - 1 for step in steps))
    padded = build.Pad(cells, pads=[0] * (cells.rank + 2) + list(after))
    return reshaped(build, padded, (*x.shape[:2], *_scaled(x, steps)), [x])


def _filters(build: Builder, w: Value, groups: int, phases: Ints) -> Value:
    channels, per_group, *kernel = known(as_ints(w.shape))
    taps = tuple(size // count for size, count in zip(kernel, phases, strict=True))
    cut = build.Reshape(w, [groups, channels // groups, per_group, *_paired(taps, phases)])
    moved = transposed(build, cut, [0, 2, *range(4, cut.rank, 2), 1, *range(3, cut.rank, 2)])
    rows = build.Reshape(moved, [-1, channels // groups, math.prod(taps)])
    return build.Reshape(build.Gather(rows, np.arange(math.prod(taps))[::-1].copy(), axis=2), [0, 0, *taps])


def _interleaved(build: Builder, y: Value, phases: Ints) -> Value:
    """The phases, from the channels into space."""
    if set(phases) == {1}:
        return y
    with build.tentatively():
        require(phases == (phases[0],) * 2)
        return build.DepthToSpace(y, blocksize=phases[0], mode="CRD")
    outer = (y.shape[0], known(as_ints(y.shape[1:2]))[0] // math.prod(phases))
    cut = reshaped(build, y, (*outer, *phases, *y.shape[2:]), [y])
    order = np.ravel([range(y.rank, cut.rank), range(2, y.rank)], order="F").tolist()
    return reshaped(build, transposed(build, cut, [0, 1, *order]), (*outer, *_scaled(y, phases)), [y])
