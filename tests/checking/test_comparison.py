import importlib.util

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from folder.checking import check, comparison
from folder.errors import CheckError
from tests.checking.models import parse, scaled, unary


def test_equal_models_pass_at_several_sizes():
    result = check(unary("t = Neg(x) y = Neg(t)"), unary("y = Identity(x)"), exact=True)
    assert result and result.status == "passed"
    assert {0, 1, 2, 3} <= {sizes["n"] for sizes in result.sizes}
    assert "'y': equal" in result.summary()


def test_a_small_error_is_reported_with_its_tolerance():
    result = check(scaled(1), scaled(1.0005))
    assert not result and result.status == "mismatch"
    [worst] = result.differences
    assert worst.difference / worst.tolerance == pytest.approx(5, rel=0.01)


def test_rounding_passes_unless_exact():
    assert check(scaled(1), scaled(1.000001))
    assert not check(scaled(1), scaled(1.000001), exact=True)


def test_bfloat16_is_fed_and_has_its_own_tolerance():
    def model(factor):
        body = f"f = Cast <to = 1> (x) k = Constant <value_float = {factor}> () m = Mul(f, k)"
        return unary(body + " y = Cast <to = 16> (m)", dtype="bfloat16")

    assert check(model(1.0), model(1.01))
    assert not check(model(1.0), model(1.1))


def test_a_fault_at_one_size_only_is_found():
    a, b = (
        parse(f"g (float[n,3] x) => (int64[] y) {{ t = {op}(x) y = Shape(t) }}") for op in ("Squeeze", "Abs")
    )
    assert check(a, b).reason == "output 'y' differs at n=1"


def test_paths_protos_and_ir_models_are_accepted_and_left_unchanged(tmp_path):
    proto = unary("ok = Constant <value = bool {1}> () t = Assert(ok) y = RandomNormalLike(x)")
    onnx.save(proto, tmp_path / "a.onnx")
    model, before = ir.load(tmp_path / "a.onnx"), proto.SerializeToString()
    text = str(model)
    assert check(tmp_path / "a.onnx", model) and check(proto, str(tmp_path / "a.onnx"))
    assert proto.SerializeToString() == before == (tmp_path / "a.onnx").read_bytes()
    assert str(model) == text


def test_an_original_that_cannot_load_is_not_checked():
    model = unary("y = mine.Unknown(x)")
    result = check(model, model)
    assert not result and result.status == "not checked" and "Unknown" in result.reason


def test_an_original_that_never_runs_is_not_checked():
    model = unary(
        "i = Constant <value_int = 5> () t = Abs(x) s = Size(t) j = Add(i, s) y = Gather(x, j)", "[3]"
    )
    assert check(model, model).status == "not checked"


def test_a_result_that_cannot_load_is_a_mismatch():
    result = check(unary("y = Abs(x)"), unary("y = mine.Unknown(x)"))
    assert result.status == "mismatch" and "does not load" in result.reason


ENDLESS = """
    yes = Constant <value = bool {1}> ()
    y = Loop("", yes, x) <body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t) {
        d = Identity(c) t = Neg(s)
    }>"""


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(comparison, "RUN_SECONDS", 0.3)
    monkeypatch.setattr(comparison, "PATIENCE", 1)
    endless = unary(ENDLESS, "[3]")
    result = check(endless, endless)
    assert result.status == "not checked" and "did not finish" in result.reason
    assert check(unary("y = Neg(x)", "[3]"), endless).status != "passed"


def test_a_missing_runtime_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(CheckError, match=r"onnx-folder\[check\]"):
        check(scaled(1), scaled(1))


