from pathlib import Path

import numpy as np
import onnx
import pytest

import folder
from folder.rewriting import Builder, CustomOp, Value, op, rule
from tests.harness import ops, optimized, parse
from tests.samples import custom_model

SIGMOID = "g (float[n] x) => (float[n] y) { y = Sigmoid(x) }"


def scale(**functions):
    return CustomOp("com.acme::Scale", **functions)


def test_a_rule_may_make_and_replace_ops_of_other_domains(workdir):
    @rule(op("com.acme::Scale")("x", factor="factor"))
    def port(build: Builder, x: Value, factor: float) -> list[Value]:
        return build.make("org.new::Times", x, by=factor)

    report = folder.optimize_file("custom.onnx", "out.onnx", extra_rules=port, strict=True)
    assert report.ops_after["org.new::Times"] == 2 and report.notes == ()
    onnx.checker.check_model("out.onnx")


def test_rules_that_undo_each_other_are_named():
    there = rule(op.Sigmoid("x"))(lambda build, x: build.Tanh(x))

    @rule(op.Tanh("x"))
    def back(build, x):
        return build.Sigmoid(x)

    with pytest.raises(folder.FolderError, match=r"undoing each other.*back"):
        folder.optimize(parse(SIGMOID), extra_rules=[there, back])


def test_a_rule_that_raises_is_skipped_with_a_warning(workdir):
    @rule(op.Relu("x"))
    def broken(x):
        raise KeyError("oops")

    (warning,) = folder.optimize_file("model.onnx", "out.onnx", extra_rules=[broken]).warnings
    assert "broken" in warning and "oops" in warning


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = []", "defines no rule"),
        ("\n1 / 0", "in line 2: ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit", "SystemExit"),
        ("from folder.rewriting import *\nr = rule(op.Relu('x'))(lambda y: y)", "takes 'y'"),
    ],
)
def test_a_faulty_file_is_named(workdir, source, cause):
    Path("r.py").write_text(source)
    with pytest.raises(folder.UsageError, match=cause):
        folder.optimize(parse(SIGMOID), extra_rules="r.py")


def test_a_function_without_its_decorator_is_refused():
    with pytest.raises(folder.UsageError, match="@rule"):
        folder.optimize(parse(SIGMOID), extra_rules=[len])


def test_a_file_runs_once_and_its_name_is_a_family(workdir, capsys):
    Path("my-rules.py").write_text(
        "from folder.rewriting import *\nprint('run')\nr = rule(op.Sigmoid('x'))(lambda x: x)"
    )
    with pytest.raises(folder.CheckError):
        folder.optimize(parse(SIGMOID), extra_rules=Path("my-rules.py"), check=True)
    assert capsys.readouterr().out == "run\n"
    assert optimized(SIGMOID, extra_rules="my-rules.py", skip="my-rules").ops == ["Sigmoid"]


def test_an_evaluator_folds_to_the_type_that_the_shape_function_gives():
    custom = scale(
        evaluate=lambda x, factor: x * np.float64(factor), shape=lambda x, factor: (x.dtype, x.shape)
    )
    model = folder.optimize(custom_model(), extra_rules=custom, strict=True)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    np.testing.assert_array_equal(constants["offset"], np.float32([0.5, 1, 1.5]), strict=True)
    assert constants["shape"].tolist() == [2, 3] and ops(model).count("Scale") == 1


@pytest.mark.parametrize(
    ("evaluate", "options"),
    [
        (lambda x, factor: None, {}),
        (lambda x, factor: x * factor, {"exact": True}),
        (lambda x, factor: np.zeros(10**6, np.float32), {}),
        (lambda x, factor: np.multiply(x, factor, out=x), {}),
    ],
    ids=["declines", "exact", "too large", "writes to its input"],
)
def test_an_evaluator_that_may_not_fold(evaluate, options):
    assert (
        ops(folder.optimize(custom_model(), extra_rules=scale(evaluate=evaluate), **options)).count("Scale")
        == 2
    )


def test_a_shape_function_computes_with_symbolic_dims():
    text = "g (float[n, 3] x) => (float[] y, int64[] z) { a, b = com.acme.Two(x)  y = Relu(a)  z = Abs(b) }"
    two = CustomOp("com.acme::Two", shape=lambda x: [(x.dtype, [2 * x.shape[0] + 1, 3]), (np.int64, [None])])
    y, z = folder.optimize(parse(text, domains=["com.acme"]), extra_rules=two, dims={"n": 3}).graph.output
    assert [dim.dim_value for dim in y.type.tensor_type.shape.dim] == [7, 3]
    text = """g (float[n, 3] x) => (int64[1] y) { a, b = com.acme.Two(x)  twice = Concat<axis = 0>(x, x)
        rows = Shape<end = 1>(a)  fewer = Shape<end = 1>(twice)  y = Sub(rows, fewer) }"""
    (gap,) = folder.optimize(parse(text, domains=["com.acme"]), extra_rules=two).graph.initializer
    assert onnx.numpy_helper.to_array(gap).tolist() == [1]
    assert [dim.HasField("dim_value") for dim in z.type.tensor_type.shape.dim] == [False]


def test_a_shape_function_that_fails_is_named():
    with pytest.raises(folder.UsageError, match=r"shape function of com\.acme::Scale"):
        folder.optimize(custom_model(), extra_rules=scale(shape=lambda x: x))
