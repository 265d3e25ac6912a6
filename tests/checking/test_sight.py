"""Wrong models that small sizes, random values or a CPU's float32 would hide."""

import numpy as np
import onnx
import pytest

import folder
from folder import files
from folder.checking import check
from folder.checking.inputs.geometry import Geometry
from folder.checking.running.runtime import Runner
from tests.checking.models import parse, scaled, unary
from tests.checking.test_search import trials, values


def with_weights(model, **shapes):
    for name, shape in shapes.items():
        array = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def strided(op, stride):
    body = f"""c = Conv(x, k) p = MaxPool <kernel_shape = [1, 1], strides = [{stride}, {stride}]> (c)
        y = {op}(p)"""
    return with_weights(unary(body, "[b,channels,h,w]"), k=(2, 5, 1, 1))


def test_an_inner_axis_is_longer_than_one_though_the_channels_have_a_name():
    assert check(strided("Softmax", 64), strided("Hardmax", 64)).status == "mismatch"


def test_strides_that_no_affordable_input_outlasts_are_not_checked():
    result = check(strided("Softmax", 4096), strided("Hardmax", 4096))
    assert result.status == "not checked" and "4097 or more" in result.reason


def test_a_model_that_takes_no_larger_size_has_no_blind_spot():
    body = """p = MaxPool <kernel_shape = [1], strides = [8]> (x)
        a = Constant <value_ints = [2]> () y = Squeeze(p, a)"""
    result = check(model := unary(body, "[b,2,n]"), model)
    assert result and max(sizes["n"] for sizes in result.sizes) in (7, 8)


def test_a_sound_has_several_frames():
    body = "a = Constant <value_ints = [1]> () u = Unsqueeze(x, a) y = Conv <strides = [320]> (u, k)"
    found = trials(with_weights(unary(body, "[b,samples]"), k=(1, 1, 400)))
    assert max(trial.outcome[0].shape[-1] for trial in found) >= 5


def test_each_axis_has_its_own_strides():
    pools = [f"MaxPool <kernel_shape = [1, 1], strides = {strides}>" for strides in ([4, 1], [1, 3], [2, 1])]
    model = unary("a = {}(x) b = {}(a) y = {}(b)".format(*pools), "[1,1,h,w]")
    assert Geometry(files.from_proto(model)).coarsest.length_for(3) == 17


def test_positions_reach_the_end_of_their_table():
    text = """g (float[b,s] x) => (float[b,s] y) <int64[1] zero = {0}> {
        s = Shape <start = 1> (x) rows = Slice(table, zero, s) y = Add(x, rows) }"""
    assert 300 in {trial.sizes["s"] for trial in trials(with_weights(parse(text), table=(300,)))}


@pytest.mark.parametrize(
    ("dtype", "encoder"),
    [
        ("int64", "LabelEncoder <keys_int64s = {0}, values_int64s = {0}>"),
        ("float", "LabelEncoder <keys_floats = {1}, values_int64s = {0}>"),
        ("int64", "OneHotEncoder <cats_int64s = {0}, zeros = 0>"),
    ],
)
def test_an_encoder_meets_all_its_categories(dtype, encoder):
    keys = list(range(1000, 1400, 10))
    op = encoder.format(keys, list(map(float, keys)))
    model = parse(f"g ({dtype}[1,1] x) => (float[] y) {{ e = ai.onnx.ml.{op} (x) y = Cast <to = 1> (e) }}")
    assert values(trials(model), "x") >= set(keys)


@pytest.mark.parametrize("size", [8, "n"])
def test_a_replaced_size_is_fed(size):
    original = parse("g (float[1,4] x) => (float[1,4] y) <float[1,4] t> { t = Relu(x) y = Softmax(t) }")
    assert check(original, unary("t = Relu(x) y = Softmax(t)", f"[{size},4]"))
    first_row = "z = Constant <value_ints = [0]> () r = Gather(x, z) t = Relu(r) y = Softmax(t)"
    assert check(original, unary(first_row, f"[{size},4]")).status == "mismatch"


@pytest.mark.parametrize("target", ["1, -1", "1, 4"])
def test_a_batch_that_is_free_only_in_name_does_not_pass(target):
    text = "g (float[{0},2,2] x) => (float[{0},4] y) <int64[2] s = {{{1}}}> {{ y = Reshape(x, s) }}"
    assert check(parse(text.format(1, target)), parse(text.format("n", target))).status == "not checked"


def test_a_tolerance_replaces_the_usual_one():
    assert check(scaled(1), scaled(1.01), tolerance=0.02)
    assert not check(scaled(1), scaled(1.01), tolerance="0.5%")
    assert not check(scaled(1), scaled(1.00001), tolerance=1e-6)


@pytest.mark.parametrize(
    "options", [{"tolerance": each} for each in (-1, "nan", "1,5", True)] + [{"exact": True}]
)
def test_a_bad_tolerance(options):
    with pytest.raises(folder.UsageError, match="tolerance"):
        folder.optimize(scaled(1), **{"tolerance": 0.1, **options})


def test_the_tolerance_as_a_flag(cli):
    for name, factor in {"a.onnx": 1, "b.onnx": 1.01}.items():
        onnx.save(scaled(factor), name)
    assert [cli(f"check a.onnx b.onnx --tolerance {each}").code for each in (0.02, 0.005)] == [0, 1]
    assert "Check: passed" in cli("optimize a.onnx c.onnx --tolerance 1e-6").out


@pytest.mark.parametrize("declared", ["", "<float16[n,3] h, float16[n,3] big, float16[n,3] lost>"])
def test_float16_rounds_between_layers_and_the_first_drift_is_named(declared):
    def model(to, declared="", **metadata):
        return parse(
            f"""g (float[n,3] x) => (float[n,3] y) {declared} {{
            c = Constant <value_float = 2000.0> () k = Cast <to = {to}> (c) h = Cast <to = {to}> (x)
            big = Add(h, k) lost = Sub(big, k) t = Tanh(lost) y = Cast <to = 1> (t) }}""",
            **metadata,
        )

    result = check(model(1), model(10, declared, dtype="float16"))
    assert "the first layer that drifts is the Sub node that makes 'lost'" in result.reason


def test_noise_needs_no_new_session_for_each_input(monkeypatch):
    ask, loads = Runner._ask, []

    def counting(runner, request, seconds):
        loads.extend([request] * isinstance(request, str))
        return ask(runner, request, seconds)

    monkeypatch.setattr(Runner, "_ask", counting)
    usual, wider = (unary(f"y = RandomNormalLike <scale = {scale}> (x)") for scale in (1.0, 1.1))
    assert check(usual, usual, exact=True) and len(loads) == 2
    assert not check(usual, wider)
