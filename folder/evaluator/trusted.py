"""The ops that `onnx.reference` may compute, each with the checks that a call must pass first.

A check says either that the reference, the spec and ONNX Runtime agree on such a call, or that its work
is within the limits. An op that has no kernel and is not listed here is never folded.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from folder.evaluator.arrays import Array, double, is_float, is_negative_zero
from folder.evaluator.limits import MAX_BYTES, MAX_NUMPY_STEPS, MAX_PYTHON_STEPS
from folder.ops.einsum import parse_equation
from folder.ops.types import NUMPY_TYPES

_MAX_DOUBLES = MAX_BYTES // 8


class Call(NamedTuple):
    attributes: Mapping[str, Any]
    inputs: Sequence[Any]  # arrays, and None for those that are missing
    result_size: int
    output_count: int

    @property
    def arrays(self) -> list[Array]:
        return [array for array in self.inputs if array is not None]

    @property
    def size(self) -> int:
        return max(self.result_size, *(array.size for array in self.arrays))

    def optional(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None


Check = Callable[[Call], object]


def _loops(turns: Callable[[Call], float] = lambda call: call.size) -> Check:
    """The reference loops in Python, by default once for each element."""
    return lambda call: turns(call) <= MAX_PYTHON_STEPS


def _multiplies(depth: Callable[[Call], int]) -> Check:
    """Each element of the largest operand takes part in this many products."""
    return lambda call: call.size * depth(call) <= MAX_NUMPY_STEPS


def _ordinary(call: Call) -> bool:
    """No operand is empty, infinite or NaN: for those, results follow from how a runtime is written."""
    return all(array.size and np.isfinite(array).all() for array in call.arrays)


def _varies(call: Call) -> bool:
    """Where the variance is 0, ONNX Runtime gives NaN at older opsets."""
    return bool(np.ptp(call.inputs[0], axis=tuple(call.attributes["axes"])).all())


def _not_double(call: Call) -> bool:
    """For ops in which the reference, but no runtime, narrows doubles to float32."""
    return bool(call.inputs[0].dtype != np.float64)


def _reference_gives(op_type: str, *inputs: Any, **attributes: Any) -> list[int]:
    feed = {f"x{index}": np.array(each) for index, each in enumerate(inputs)}
    results: Any = ReferenceEvaluator(onnx.helper.make_node(op_type, list(feed), ["y"], **attributes)).run(
        None, feed
    )
    return list(results[0].flat)


def _keeps_its_order(call: Call) -> bool:
    """An old reference sorts even where it is told not to."""
    return bool(call.attributes["sorted"]) or _reference_gives("Unique", [2, 1], sorted=0) == [2, 1]


def _reads_output_shape(call: Call) -> bool:
    """An old reference counts the indices in another shape."""
    trial = [[[[5.0]]]], [[[[2]]]], [1, 1, 3, 3]
    return call.optional(2) is None or _reference_gives("MaxUnpool", *trial, kernel_shape=[2, 2])[2] == 5


def _has_image(call: Call) -> bool:
    return bool(call.inputs[0].ndim >= 3)


def _one_kind_of_zero(call: Call) -> bool:
    x = call.inputs[0]
    return not is_float(x.dtype) or not (np.isnan(x) | is_negative_zero(x)).any()


def _plain_text(call: Call) -> bool:
    """The reference pads strings to one width, and has its own idea of case, accents and white space."""
    texts = [text for array in call.arrays if array.dtype.kind == "O" for text in array.flat]
    width = max(map(len, texts), default=0)
    return call.size * width <= MAX_PYTHON_STEPS * 16 and all(
        text.isascii() and text.isprintable() for text in texts
    )


def _single_words(call: Call) -> bool:
    return all(text and " " not in text for text in call.inputs[0].flat)


def _keeps_locale(call: Call) -> bool:
    """The reference would set the locale of the whole process."""
    return "locale" not in call.attributes


def _plain_recurrence(call: Call) -> bool:
    """The reference ignores clipping, most activations and the lengths of the sequences."""
    attributes, lengths = call.attributes, call.optional(4)
    return (
        not {"clip", "activation_alpha", "activation_beta"} & attributes.keys()
        and not attributes.get("input_forget")
        and attributes.get("hidden_size") == call.inputs[2].shape[-1]
        and (lengths is None or (lengths == call.inputs[0].shape[attributes.get("layout", 0)]).all())
    )


def _recurrence(*activations: str) -> list[Check]:
    return [
        _ordinary,
        _plain_recurrence,
        lambda call: call.attributes.get("activations", activations) in (activations, activations * 2),
        _loops(lambda call: 32 * max(call.inputs[0].shape[:2])),
        lambda call: (
            math.prod(call.inputs[0].shape[:2]) * sum(w.size for w in call.inputs[1:3]) <= MAX_NUMPY_STEPS
        ),
    ]


def _attention_fits(call: Call) -> bool:
    """Each query meets each key, past ones included."""
    queries, keys, past = call.inputs[0], call.inputs[1], call.optional(4)
    length = keys.shape[-2] + (0 if past is None else past.shape[-2])
    return bool(queries.size * length <= _MAX_DOUBLES)


def _attends_plainly(call: Call) -> bool:
    """ONNX Runtime reshapes by head counts even in 4-D, and shows causally masked scores as finite."""
    attributes = call.attributes
    counts_heads = {"q_num_heads", "kv_num_heads"} & attributes.keys()
    shows_masked_scores = attributes["is_causal"] and attributes["qk_matmul_output_mode"] == 2
    return not (shows_masked_scores or (counts_heads and call.inputs[0].ndim == 4))


def _scores_as_specified(call: Call) -> bool:
    """In mode 0 the scores come before the softcap. The reference gives them after it."""
    return call.output_count < 4 or call.attributes["qk_matmul_output_mode"] or not call.attributes["softcap"]


def _axis_exists(call: Call) -> bool:
    return bool(-call.inputs[0].ndim <= call.attributes["axis"] < call.inputs[0].ndim)


def _splits_plainly(call: Call) -> bool:
    """The reference keeps white space at the end of the last part."""
    return bool(call.attributes.get("delimiter")) or not (
        "maxsplit" in call.attributes and any(text.endswith(" ") for text in call.inputs[0].flat)
    )


def _einsum_fits(call: Call) -> bool:
    """Counts the steps of the naive product, and declines to broadcast a named axis."""
    if (
        equation := parse_equation(call.attributes["equation"], [array.ndim for array in call.inputs])
    ) is None:
        return False
    sizes: dict[str, int] = {}
    for term, array in zip(equation.terms, call.inputs, strict=True):
        for label, size in zip(term, array.shape, strict=True):
            if label.isupper() or (sizes.setdefault(label, size) != size and label.isalpha()):
                return False
            sizes[label] = max(sizes[label], size)
    return math.prod(sizes.values()) <= MAX_NUMPY_STEPS


def _quantizes_plainly(call: Call) -> bool:
    """The reference goes through int32, adds no zero point to a float8, and divides in float16."""
    x, scale, zero_point = call.inputs[0], call.inputs[1], call.optional(2)
    return bool(
        x.dtype != np.int32
        and call.attributes.get("saturate", 1)  # ONNX Runtime overflows a float8 in its own way
        and (scale != 0).all()
        and abs(double(x)).max() / abs(double(scale)).min() < 2**30
        and (zero_point is None or not is_float(zero_point.dtype) or not double(zero_point).any())
        and (x.dtype == scale.dtype == np.float32 or not is_float(scale.dtype) or _divides_exactly(x, scale))
    )


def _divides_exactly(x: Array, scale: Array) -> bool:
    return scale.size == 1 and np.array_equal(double(x / scale), double(x) / double(scale))


def _samples_smoothly(call: Call) -> bool:
    """The nearest pixel depends on rounding where a coordinate lies close to halfway, but not on it."""
    x, grid = call.inputs
    if call.attributes["mode"] != "nearest":
        return is_float(x.dtype)
    sizes, unit = np.array(x.shape[:1:-1]), (double(grid) + 1) / 2
    at = unit * (sizes - 1) if call.attributes["align_corners"] else unit * sizes - 0.5
    margin = abs(at % 1 - 0.5)
    return bool(((margin == 0) | (margin > 4 * np.finfo(np.float32).eps * (sizes + abs(at)))).all())


def _borders_plainly(call: Call) -> bool:
    """Beyond the image, the reference and ONNX Runtime clamp a cubic sample differently."""
    is_clamped = "cubic" in call.attributes["mode"] and call.attributes["padding_mode"] == "border"
    return not is_clamped or bool((abs(call.inputs[1]) <= 1).all())


def _roi_samples(call: Call) -> float:
    extent = 2 * abs(call.inputs[1]).max() * call.attributes["spatial_scale"] + 1
    bins = call.attributes["output_height"] * call.attributes["output_width"]
    return float(call.result_size * (call.attributes["sampling_ratio"] ** 2 or extent**2 / bins + 2 * extent))


def _window_of_floats(call: Call) -> bool:
    """Truncated to integers, a window would depend on rounding."""
    return is_float(NUMPY_TYPES[call.attributes["output_datatype"]]) and call.inputs[0] > 1


def _within(indices: Array, stop: int) -> bool:
    return bool(((indices >= 0) & (indices < stop)).all())


def _labels_exist(call: Call) -> bool:
    labels = call.inputs[1]
    return _within(labels[labels != call.attributes.get("ignore_index")], call.inputs[0].shape[1])


def _lengths_fit(call: Call) -> bool:
    x, lengths = call.inputs
    batch, time = call.attributes["batch_axis"], call.attributes["time_axis"]
    return {batch, time} == {0, 1} and len(lengths) == x.shape[batch] and _within(lengths, x.shape[time] + 1)


def _condition_fits(call: Call) -> bool:
    x, condition = call.inputs
    return bool(condition.size <= (x.shape[call.attributes["axis"]] if "axis" in call.attributes else x.size))


def _distinct_keys(call: Call) -> bool:
    (keys,) = (np.asarray(value) for name, value in call.attributes.items() if name.startswith("keys_"))
    return len(np.unique(keys)) == len(keys) and bool((keys == keys).all())


_ACCUMULATING: dict[str, list[Check]] = {
    "AffineGrid": [_ordinary, _not_double],
    "Attention": [_attention_fits, _attends_plainly, _scores_as_specified],
    "CausalConvWithState": [_multiplies(lambda call: 8 * call.inputs[1].shape[-1]), _loops()],
    "Col2Im": [_ordinary, _loops(lambda call: 8 * call.size)],
    "DeformConv": [_ordinary, _loops(lambda call: 256 * call.result_size * call.inputs[1][0].size)],
    "Det": [_ordinary, _multiplies(lambda call: call.inputs[0].shape[-1])],
    "DFT": [_ordinary],
    "Einsum": [_ordinary, _einsum_fits],
    "GeGLU": [],
    "GlobalAveragePool": [_ordinary, _has_image],
    "GlobalLpPool": [_ordinary, _has_image],
    "GridSample": [
        _ordinary,
        _samples_smoothly,
        _borders_plainly,
        _loops(lambda call: call.result_size * 4 ** call.inputs[0].ndim / 4),
    ],
    "GroupedMatMul": [_multiplies(lambda call: max(call.inputs[1].shape[1:]) * 8), _loops()],
    "GroupNormalization": [_ordinary, _not_double],
    "GRU": _recurrence("Sigmoid", "Tanh"),
    "InstanceNormalization": [_ordinary, _has_image],
    "LayerNormalization": [_ordinary, _not_double, _axis_exists],
    "LinearAttention": [_loops(), _multiplies(lambda call: call.inputs[2].shape[-1])],
    "LogCumSumExp": [],
    "LpNormalization": [_ordinary, lambda call: call.attributes["p"] in (1, 2)],
    "LRN": [
        _ordinary,
        _multiplies(lambda call: call.attributes["size"]),
        _loops(lambda call: call.inputs[0].shape[1]),
    ],
    "LSTM": _recurrence("Sigmoid", "Tanh", "Tanh"),
    "MeanVarianceNormalization": [_ordinary, _varies],
    "NegativeLogLikelihoodLoss": [_ordinary, _labels_exist, _loops(lambda call: call.inputs[1].size)],
    "RMSNormalization": [_ordinary, _not_double, _axis_exists],
    "RNN": _recurrence("Tanh"),
    "RoiAlign": [
        _ordinary,
        _loops(_roi_samples),
        lambda call: _within(call.inputs[2], len(call.inputs[0])),
        lambda call: "coordinate_transformation_mode" in call.attributes,  # the reference lacks opset 10
    ],
    "RotaryEmbedding": [_ordinary, lambda call: call.optional(3) is None or (call.inputs[3] >= 0).all()],
    "SoftmaxCrossEntropyLoss": [_ordinary, _labels_exist, _loops(lambda call: call.inputs[1].size)],
    "STFT": [_ordinary, _loops(lambda call: 16 * call.inputs[0].shape[1] / call.inputs[1].item())],
    "SwiGLU": [],
}
_AS_TYPED: dict[str, list[Check]] = {
    "ArrayFeatureExtractor": [_loops(), lambda call: _within(call.inputs[1], call.inputs[0].shape[-1])],
    "Binarizer": [_ordinary],
    "BitCast": [],
    "BlackmanWindow": [_window_of_floats],
    "CenterCropPad": [lambda call: call.inputs[0].dtype.kind != "O"],
    "Compress": [_condition_fits],
    "DepthToSpace": [],
    "DequantizeLinear": [],
    "DequantizePacked": [_loops(lambda call: 8 * call.size)],
    "DynamicQuantizeLinear": [_ordinary],
    "EyeLike": [],
    "GlobalMaxPool": [_ordinary, _has_image, _one_kind_of_zero],
    "HammingWindow": [_window_of_floats],
    "HannWindow": [_window_of_floats],
    "LabelEncoder": [_loops(), _plain_text, _distinct_keys],
    "MaxUnpool": [_reads_output_shape],
    "NonMaxSuppression": [_ordinary, _loops(lambda call: 8 * call.inputs[1].size * call.inputs[0].shape[1])],
    "Pack": [_loops()],
    "QuantizeLinear": [_ordinary, _quantizes_plainly],
    "ReverseSequence": [_lengths_fit, _loops(lambda call: call.inputs[1].size)],
    "SpaceToDepth": [],
    "StringNormalizer": [_loops(), _plain_text, _single_words, _keeps_locale],
    "StringSplit": [_loops(), _plain_text, _splits_plainly],
    "TensorScatter": [_loops(), lambda call: call.optional(2) is None or (call.inputs[2] >= 0).all()],
    "TfIdfVectorizer": [
        _loops(
            lambda call: (
                call.size * call.attributes["max_gram_length"] * (call.attributes["max_skip_count"] + 1)
            )
        )
    ],
    "Unique": [_one_kind_of_zero, _loops(), lambda call: call.inputs[0].size, _keeps_its_order],
    "Unpack": [_loops()],
}

TRUSTED = _ACCUMULATING | _AS_TYPED

ACCUMULATING = _ACCUMULATING.keys()
"""Ops that are handed float32 in place of narrower floats, in which the reference would also sum."""

FIRST_OPSET = {"DequantizeLinear": 19}
"""Ops whose older versions the reference lacks, though they mean the same."""
