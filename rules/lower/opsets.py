"""With --opset, the nodes that another opset spells in another way."""

import itertools
from typing import Any

import numpy as np

from folder.rewriting import (
    BOOL,
    FIRST_TO_ATTEND_TO_THE_LOWEST,
    FIRST_WITH_ONE_SOFTMAX_AXIS,
    FLOAT,
    NEGATIVE_AXES,
    RANGES,
    REDUCE_OPS,
    Builder,
    Node,
    Replacement,
    Value,
    as_ints,
    is_crossed,
    keeps_its_meaning,
    known,
    low,
    lowering,
    op,
    pad_amounts,
    product,
    require,
)
from folder.rules.lower.tensors import without_wildcard
from folder.rules.shapes.spellings import (
    reshape_targets,
    reshaped,
    reshaped_like,
    transposed,
    with_zeros_of,
)

_FIRST_WITH_RESIZE, _FIRST_WITH_RESIZE_MODES, _FIRST_WITH_OPTIONAL_SCALES = 10, 11, 13
_FIRST_WITH_SLICE_STEPS, _FIRST_WITH_NUM_OUTPUTS = 10, 18


def _is_empty(operand: Value | None) -> bool:
    return operand is None or operand.fact.shape == (0,)


def _idle_operands(build: Builder, node: Node) -> dict[str, Any]:
    """Changes to the operands that say nothing, which not every opset lets a node have or leave out."""
    if node.op in REDUCE_OPS and node.input("axes") is not None:
        has_axes = bool(node.ints("axes"))
        return {"noop_with_empty_axes": None} if has_axes else {"axes": None}
    if node.op == "Slice" and build.opset < _FIRST_WITH_SLICE_STEPS and set(node.ints("steps", ())) == {1}:
        return {"steps": None}
    if node.op == "Pad" and node.has("axes"):
        return {"axes": None, "pads": known(as_ints(sum(pad_amounts(node), ())))}
    if node.op == "Gemm" and not node.has("C"):
        return {"C": 0}
    if node.op == "TopK" and "k" in node.attributes:
        return {"K": [node.int("k")]}
    if node.op == "Upsample" and "scales" in node.attributes:
        return {"scales": np.array(node.get("scales"), np.float32)}
    if node.op == "Dropout":
        return {"training_mode": None} if node.is_pure and node.has("training_mode") else {}
    if node.op in ("QuantizeLinear", "DequantizeLinear"):
        return _idle_quantizer_settings(node)
    if node.op.endswith("Pool") and set(node.ints("dilations", ())) == {1}:
        return {"dilations": None}
    if node.op == "Cast" and (node.result.dtype.bitwidth > 8 or node.result.dtype in RANGES):
        return {"saturate": None, "round_mode": None}
    if node.op == "Resize" and build.opset < _FIRST_WITH_OPTIONAL_SCALES:
        return {name: np.zeros(0, np.float32) for name in ("roi", "scales") if not node.has(name)}
    return {}


def _idle_quantizer_settings(node: Node) -> dict[str, Any]:
    scale, typed = node[1], node.input("y_zero_point") if node.op == "QuantizeLinear" else node[1]
    is_idle = {
        "axis": scale.fact.shape in ((), (1,)),
        "output_dtype": typed is not None and node.int("output_dtype", 0) == typed.dtype,
        "precision": node.int("precision", 0) == scale.dtype,
    }
    return {name: None for name in is_idle if is_idle[name]}


def _counted_from_the_front(build: Builder, node: Node) -> dict[str, Any]:
    if not build.opset < NEGATIVE_AXES <= node.opset:
        return {}
    rank = node.result.rank if node.op in ("Unsqueeze", "OneHot") else node[0].rank
    if node.has("axes"):
        return {"axes": [axis + rank * (axis < 0) for axis in node.ints("axes")] or None}
    return {"axis": node.int("axis") + rank * (node.int("axis") < 0)} if node.has("axis") else {}


def _respelled(build: Builder, node: Node, **changes: Any) -> list[Value]:
    return build.respell(node, **_counted_from_the_front(build, node) | _idle_operands(build, node) | changes)


