"""Layers that read one input and are summed are one layer, as in RepVGG or with a low-rank adapter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from folder.rewriting import Array, Builder, Ints, Node, Value, as_ints, known, op, require, rule
from folder.rules.fuse.coefficients import doubles, finite, per_channel, require_modest, rounded
from folder.rules.operands import REALS, affine, normalization, private_producer

_LAYERS = ("Conv", "Gemm", "MatMul")


class _Branch(NamedTuple):
    """`layers`, one after another, of `source`, then `* scale + shift`. The constants are by channel."""

    source: Value
    layers: tuple[Node, ...] = ()
    scale: Array | None = None
    shift: Array | None = None


def _is_layer(node: Node | None) -> bool:
    if node is None or not all(x.is_constant for x in node.operands[1:]) or node[0].is_constant:
        return False
    return node.op == "Conv" or (node[1].rank == 2 and not node.int("transA", 0))


def _readings(build: Builder, value: Value) -> list[_Branch]:
    """The value as a branch from each point before it, the nearest first."""
    found = [_Branch(value)]
    if (step := private_producer(value, "BatchNormalization", "Add", "Mul")) is not None:
        with build.tentatively():
            is_norm = step.op == "BatchNormalization"
            x, scale, shift = (step[0], *normalization(step)) if is_norm else affine(build, step)
            found.append(_Branch(x, (), scale, shift))
    while len(found[-1].layers) < 2 and _is_layer(layer := private_producer(found[-1].source, *_LAYERS)):
        found.append(found[-1]._replace(source=known(layer)[0], layers=(known(layer), *found[-1].layers)))
    return found


def _matrix(layer: Node) -> Array:
    """The weight, with output channels first and input channels second."""
    weight = layer[1].array.astype(np.float64)
    return weight if layer.op == "Conv" else (weight if layer.int("transB", 0) else weight.T) * _factor(layer)


def _factor(layer: Node, name: str = "alpha") -> float:
    return float(layer.number(name, 1.0))


class _Taps(NamedTuple):
    """Where a Conv reads along each axis of space, relative to its result's position."""

    first: Ints
    dilations: Ints
    counts: Ints

    @staticmethod
    def of(conv: Node) -> "_Taps":
        require(conv.text("auto_pad") in ("NOTSET", "VALID"))
        counts = known(as_ints(conv[1].shape[2:]))
        pads = conv.ints("pads", (0,) * len(counts))[: len(counts)]
        return _Taps(tuple(-pad for pad in pads), conv.ints("dilations", (1,) * len(counts)), counts)

    def places(self, other: "_Taps") -> tuple[Array, ...]:
        """Which of these taps each of the other's is."""
        found = []
        for first, step, count, its_first, its_step, its_count in zip(*self, *other, strict=True):
            place, rest = np.divmod(its_first - first + its_step * np.arange(its_count), step)
            require(not rest.any() and place.min() >= 0 and place.max() < count)
            found.append(place)
        return np.ix_(*found)


def _strides(conv: Node) -> Ints:
    return conv.ints("strides", (1,) * (conv[1].rank - 2))


def _added(base: Node, branch: _Branch, scale: Array) -> Callable[[Array], None]:
    """What adds the branch's weight to that of `base`. It reads no weight until it is called."""
    first, *later = branch.layers or (None,)
    is_conv = base.op == "Conv"
    outputs, inputs, *kernel = known(as_ints(base[1].shape)) if is_conv else (len(scale), 0)
    require(all((layer.op == "Conv") == is_conv for layer in branch.layers) and (first or is_conv))
    for layer in later:  # it may only mix the channels of the first
        require(len(known(first).operands) == 2)
        if is_conv:
            is_pointwise = {*layer[1].shape[2:], *_strides(layer)} == {1} and not any(layer.ints("pads", ()))
            require(is_pointwise and layer.int("group") == base.int("group") == 1)
    places: tuple[Array, ...] = ()
    if is_conv:
        zeros, ones = (0,) * len(kernel), (1,) * len(kernel)
        places = _Taps.of(base).places(_Taps.of(first) if first else _Taps(zeros, ones, ones))
        require(_strides(base) == (_strides(first) if first else ones))
        require(first.int("group") == base.int("group") if first else outputs == inputs * base.int("group"))

    def add(total: Array) -> None:
        if first is None:
            own = np.arange(outputs)
            diagonal = (own, own % inputs, *(place.item() for place in places))
            total[diagonal] += scale
            return
        weight = _matrix(first)
        for layer in later:
            weight = np.tensordot(_matrix(layer).reshape(len(scale), -1), weight, 1)
        taps: tuple[Any, ...] = (..., *places)
        total[taps] += weight * scale.reshape(-1, *[1] * (weight.ndim - 1))

    return add


def _constants(branch: _Branch, result: Value, axis: int) -> tuple[Array, Array | None]:
    """The branch's factor and its bias, as a number for each channel."""
    (count,) = known(as_ints((result.shape[axis],)))

    def vector(numbers: Array) -> Array:
        return np.broadcast_to(per_channel(numbers, axis, result.rank), count)

    scale = np.ones(count) if branch.scale is None else vector(branch.scale)
    bias = None if branch.shift is None else vector(branch.shift)
    if branch.layers and len((last := branch.layers[-1]).operands) > 2:
        own = doubles(last[2]) if last.op == "Conv" else vector(doubles(last[2]) * _factor(last, "beta"))
        bias = _summed(own * scale, bias, result)
    return scale, bias


def _summed(a: Array | None, b: Array | None, result: Value) -> Array | None:
    for bias in (a, b):
        require_modest(np.zeros(0) if bias is None else bias, result.dtype)
    return b if a is None else a if b is None else np.asarray(a + b)


def _merged(build: Builder, main: _Branch, other: _Branch, result: Value) -> Value:
    (base,), dtype = main.layers, result.dtype
    axis = 1 if base.op == "Conv" else -1
    (scale, bias), (its_scale, its_bias) = (_constants(each, result, axis) for each in (main, other))
    terms = _added(base, main, scale), _added(base, other, its_scale)

    def weight() -> Array | None:
        is_turned = base.op != "Conv" and not base.int("transB", 0)
        total = np.zeros(known(as_ints(base[1].shape)))
        for add in terms:
            add(total.T if is_turned else total)
        return finite(total, dtype)

    merged = build.deferred(dtype, known(as_ints(base[1].shape)), weight)
    biases = [] if (bias := _summed(bias, its_bias, result)) is None else [rounded(build, bias, dtype)]
    if base.op == "MatMul":
        (product,) = build.copy(base, main.source, merged)
        return build.Add(product, *biases) if biases else product
    changes = {"alpha": None, "beta": None} if base.op == "Gemm" else {}
    return build.remake(base, [main.source, merged, *biases], None, **changes)[0]


@rule(op("Add", "Sum")("a", "b").after(*_LAYERS, "Add", "Mul"), inexact=True)
def merge_summed_layers(build: Builder, node: Node, a: Value, b: Value, result: Value) -> Value | None:
    """A Conv or a dense layer takes in a branch of the same input that is added to it.

    The branch may be a Conv whose taps it covers, a BatchNormalization, the input itself, or an adapter
    of two products.
    """
    require(len(node.operands) == 2 and not a.is_constant and not b.is_constant)
    require(result.dtype in REALS and a.shape == b.shape)
    mains = [each for each in _readings(build, a) if len(each.layers) == 1]
    for main, other in ((main, other) for main in mains for other in _readings(build, b)):
        if main.source is other.source:
            with build.tentatively():
                return _merged(build, main, other, result)
    return None
