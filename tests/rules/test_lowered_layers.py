"""The lowerings whose ops have more settings than ONNX's node tests try."""

import itertools
import random

import numpy as np
import pytest

import folder
from tests.harness import declines, fires, nonempty_feeds, parse, random_feeds
from tests.rules.snippets import model


def lowered(rule, lacked, made, **options):
    options.setdefault("feeds", nonempty_feeds(made, 12))
    result = fires(rule, made, without=lacked, **options)
    assert lacked not in result.ops
    return result


def amid_zeros(x):
    """ONNX Runtime 1.20 reflects past the ends of an axis of size 1, and a NaN that lies there shows."""
    return np.pad(x.ravel(), 64)[64:-64].reshape(x.shape)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(
    ("padding", "aligned"), list(itertools.product(["zeros", "border", "reflection"], [0, 1]))
)
def test_grid_sample(mode, padding, aligned):
    body = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>(x, z)'
    made = model("float[n,2,h,w] x, float[n,a,3,2] z", body, 20)
    feeds = [feed | {"x": amid_zeros(feed["x"])} for feed in nonempty_feeds(made, 12)]
    lowered("spell_grid_sample", "GridSample", made, feeds=feeds)


def test_grid_sample_reads_nothing_of_an_infinite_pixel_from_outside_and_reaches_opset_11():
    made = model("float[1,1,2,2] x, float[1,1,2,2] z", "y = GridSample(x, z)", 16)
    feed = {"x": np.full((1, 1, 2, 2), np.inf, np.float32), "z": np.full((1, 1, 2, 2), 9, np.float32)}
    fires("spell_grid_sample", made, to_opset=11, feeds=[feed])
    declines("spell_grid_sample", made, to_opset=20, feeds=[feed])


@pytest.mark.parametrize("seed", range(16))
def test_conv_transpose(seed):
    rng = random.Random(seed)
    rank, groups = rng.choice([1, 2, 2]), rng.choice([1, 2])
    kernel, strides, dilations = (
        [rng.choice(each) for _ in range(rank)] for each in ([2, 3, 4], [1, 2, 4], [1, 1, 2])
    )
    pads, extra = [rng.randrange(3) for _ in range(2 * rank)], [rng.randrange(each) for each in strides]
    settings = f"strides = {strides}, dilations = {dilations}, pads = {pads}, output_padding = {extra}"
    body = f"y = ConvTranspose<{settings}, group = {groups}>(x, k, b)"
    made = model(f"float[n,4,{','.join('hw'[:rank])}] x", body, k=(4, 3, *kernel), b=(3 * groups,))
    lowered("spell_conv_transpose", "ConvTranspose", made)


def test_an_even_conv_transpose_does_no_more_work():
    body = "y = ConvTranspose<strides = [2, 2]>(x, k)"
    made = model("float[n,4,h,w] x", body, k=(4, 3, 2, 2))
    lowered("spell_conv_transpose", "ConvTranspose", made, leaves="Conv DepthToSpace", target="onnxruntime")
    declines("spell_conv_transpose", made, without="Tan")


ROWS = "s = Shape(z) n = Gather(s, $0) e = Add(n, {0}) r = Range({0}, e, $1) i = Unsqueeze(r, $[1])"


@pytest.mark.parametrize("start", ["$0", "$2", "at"])
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_an_assignment_to_a_slice(start, reduction):
    body = "at = Abs(p) " + ROWS.format(start) + f' y = ScatterND<reduction = "{reduction}">(x, i, z)'
    made = model("float[9,3] x, float[n,3] z, int64 p", body)
    rule = "spell_scatter_nd" if start == "at" else "spell_slice_assignment"
    lowered(rule, "ScatterND", made, feeds=list(random_feeds(made)))


def test_an_assignment_to_a_box_takes_no_comparison():
    box = np.stack(np.meshgrid([1, 2], [-3, -2], indexing="ij"), -1)
    made = model("float[4,m,3] x, float[2,2,3] z", "y = ScatterND(x, i, z)", i=box)
    assert "Equal" not in lowered("spell_slice_assignment", "ScatterND", made).ops
    strided = model("float[4,5,3] x, float[2,2,3] z", "y = ScatterND(x, i, z)", i=box * [1, 2] + [0, 2])
    assert "Equal" not in lowered("spell_scatter_nd", "ScatterND", strided).ops


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_at_indices_that_repeat_or_count_from_the_end(reduction):
    for rule, lacked, inputs, axis in [
        (
            "spell_scatter_elements",
            "ScatterElements",
            "float[a,3] x, int64[b,m] i, float[b,m] z",
            "axis = 1,",
        ),
        ("spell_scatter_nd", "ScatterND", "float[3,2,c] x, int64[m,2] i, float[m,c] z", ""),
    ]:
        made = model(inputs, f'j = Sub(i, $1) y = {lacked}<{axis} reduction = "{reduction}">(x, j, z)')
        lowered(rule, lacked, made, feeds=list(random_feeds(made, 25)))