def test_a_cut_model_is_compared_with_the_inner_value():
    whole = parse("g (float[n] x, float[n] z) => (float[n] y) { t = Abs(x) y = Add(t, z) }")
    right, wrong = (parse(f"g (float[n] x) => (float[n] t) {{ t = {op}(x) }}") for op in ("Abs", "Relu"))
    result = check(whole, right)
    assert result and result.dropped_outputs == ("y",)
    assert not check(whole, wrong)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[n,3] x) => (float[n,3] other) { other = Abs(x) }",
        "g (float[n,3] x, float extra) => (float[n,3] y) { y = Abs(x) }",
        "g (float[n,3] x) => (double[n,3] y) { t = Abs(x) y = Cast <to = 11> (t) }",
    ],
)
def test_a_changed_interface_is_a_mismatch(text):
    assert check(unary("y = Abs(x)"), parse(text)).status == "mismatch"


def test_random_ops_draw_alike_and_merging_two_is_found():
    two = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)"
    renamed = "p = RandomNormalLike(x) q = RandomNormalLike(x) y = Sub(p, q)"
    assert check(unary(two), unary(two), exact=True)
    assert check(unary(two), unary(renamed), exact=True)
    assert not check(unary(two), unary("a = RandomNormalLike(x) y = Sub(a, a)"))


def test_dropout_in_training_and_bernoulli_draw_alike():
    model = unary(
        "r = Constant <value_float = 0.5> () t = Constant <value = bool {1}> ()"
        "d = Dropout(x, r, t) p = Sigmoid(d) y = Bernoulli(p)"
    )
    assert check(model, model, exact=True)


def test_a_computed_zero_that_copies_a_dim_is_outside_the_contract():
    def model(target):
        return parse(f"""g (float[2,3] x, float[n] z) => (float[] y)
            <int64[1] rest = {{-1}}, int64[1] zero = {{0}}> {{
            n = Shape(z) {target} }}""")

    original = model("s = Concat <axis = 0> (n, rest) y = Reshape(x, s)")
    strict = model("s = Concat <axis = 0> (n, rest) y = Reshape <allowzero = 1> (x, s)")
    result = check(original, strict)
    assert result and {"n": 0} not in result.sizes
    spelled = model("s = Concat <axis = 0> (zero, n) y = Reshape(x, s)")
    assert check(spelled, model("s = Concat <axis = 0> (zero, n) y = Neg(x)")).status == "mismatch"


def test_a_model_that_rounds_more_earns_a_wider_tolerance():
    def model(factor):
        return parse(f"""g (float[n,3] x) => (float[n,3] y) <float k = {{{factor}}}, float w = {{1500}}> {{
            a = Mul(x, k) b = Mul(a, w) y = Sin(b) }}""")

    inputs = {"x": np.linspace(-1, 1, 300).reshape(100, 3)}
    result = check(model(1.1), model(1.1000001), inputs=inputs)
    assert result and result.differences[0].tolerance > 1e-4


def test_names_stay_text_in_the_summary():
    model = parse('g (float[2] x) => (float[2] "y\x1b[2J") { "y\x1b[2J" = Abs(x) }')
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n\x1b[2J\n"
    summary = check(model, model).summary()
    assert "\x1b" not in summary and len(summary.splitlines()) == 3


def test_a_lost_epsilon_is_found():
    safe = unary("a = Abs(x) e = Constant <value_float = 1e-10> () b = Add(a, e) y = Log(b)")
    assert "NaN or infinity" in check(safe, unary("a = Abs(x) y = Log(a)")).summary()


def test_external_data_is_read_whether_or_not_the_model_is_edited(tmp_path):
    def saved(name, fill, guard=""):
        model = unary(f"{guard} y = Add(x, w)", "[n,1024]")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(1024, fill, np.float32), "w"))
        onnx.save(model, tmp_path / name, save_as_external_data=True, location=f"{name}.data")
        return tmp_path / name

    guarded = saved("a.onnx", 1, "ok = Constant <value = bool {1}> () t = Assert(ok)")
    assert check(guarded, saved("b.onnx", 1), exact=True)
    assert not check(guarded, saved("c.onnx", 2))
