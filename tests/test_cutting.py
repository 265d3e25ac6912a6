import numpy as np
import onnx
import pytest

import folder
from tests.harness import ops, optimized, parse, session
from tests.samples import image_model, renamed

BRANCHY = """
g (float[2] x, float[2] other, bool c) => (float[2] y, float[2] z) <float[2] w = {1, 2}> {
    a = Exp(x)
    negated = Neg(w)
    y = If(c) <
        then_branch = t () => (float[2] p) { inner = Identity(a)  p = Add(inner, negated) },
        else_branch = e () => (float[2] q) { q = Relu(a) }>
    z = Add(other, w)
}"""


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize(
    ("outputs", "inputs", "left"),
    [
        ("a", ["x"], ["Exp"]),
        ("z,a", ["x", "other"], ["Exp", "Add"]),
        ("y", ["x", "c"], ["Exp", "If", "Add", "Relu"]),
        ("x, negated, w", ["x"], []),
    ],
)
def test_outputs_keep_only_what_they_need(outputs, inputs, left):
    cut = folder.optimize(parse(BRANCHY), outputs=outputs, check=True, strict=True)
    onnx.checker.check_model(cut, full_check=True)
    assert names(cut.graph.output) == outputs.replace(" ", "").split(",")
    assert (names(cut.graph.input), ops(cut)) == (inputs, left)


def test_a_new_output_gets_its_inferred_shape_and_not_a_stale_one():
    model = image_model()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("features", 1, [1, 16, "h", 7]))
    (output,) = folder.optimize(model, outputs="features").graph.output
    assert [d.dim_param or d.dim_value for d in output.type.tensor_type.shape.dim] == [
        "batch",
        16,
        "height",
        "width",
    ]


def test_a_name_may_hold_a_comma():
    cut = folder.optimize(renamed(image_model(), {"features": "flat,logits"}), outputs="flat,logits")
    assert names(cut.graph.output) == ["flat,logits"]


def test_an_assertion_that_is_cut_off_is_listed(tmp_path):
    onnx.save(
        parse("g (float[2] x, bool c) => (float[2] y) { t = Assert(c)  y = Exp(x) }"),
        path := tmp_path / "m.onnx",
    )
    report = folder.optimize_file(path, path, outputs="y", check=True)
    assert report.ops_after == {"Exp": 1}
    assert "Assert" in report.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outputs": "inner"}, "inside an If"),
        ({"outputs": "negatd"}, "did you mean 'negated'"),
        ({"outputs": "first"}, "names a node.*'a'"),
        ({"outputs": ","}, "no value"),
        ({"keep": "negatd"}, "did you mean 'negated'"),
    ],
)
def test_a_name_that_does_not_fit_is_refused(options, cause):
    model = parse(BRANCHY)
    model.graph.node[0].name = "first"
    with pytest.raises(folder.UsageError, match=cause):
        folder.optimize(model, **options)


@pytest.mark.parametrize(
    ("keep", "left"),
    [
        ((), ["Add"]),
        ("k", ["Neg", "Abs", "Add"]),
        ("negated", ["Neg", "Abs", "Add"]),
        ("same", ["Identity", "Add"]),
        ("unread", ["Exp", "Add"]),
    ],
)
def test_a_kept_value_stays_and_nothing_folds_through_it(keep, left):
    text = """g (float[2] x) => (float[2] y) {
        k = Constant <value = float[2] {1, 2}> ()
        negated = Neg(k)  size = Abs(negated)  same = Identity(x)  unread = Exp(x)  y = Add(same, size) }"""
    result = optimized(text, keep=keep)
    assert result.ops == left
    assert not keep or keep in [name for node in result.model.graph.node for name in node.output]


def test_a_kept_initializer_can_be_replaced_afterwards():
    text = "g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { n = Neg(w)  m = Mul(x, w)  y = Add(m, n) }"
    model = optimized(text, keep="w").model
    (weight,) = model.graph.initializer
    weight.CopyFrom(onnx.numpy_helper.from_array(np.float32([3, 4]), "w"))
    assert session(model).run(None, {"x": np.float32([2, 2])})[0].tolist() == [3, 4]


def test_a_value_in_a_decided_branch_is_kept():
    model = parse(BRANCHY.replace(", bool c", "").replace("<float[2] w", "<bool c = {1}, float[2] w"))
    assert "Identity" in optimized(model, keep="inner").ops


def test_a_kept_value_survives_a_cut():
    assert ops(folder.optimize(parse(BRANCHY), outputs="z", keep="a")) == ["Exp", "Add"]