@lowering(op())
def respell_operands(build: Builder, node: Node) -> Replacement:
    """An attribute becomes an input, or a constant input an attribute, as the new opset has it."""
    require(build.opset != node.opset and keeps_its_meaning(node, build.opset))
    return _respelled(build, node)


@lowering(op.AveragePool(), inexact=True)
def convert_average_pool(build: Builder, node: Node) -> Replacement:
    """From opset 19 on, ONNX Runtime rounds an AveragePool in another way."""
    require(build.opset != node.opset)
    return _respelled(build, node)


@lowering(op("Softmax", "LogSoftmax", "Hardmax")("x"))
def convert_softmax(build: Builder, node: Node, x: Value) -> Value:
    """Before opset 13 a Softmax covers all the axes from its own on, and since then just its own."""
    require(is_crossed(FIRST_WITH_ONE_SOFTMAX_AXIS, node.opset, build.opset))
    axis, last = x.axis(node.int("axis")), x.rank - 1
    if axis == last:
        return build.respell(node, axis=last)[0]
    if node.opset < build.opset:
        rows = reshaped(build, x, (product(x.shape[:axis]), product(x.shape[axis:])), [x])
        return reshaped_like(build, build.respell(node, rows, axis=1)[0], x)
    swap = [{axis: last, last: axis}.get(each, each) for each in range(x.rank)]
    return transposed(build, build.respell(node, transposed(build, x, swap), axis=last)[0], swap)


@lowering(op.Split("x"))
def convert_even_split(build: Builder, node: Node, x: Value) -> Replacement:
    """A Split into a number of parts states their sizes."""
    require(is_crossed(_FIRST_WITH_NUM_OUTPUTS, node.opset, build.opset) and not node.has("split"))
    count, axis = len(node.outputs), x.axis(node.int("axis"))
    size = build.Gather(build.Shape(x), [axis])
    if node.opset < build.opset:
        parts = [build.Div(size, count)] * count
    else:  # the last part may be shorter
        part = build.Div(build.Add(size, count - 1), count)
        parts = [*[part] * (count - 1), build.Sub(size, build.Mul(part, count - 1))]
    if len(set(sizes := build.Concat(*parts, axis=0).elements)) == 1 and node.opset > build.opset:
        return _respelled(build, node, num_outputs=None)
    return _respelled(build, node, num_outputs=None, split=as_ints(sizes) or build.Concat(*parts, axis=0))


@lowering(op.Reshape("x", "target", allowzero=1))
def spell_allowzero(build: Builder, node: Node, x: Value, target: Value, result: Value) -> Value:
    """Without `allowzero` a 0 copies a size, so an empty input first gets its zeros in the right places."""
    stated = target.elements
    if any(low(a) < 0 and low(b) <= 0 and b != -1 for a, b in itertools.permutations(stated, 2)):
        target = without_wildcard(build, build.Shape(x), target)
        return build.respell(node, with_zeros_of(build, x, target, len(stated)), target, allowzero=None)[0]
    for entries, allowzero in reshape_targets(x.fact.shape, result.shape, build.opset):
        if not allowzero and (as_ints(entries) is not None or entries == target.elements):
            return build.respell(
                node, x, target if entries == target.elements else as_ints(entries), allowzero=None
            )[0]
    kept = x.fact.shape or ()
    if any(low(each) <= 0 and each != -1 and kept[at : at + 1] != (each,) for at, each in enumerate(stated)):
        x = with_zeros_of(build, x, target, result.rank)
    return build.respell(node, x, allowzero=None)[0]


@lowering(op.Attention("q", "k", "v", "mask"))
def convert_attention_mask(
    build: Builder, node: Node, q: Value, k: Value, v: Value, mask: Value
) -> Replacement:
    """The lowest float hides a key in ONNX Runtime, and from opset 25 only minus infinity does."""
    require(node.opset < FIRST_TO_ATTEND_TO_THE_LOWEST <= build.opset and mask.dtype is not BOOL)
    require(len(node.outputs) <= 3)
    is_lowest = build.Equal(mask, mask.dtype.min)
    return build.respell(node, q, k, v, build.Where(is_lowest, -np.inf, mask))