def test_a_scatter_of_too_many_comparisons_stays():
    made = model("float[100000] x, int64[1000] i, float[1000] z", "y = ScatterElements(x, i, z)")
    with pytest.raises(folder.ModelError, match="must stay"):
        folder.optimize(made, without="ScatterElements")


@pytest.mark.parametrize(("batch", "starts"), [("b", ", i"), ("1", ", i"), ("b", "")])
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(batch, starts, mode):
    inputs = f"float[{batch},2,4,3] x, float[{batch},2,s,3] z, int64[{batch}] i"
    made = model(inputs, f'y = TensorScatter<mode = "{mode}">(x, z{starts})', 24)
    lowered("spell_tensor_scatter", "TensorScatter", made)


@pytest.mark.parametrize(
    ("op", "settings", "operands"),
    [
        ("LSTM", 'direction = "bidirectional"', "b, n, h, h, p"),
        ("LSTM", 'direction = "reverse", input_forget = 1, clip = 0.7', "b"),
        (
            "LSTM",
            'activations = ["HardSigmoid", "Tanh", "Relu"],'
            " activation_alpha = [0.3], activation_beta = [0.4]",
            '""',
        ),
        ("GRU", 'direction = "bidirectional", linear_before_reset = 1', "b, n, h"),
        ("GRU", "clip = 0.7", 'b, "", h'),
        ("RNN", 'direction = "bidirectional"', "b, n, h"),
    ],
)
def test_a_recurrence_of_a_fixed_length(op, settings, operands):
    ways, rows = 1 + ("bidirectional" in settings), 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    shapes = {"w": (ways, rows, 3), "r": (ways, rows, 2), "b": (ways, 2 * rows), "p": (ways, 6)}
    weights = {k: np.random.default_rng(0).standard_normal(shape, np.float32) for k, shape in shapes.items()}
    body = f"y, y1{', y2' * (op == 'LSTM')} = {op}<hidden_size = 2, {settings}>(x, w, r, {operands})"
    inputs = f"float[{{}},m,3] x, int32[m] n, float[{ways},m,2] h"
    lowered("unroll_recurrence", op, model(inputs.format(3), body, **weights))
    with pytest.raises(folder.ModelError, match="must stay"):
        folder.optimize(model(inputs.format("s"), body, **weights), without=op)


DENSE = "coefficients = [1.0, -1.0, 0.5, 2.0], intercepts = [0.0, 0.5]"
LONE = "coefficients = [1.0, -1.0], intercepts = [0.5], classlabels_ints = [3, 5]"


@pytest.mark.parametrize(
    ("rule", "label", "call"),
    [
        ("spell_feature_scaler", None, "Scaler<offset = [1.0, 2.0], scale = [0.5, 3.0]>"),
        *(("spell_unit_norm", None, f'Normalizer<norm = "{norm}">') for norm in ("MAX", "L1", "L2")),
        (
            "spell_linear_regressor",
            None,
            f'LinearRegressor<{DENSE}, targets = 2, post_transform = "LOGISTIC">',
        ),
        ("spell_linear_regressor", None, "LinearRegressor<coefficients = [1.0, 2.0]>"),
        ("spell_linear_classifier", "string", f'LinearClassifier<{DENSE}, classlabels_strings = ["a", "b"]>'),
        ("spell_linear_classifier", "int64", f"LinearClassifier<{LONE}>"),
        ("spell_linear_classifier", "int64", f'LinearClassifier<{LONE}, post_transform = "LOGISTIC">'),
    ],
)
def test_linear_models_and_scalers(rule, label, call):
    dtype = "int64" if "[0.5" in call or "L1" in call else "float"
    declared, names = (f"{label}[n] label, ", "label, ") if label else ("", "")
    text = f"g ({dtype}[n,2] x) => ({declared}float[n,?] y) {{ {names}y = ai.onnx.ml.{call}(x) }}"
    made, name = parse(text, domains=["ai.onnx.ml"]), call.partition("<")[0]
    assert name not in fires(rule, made, without=f"ai.onnx.ml::{name}").ops
    declines(rule, made, without="Tan")
