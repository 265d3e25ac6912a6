"""`--value`, and dims that are named by a formula."""

import numpy as np
import onnx
import pytest

import folder
from folder.options import Options
from tests.harness import ops, optimized, parse

SWITCH = """g (float[n] x, bool[1] on) => (float[n] y) { y = If(on) <
    then_branch = a () => (float[n] t) { t = Exp(x) }, else_branch = b () => (float[n] e) { e = Neg(x) }> }"""
MASKED = """g (float[b, s] x, int64[b, MASK] mask) => (float[b, ?] y) {
    m = Cast <to = 1> (mask)  y = Concat <axis = 1> (x, m) }"""
SUM = "g (float[n] x, float[n] w, uint8[1, 2] k) => (float[n] y, uint8[1, 2] z) { y = Add(x, w)  z = Abs(k) }"


def pinned(text, **options):
    """The check passes, and a second run changes nothing, whether or not it is told the values again."""
    result = folder.optimize(parse(text), check=True, strict=True, **options)
    onnx.checker.check_model(result, full_check=True)
    assert folder.optimize(result) == result == folder.optimize(result, values=options["values"])
    return result


def inputs(model):
    return {
        v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in model.graph.input
    }


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a=TRUE", {"a": True}),
        ("a = -1.5e3", {"a": -1500}),
        ("a:0=1,2", {"a:0": [1, 2]}),
        ("a:7", {"a": 7}),
        ("a=[[1 2] [3 4]]", {"a": [[1, 2], [3, 4]]}),
        ("a=(true, false), b=-inf", {"a": [True, False], "b": -np.inf}),
        ("a=hello", {"a": "hello"}),
        ("a=['1', 'b c']", {"a": ["1", "b c"]}),
        ("a=[1, 2", {"a": "[1, 2"}),
        ("a=1]", {"a": "1]"}),
        ("a=[7]", {"a": [7]}),
        ("a=1,18446744073709551615", {"a": [1, 2**64 - 1]}),
        ("a=[[-1.0], [9007199254740993]]", {"a": [[-1], [2**53 + 1]]}),
    ],
)
def test_spellings(typed, meant):
    assert {name: array.tolist() for name, array in Options(values=typed).values.items()} == meant


@pytest.mark.parametrize(("value", "left"), [("true", "Exp"), (0, "Neg")])
def test_a_switch_leaves(value, left):
    result = pinned(SWITCH, values={"on": value})
    assert (ops(result), list(inputs(result))) == ([left], ["x"])


@pytest.mark.parametrize(("dim", "dims", "left"), [("s", {}, "x"), ("t", {}, "x mask"), ("t", {"t": 5}, "x")])
def test_an_input_stays_only_for_its_shape(dim, dims, left):
    result = pinned(MASKED.replace("MASK", dim), values="mask=1", dims=dims)
    assert list(inputs(result)) == left.split()
    assert "Cast" not in ops(result) or ops(result)[0] == "Shape"


def test_an_assumption_may_name_a_dim_that_leaves():
    text = "g (float[n] x, float[m] w) => (float[n] y) { y = Neg(x) }"
    assert list(inputs(pinned(text, values="w=0.1", assume="m>=n"))) == ["x"]


def test_a_file_pins_the_shape_too(workdir):
    np.save("w.npy", np.array([0.1, 2, 3]))
    result = pinned(SUM, values=["w=w.npy", "k=4,5"])
    assert inputs(result) == {"x": [3]}
    assert {t.name: onnx.numpy_helper.to_array(t) for t in result.graph.initializer}["w"][0] == np.float32(
        0.1
    )


@pytest.mark.parametrize("given", ["k=1,9223372036854775809", {"k": [1, 2**63 + 1]}])
def test_a_large_integer_keeps_its_digits(given):
    result = pinned("g (uint64[2] x, uint64[2] k) => (uint64[2] y) { y = BitwiseXor(x, k) }", values=given)
    assert onnx.numpy_helper.to_array(result.graph.initializer[0]).tolist() == [1, 2**63 + 1]
    with pytest.raises(folder.UsageError, match="already made for another value"):
        folder.optimize(result, values={"k": [1, 2**63 + 2]})


def test_a_default_is_replaced():
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    assert ops(pinned(text, values="w=1", freeze_inputs=True)) == ["Identity"]


def test_the_check_feeds_the_value_and_no_other():
    result, x = pinned(SWITCH, values="on=false"), np.ones(2)
    assert folder.check(parse(SWITCH), result, inputs={"x": x})
    with pytest.raises(folder.UsageError, match="lacks the value"):
        folder.check(parse(SWITCH), result, inputs={"x": x, "on": [True]})
    with pytest.raises(folder.UsageError, match="already made for another value"):
        folder.optimize(result, values="on=true")
    result.metadata_props[0].value = result.metadata_props[0].value.replace("false", "true")
    assert folder.check(parse(SWITCH), result).status == "mismatch"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("k=256", "uint8, which cannot hold 256"),
        ("k=1,-1", "cannot hold -1"),
        ("k=0.5", "cannot hold 0.5"),
        ("w=1e39", "cannot hold 1e+39"),
        ("w=16,000", "cannot hold '16,000'"),
        ("w=yes", "cannot hold 'yes'"),
        ("k=1,2,3", "has shape [1, 2], but its value has [3]"),
        ("w=1,2 --dim n=3", "given as both 3 and 2"),
        ("w=1,2 --input-shape w:3", "does not have the shape given"),
        ("w=1 --value w=2", "given as both 1 and 2"),
        ("w=[[1],[2,3]]", "the option values cannot be"),
        ("w=none.npy", "cannot read 'none.npy'"),
        ("w", "write it as NAME=1"),
        ("v=1", "'v'"),
    ],
)
def test_bad_usage(cli, flags, message):
    onnx.save(parse(SUM), "m.onnx")
    code, _, err = cli(f"optimize m.onnx out.onnx --value {flags}")
    assert (code, message in err) == (2, True), err


def test_explain_obeys_it(cli):
    onnx.save(parse(SUM), "m.onnx")
    assert "elements: [4, 5]" in cli("explain m.onnx z --value k=4,5").out


def cached(name):
    return f"""g (float[seq] x, float[past] c, float["{name}"] m) => (float[?] y) {{
        y = Concat <axis = 0> (x, c, m) }}"""


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("past + seq", {"dims": "past=7,seq=2"}, 9),
        ("2*past//seq", {"input_shapes": "x:2 c:7"}, 7),
        ("past + seq", {"dims": "past=7"}, "past + seq"),
        ("past + 1", {"dims": "past=7,seq=2"}, "past + 1"),
    ],
)
def test_a_formula_is_pinned_with_its_names(name, options, size):
    result = optimized(cached(name), **options)
    assert inputs(result.model)["m"] == [size]
    assert any("as its name says" in note for note in result.report.notes) == (size != name)


def test_a_formula_cannot_be_contradicted():
    with pytest.raises(folder.UsageError, match="is 9 by its name"):
        folder.optimize(parse(cached("past + seq")), dims="past=7,seq=2", input_shapes="m:8")
