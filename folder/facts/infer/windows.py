"""Ops that slide a window or resample: convolutions, pooling, Resize and STFT."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from folder.facts import fact as facts
from folder.facts.fact import Fact
from folder.facts.infer.linear import layer_parts
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, require
from folder.facts.registry import infers
from folder.facts.value import Value
from folder.ops.types import INT64
from folder.symbolic.algebra import as_float32, ceildiv, floordiv, truncdiv
from folder.symbolic.dims import Dim, Dims, high, low, within


class AxisWindow(NamedTuple):
    """A sliding window along one spatial axis."""

    size: Dim
    reach: Dim  # the kernel's extent, with dilation
    stride: int
    before: int
    after: int


def windows(node: Node, sizes: Dims, kernel: Dims) -> Iterator[AxisWindow]:
    count = len(sizes)
    strides, dilations = node.ints("strides", (1,) * count), node.ints("dilations", (1,) * count)
    is_explicit = node.text("auto_pad", "NOTSET") == "NOTSET"
    pads = node.ints("pads", (0,) * 2 * count) if is_explicit else (0,) * 2 * count
    require(len(kernel) == len(strides) == len(dilations) == count and len(pads) == 2 * count)
    require(all(stride > 0 for stride in strides))
    for axis, size in enumerate(sizes):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        yield AxisWindow(size, reach, strides[axis], pads[axis], pads[axis + count])


def _pads_to_same(node: Node) -> bool:
    return node.text("auto_pad", "NOTSET").startswith("SAME")


def _input_shape(node: Node, x: Value, rank: int) -> Dims:
    shape = x.fact.shape or tuple(node.fresh() for _ in range(rank))
    require(len(shape) == rank > 2)
    return shape


@infers("Conv", "ConvInteger", "QLinearConv")
def conv(node: Node) -> Fact:
    x, weight, dtype = layer_parts(node)
    batch, channels, *sizes = _input_shape(node, x, weight.rank)
    node.teach_equal(channels, weight.shape[1] * node.int("group", 1))
    shape = [batch, weight.shape[0]]
    for size, reach, stride, before, after in windows(node, tuple(sizes), weight.shape[2:]):
        if _pads_to_same(node):
            shape.append(ceildiv(size, stride))
            continue
        slack = size + (before + after) - reach
        node.teach_at_least(slack, 0)
        require(high(slack) >= 0)
        shape.append(floordiv(within(slack, 0), stride) + 1)
    return facts.tensor(dtype, shape)


@infers("ConvTranspose")
def conv_transpose(node: Node) -> Fact:
    weight = node[1].shape
    batch, _, *sizes = _input_shape(node, node[0], len(weight))
    shape = [batch, weight[1] * node.int("group")]
    if node.has("output_shape"):
        return facts.tensor(node[0].fact.dtype, (*shape, *node.ints("output_shape")[-len(sizes) :]))
    extras = node.ints("output_padding", (0,) * len(sizes))
    require(len(extras) == len(sizes))
    for window, extra in zip(windows(node, tuple(sizes), weight[2:]), extras, strict=True):
        full = (window.size - 1) * window.stride + window.reach + extra
        if not _pads_to_same(node):
            require(high(size := full - (window.before + window.after)) >= 0)
            shape.append(within(size, 0))
        else:  # runtimes and ONNX's inference differ on a kernel shorter than the stride, and on `extra`
            is_agreed = low(window.reach) >= window.stride and not extra
            shape.append(window.size * window.stride if is_agreed else node.fresh())
    return facts.tensor(node[0].fact.dtype, shape)


def _pooled_size(node: Node, window: AxisWindow) -> Dim:
    """Unknown wherever ONNX Runtime, the spec and ONNX's inference do not all agree."""
    size, reach, stride, before, after = window
    if _pads_to_same(node):
        is_agreed = set(node.ints("dilations", (1,))) == {1} and not node.int("ceil_mode", 0)
        return ceildiv(size, stride) if is_agreed else node.fresh()
    slack = size + (before + after) - reach
    if isinstance(slack, int) and slack < 0:
        return node.fresh()
    if not node.int("ceil_mode", 0) or stride == 1:
        return within(truncdiv(slack, stride) + 1, 0)  # ONNX Runtime lets a window overhang a short input
    count = ceildiv(slack, stride) + 1
    last_start = (count - 1) * stride
    if low(reach) - after >= stride or high(last_start - size - before) < 0:
        return within(count, 0)
    return node.fresh()  # the last window may start in the padding, which only later opsets forbid


def pool_shape(node: Node, shape: Dims) -> Dims:
    return (*shape[:2], *(_pooled_size(node, w) for w in windows(node, shape[2:], node.ints("kernel_shape"))))


@infers("MaxPool", "AveragePool", "LpPool")
def pool(node: Node) -> list[Fact]:
    shape = pool_shape(node, _input_shape(node, node[0], len(node.ints("kernel_shape")) + 2))
    return [facts.tensor(node[0].fact.dtype, shape), facts.tensor(INT64, shape)]


def _scaled(node: Node, size: Dim, scale: float) -> Dim:
    """`floor(size * scale)`, which runtimes compute in float32."""
    require(0 < scale < math.inf)
    top, bottom = scale.as_integer_ratio()
    if scale == 1:
        return size
    if isinstance(size, int):
        exact = size * top // bottom
        return exact if exact == floordiv(as_float32(as_float32(size) * top), bottom) else node.fresh()
    if bottom > 2**8:
        return node.fresh()
    scaled = as_float32(size) * top
    return floordiv(scaled if top & (top - 1) == 0 else as_float32(scaled), bottom)


@infers("Resize", "Upsample")
def resize(node: Node) -> Fact:
    x = node[0]
    shape = list(x.shape)
    axes = [x.axis(axis) for axis in node.ints("axes", tuple(range(x.rank)))]
    given = [each for each in map(node.input, ("scales", "sizes")) if each and each.fact.shape != (0,)]
    if len(given) == 1 and len(given[0].fact.shape or ()) == 1:
        node.teach_equal(given[0].size, len(axes))  # ONNX's inference fails on a length that it does not know
    try:
        sizes = _resized(node, [shape[axis] for axis in axes])
    except Undecided:
        sizes = [node.fresh() for _ in axes]
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return facts.tensor(x.fact.dtype, shape)


def _resized(node: Node, old: list[Dim]) -> list[Dim]:
    if (sizes := node.input("sizes")) is not None and sizes.size != 0:
        require(node.text("keep_aspect_ratio_policy", "stretch") == "stretch")
        require(len(sizes.elements) == len(old) and all(high(size) >= 0 for size in sizes.elements))
        return [within(size, 0) for size in sizes.elements]
    require(node.get("coordinate_transformation_mode") != "tf_crop_and_resize")
    operand = node.get("scales")
    scales = operand.array.ravel().tolist() if isinstance(operand, Value) else operand or ()
    require(len(scales) == len(old))
    return [_scaled(node, size, scale) for size, scale in zip(old, scales, strict=True)]


@infers("STFT")
def stft(node: Node) -> Fact:
    require(node[0].rank >= 2)
    batch, length = node[0].shape[:2]
    given = node.input("frame_length")
    frame = node[2].size if given is None else given.elements[0]
    step = node.int("frame_step")
    require(step > 0 and high(length - frame) >= 0)
    bins = floordiv(frame, 2) + 1 if node.int("onesided") else frame
    return facts.tensor(node[0].fact.dtype, (batch, within(truncdiv(length - frame, step) + 1, 0), bins, 2))
