import numpy as np
import pytest

from tests.harness import declines, fires


def recurrent(op, operands, number="0"):
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = ", ".join(str(0.25 * (row + 1)) for row in range(rows))
    return f"""g (float[3, n, 1] x) => (float[3, 1, n, 1] y)
        <float[1, {rows}, 1] w = {{{weights}}}, int64[1] one = {{1}}> {{
        n = Shape <start = 1, end = 2> (x)  size = Concat <axis = 0> (one, n, one)
        state = ConstantOfShape <value = float[1] {{{number}}}> (size)
        full = ConstantOfShape <value = int32[1] {{3}}> (n)
        short = ConstantOfShape <value = int32[1] {{2}}> (n)
        y = {op} <hidden_size = 1> (x, w, w, "", {operands}) }}"""


STEPS = [{"x": np.linspace(-1, 1, 3 * n, dtype=np.float32).reshape(3, n, 1)} for n in (1, 2)]


@pytest.mark.parametrize(
    ("op", "operands"), [("RNN", '"", state'), ("GRU", "full, state"), ("LSTM", '"", state, state')]
)
def test_default_states(op, operands):
    for options in ({"dims": "n=2", "feeds": STEPS[1:]}, {"target": "onnxruntime", "feeds": STEPS}):
        result = fires("omit_default_state", recurrent(op, operands), op, **options)
        assert len(result.model.graph.node[0].input) == 3


def test_tract_needs_the_state_of_a_dynamic_batch():
    declines("omit_default_state", recurrent("GRU", '"", state'), feeds=STEPS)


def test_other_states_stay():
    declines("omit_default_state", recurrent("GRU", "short, state", "0.5"), feeds=STEPS, target="onnxruntime")


@pytest.mark.parametrize("opset", [11, 18])
def test_squeeze(opset):
    text = "g (float[1, t, 1, 4] x) => (float[?, 4] y) { y = Squeeze(x) }"
    feeds = [{"x": np.ones((1, 3, 1, 4), np.float32)}]
    fires("name_squeezed_axes", text, "Squeeze", assume="t>=2", feeds=feeds, opset=opset)
    declines("name_squeezed_axes", text, feeds=feeds, opset=opset)


def test_a_fill_names_its_zero():
    text = "g (float[n] x) => (float[n] y) {{ s = Shape(x)  y = ConstantOfShape {} (s) }}"
    result = fires("name_zero_fill", text.format(""), "Shape ConstantOfShape")
    assert [each.name for each in result.model.graph.node[1].attribute] == ["value"]
    declines("name_zero_fill", text.format("<value = float[1] {0}>"))


def resize(sides, times, settings=""):
    return f"""g (float[n, 2, {sides}] x) => (float[n, 2, ?, ?] y) <int64[4] times = {{1, 1, {times}}}> {{
        old = Shape(x)  new = Mul(old, times)  y = Resize {settings} (x, "", "", new) }}"""


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("way", ["asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel"])
def test_resize_by_whole_multiples(mode, way):
    text = resize("3, 5", "2, 3", f'<mode = "{mode}", coordinate_transformation_mode = "{way}">')
    (scales,) = fires("resize_by_scales", text, "Resize").constants.values()
    assert scales.tolist() == [1, 1, 2, 3]


def test_a_resized_side_must_fit_float32():
    declines("resize_by_scales", resize("h, 5", "3, 3"), assume="h>=1")
    feeds = [{"x": np.arange(30, dtype=np.float32).reshape(1, 2, 3, 5)}]
    fires("resize_by_scales", resize("h, 5", "3, 3"), "Resize", assume="1<=h<=4096", feeds=feeds)


def search(settings, rank):
    return f"""g (float[n, 3, 4, 5] x) => (int64[{", ".join("?" * rank)}] y, float[?, ?, ?, ?] z) {{
        t = Transpose <perm = [0, 2, 3, 1]> (x)  y = {settings} (t)  z = Neg(x) }}"""


@pytest.mark.parametrize(
    ("settings", "rank", "left"),
    [
        ("ArgMax <axis = -1, keepdims = 0>", 3, "ArgMax"),
        ("ArgMin <axis = 3>", 4, "ArgMin Reshape"),
        ("ArgMax <axis = 1, keepdims = 0>", 3, "ArgMax Transpose"),
    ],
)
def test_a_search_changes_its_axis(settings, rank, left):
    fires("cancel_transposes", search(settings, rank), f"{left} Neg")


def test_a_transpose_that_others_read_stays():
    declines("cancel_transposes", search("ArgMax <axis = 3>", 4).replace("Neg(x)", "Neg(t)"))


def windows(axis, last="x", length=3):
    return f"""g (float[n, 400, 64] x, float[n, 400, 64] other) => (float[?, ?, ?, ?] y)
        <int64[1] one = {{1}}, int64[1] new = {{{axis}}}, int64[1] s0 = {{0}}, int64[1] s1 = {{2}},
         int64[1] e0 = {{{length}}}, int64[1] e1 = {{{length + 2}}}> {{
        a = Slice(x, s0, e0, one)  b = Slice({last}, s1, e1, one)
        c = Unsqueeze(a, new)  d = Unsqueeze(b, new)  y = Concat <axis = {axis}> (c, d) }}"""


@pytest.mark.parametrize("axis", [1, 2])
def test_stacked_windows(axis):
    fires("gather_windows", windows(axis), "Gather")


@pytest.mark.parametrize(
    "text", [windows(0), windows(1, "other"), windows(1, length=300).replace(", 64]", ", 1]")]
)
def test_windows_that_no_gather_serves(text):
    declines("gather_windows", text)
