"""`folder info --target`."""

import json
from pathlib import Path

import onnx
import pytest

from tests.harness import parse
from tests.rules.snippets import model


@pytest.fixture
def ask(cli):
    def run(made, flags):
        onnx.save(made, "m.onnx")
        before = Path("m.onnx").read_bytes()
        outcome, as_json = cli(f"info m.onnx {flags}"), cli(f"info m.onnx {flags} --json")
        assert outcome.code == as_json.code and Path("m.onnx").read_bytes() == before
        causes = json.loads(as_json.out)["target"]["causes"]
        return outcome, {each["cause"]: (each["outcome"], each["mended"], each["flag"]) for each in causes}

    return run


def test_a_model_that_runs_gets_one_line(ask):
    outcome, causes = ask(model("float[2,3] x", "s = Shape(x) r = Relu(x) y = Reshape(r, s)"), "--target qnn")
    assert (outcome.code, outcome.out, causes) == (0, "m.onnx runs whole on qnn\n", {})


def test_nodes_are_grouped_by_cause_and_only_one_that_remains_fails(ask):
    mended = "[one] a = Softsign(x) [two] y = Softsign(a)"
    outcome, causes = ask(model("float[2,3] x", mended), "--target qnn")
    assert (outcome.code, causes) == (0, {"Softsign": ("cpu", True, None)})
    assert "Softsign: 2 nodes, left to the CPU; optimize mends it" in outcome.out and "'two'" in outcome.out
    outcome, causes = ask(model("float[2,2] x", f"{mended} y1 = Det(x)"), "--target tensorrt")
    assert (outcome.code, causes) == (1, {"Det": ("refused", False, None)})
    assert "as far as its description tells" in outcome.out


@pytest.mark.parametrize(("cast", "ops"), [("Cast<to = 1>(k)", []), ("CastLike(k, x)", ["Neg of int64"])])
def test_a_constant_that_the_runtime_does_not_fold_counts(ask, cast, ops):
    body = f"k = Identity($[3]) f = {cast} l = Log(f) i = Cast<to = 7>(l) n = Neg(i) y = Gather(x, n)"
    assert list(ask(model("float[2,3] x", body), "--target qnn")[1]) == ops


def test_sizes_may_be_given(ask):
    made = model("float[n,3] x", "y = Relu(x)")
    outcome, causes = ask(made, "--target qnn")
    assert (outcome.code, causes) == (1, {"a dynamic shape": ("cpu", False, "--input-shape x:N,3")})
    assert (
        ask(made, "--target qnn --dim n=2")[0].code
        == ask(made, "--target qnn --input-shape x:2,3")[0].code
        == 0
    )


@pytest.mark.parametrize(
    ("made", "target", "cause", "flag"),
    [
        (
            model("double[2] x", "a = Tanh(x) y = Cast<to = 1>(a)"),
            "qnn",
            "Tanh of float64",
            "--dtype float32",
        ),
        (model("float[2] x", "y = Sin(x)", 22), "webgpu", "Sin from opset 22", "--opset 21"),
    ],
    ids=["dtype", "opset"],
)
def test_a_flag_is_named_once_it_has_been_tried(ask, made, target, cause, flag):
    assert ask(made, f"--target {target}")[1][cause] == ("cpu", False, flag)


def test_a_gpu_does_not_wait_for_shape_code_but_for_its_own_results(ask):
    sizes = "s = Shape(z) t = Mul(s, $[2]) y = Expand(x, t)"
    assert ask(model("float[1] x, float[n] z", sizes), "--target webgpu")[1] == {}
    causes = ask(model("float[4] x, int64[1] z", "i = ArgMax(x) y = Mul(i, z)"), "--target webgpu")[1]
    assert causes["Mul of int64"][0] == "cpu"


def test_what_a_file_forbids_is_listed_and_ends_nothing(ask):
    Path("npu.toml").write_text('opset = 13\nlacks = ["Det", "HardSigmoid"]')
    outcome, causes = ask(model("float[2,2] x", "g = HardSigmoid(x) y = Det(g)"), "--target npu.toml")
    mended = {cause: is_mended for cause, (_, is_mended, _) in causes.items()}
    assert (outcome.code, mended) == (1, {"Det": False, "HardSigmoid": True, "an opset above 13": True})


def test_a_defect_and_a_custom_op_are_told_apart(ask):
    text = "g (float[2] x) => (float[2] y) { a = LogSoftmax(x) y = com.acme.Twice(a) }"
    causes = ask(parse(text, domains=["com.acme"]), "--target mnn")[1]
    assert causes == {
        "LogSoftmax": ("wrong", True, None),
        "the custom op com.acme::Twice": ("refused", False, None),
    }


def test_sizes_without_a_target_are_refused(cli):
    outcome = cli("info model.onnx --dim batch=1")
    assert outcome.code == 2 and "need --target" in outcome.err