@lowering(op.Shape("x"))
def slice_shape(build: Builder, node: Node, x: Value) -> Value:
    """Part of a shape is a Slice of the whole."""
    require(build.opset != node.opset)
    return build.Slice(build.Shape(x), starts=[node.int("start")], ends=[node.int("end", 2**31)])


@lowering(op("Resize", "Upsample")("x"))
def convert_resize(build: Builder, node: Node, x: Value) -> Value:
    """Upsample, and Resize before opset 11, scale from the corner, and round up only where they shrink."""
    mode, scales = node.text("mode"), known(node.get("scales"))
    scales = scales if isinstance(scales, Value) else build.constant(scales, FLOAT)
    require(
        mode != "cubic" and not _is_empty(scales) and not node.int("antialias", 0) and not node.has("axes")
    )
    require(node.text("coordinate_transformation_mode", "asymmetric") == "asymmetric")
    may_shrink = node.op == "Resize" and not (scales.is_constant and (scales.array >= 1).all())
    if build.opset < _FIRST_WITH_RESIZE_MODES:
        # Runtimes disagree on which element the old op takes when it shrinks.
        require(not may_shrink or (mode != "nearest" and build.opset == _FIRST_WITH_RESIZE))
        require(mode != "nearest" or node.text("nearest_mode", "floor") == "floor")
        op_type = "Resize" if build.opset == _FIRST_WITH_RESIZE else "Upsample"
        return build.make(op_type, x, scales=scales, mode=mode)[0]
    require(node.opset < _FIRST_WITH_RESIZE_MODES)
    steps = {"floor": scales}
    if may_shrink and mode == "nearest":
        steps = {"ceil": build.Min(scales, 1), "floor": build.Max(scales, 1)}
    roi = np.zeros(0, np.float32) if build.opset < _FIRST_WITH_OPTIONAL_SCALES else None
    for rounding, factors in steps.items():
        x = build.Resize(
            x, roi, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
        )
    return x


@lowering(op.Resize("x"))
def convert_resized_axes(build: Builder, node: Node, x: Value) -> Replacement:
    """A Resize of some axes states a scale of 1, or the size, for each of the others."""
    require(build.opset != node.opset and node.text("coordinate_transformation_mode") != "tf_crop_and_resize")
    axes, name = list(map(x.axis, node.ints("axes"))), "scales" if _is_empty(node.input("sizes")) else "sizes"
    kept = build.Shape(x) if name == "sizes" else build.constant([1] * x.rank, FLOAT)
    places = [x.rank + axes.index(axis) if axis in axes else axis for axis in range(x.rank)]
    require(keeps_its_meaning(node, build.opset))
    return _respelled(
        build, node, axes=None, **{name: build.Gather(build.Concat(kept, node.get(name), axis=0), places)}
    )


@lowering(op("Scatter", "ScatterElements", "RoiAlign", "GridSample", "DFT"))
def convert_renamed(build: Builder, node: Node) -> Replacement:
    """An op, a mode or a default that has had another name gets the one of the new opset."""
    is_up = node.opset < build.opset
    require(node.opset != build.opset)
    if node.op.startswith("Scatter"):
        require(node.text("reduction", "none") == "none")
        axis = node[0].axis(node.int("axis"))
        return build.make("ScatterElements" if is_up else "Scatter", *node.inputs, axis=axis)
    if node.op == "RoiAlign":
        require(is_up or node.text("coordinate_transformation_mode") == "output_half_pixel")
        return build.respell(node, coordinate_transformation_mode="output_half_pixel" if is_up else None)
    if node.op == "DFT":
        return build.respell(node, axis=node[0].axis(node.int("axis", -2)))
    require(node[0].rank == 4)
    mode = node.text("mode").removeprefix("bi")
    return build.respell(node, mode=mode if is_up or mode == "nearest" else f"bi{mode}")
