import re
import shlex

import numpy as np
import onnx
import pytest

from tests.harness import parse
from tests.samples import image_model, renamed

RAMP = "s = Size(x)  z = Constant <value_int = 0> ()  o = Constant <value_int = 1> ()  y = Range(z, s, o)"


def explain(cli, model, arguments="", **settings):
    onnx.save(parse(model, **settings) if isinstance(model, str) else model, "m.onnx")
    code, out, err = cli(f"explain m.onnx {arguments}")
    assert (code, err) == (0, "")
    return out


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (f"g (float[n] x) => (int64[?] y) {{ {RAMP} }}", "depends on dim `n` of input `x`; pass `--dim n=N`"),
        (f"g (float[2, ?] x) => (int64[?] y) {{ {RAMP} }}", "dim 1 of input `x`; pass `--input-shape x:2,N`"),
        (renamed(image_model(), {"width": "w; h"}), "pass `--dim 'w; h=N'`"),
        (
            "g () => (float[?] y) <int64[1] s = {600000}> { y = ConstantOfShape(s) }",
            "would add 2.4 MB; pass `--max-growth 3MB`",
        ),
        (
            "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { e = Abs(w)  y = Add(x, e) }",
            "pass `--freeze-inputs`",
        ),
        (
            "g (float[2] a) => (int64[?] y) <float[2] x> { x = com.acme.Op(a)  y = Shape(x) }",
            "com.acme::Op, which has no shape inference; pass `--trust-value-info`",
        ),
        ("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }", "pass `--present x`"),
    ],
    ids=["dim", "unnamed dim", "odd name", "size", "default", "unknown op", "optional"],
)
def test_the_advice_folds_as_many_nodes_as_it_says(cli, model, cause):
    out = explain(cli, model, domains=["com.acme"])
    assert cause in out
    left, (promised, flags) = (
        re.search(r"leaves (\d+)", out)[1],
        re.search(r"To fold (\d+) .*pass: (.*)", out).groups(),
    )
    after = cli(f"explain m.onnx {flags.replace('N', '4')}").out
    assert int(re.search(r"leaves (\d+)", after)[1]) <= int(left) - int(promised) < int(left)
    assert "All of them work on data" in after


def test_causes_are_ranked_and_data_has_no_remedy(cli):
    text = (
        f"g (float[4] a, float[n] b) => (int64[?] y, int64[1] t) {{ x = NonZero(a)  {RAMP}  t = Shape(b) }}"
    )
    out = explain(cli, text)
    assert re.search(
        r"2  depends on a size that data decides, at the NonZero .*'x'\n +1  depends on dim `n`", out
    )
    assert out.endswith("To fold 1 more node, pass: --dim n=N\n")


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("size", ["`size`: int64[]", "elements: width", "--dim width=N"]),
        ("size --dim width=7", ["elements: 7", "It folds to a constant."]),
        ("shape", ["elements: [batch, 16, height, width]"]),
        ("same", ["float[batch, 16]", "merges it with other code"]),
        ("logits", ["It does not fold.", "the data of input `images`", "Its shape depends on dim `batch`"]),
        ("kernel", ["float[16, 3, 3, 3]", "It is a constant."]),
        ("activation", ["`features`: float[batch, 16, height, width]", "made by Relu node 'activation'"]),
        ("positions --dim width=500000", ["would add 2.0 MB; pass `--max-growth 2MB`"]),
        ("positions --dim width=4 --keep steps", ["--keep protects"]),
        ("logits --outputs features", ["is removed"]),
    ],
)
def test_one_value(cli, arguments, phrases):
    model = image_model()
    model.graph.node[1].name = "activation"
    out = explain(cli, model, arguments)
    assert [phrase for phrase in phrases if phrase not in out] == [], out


def test_a_value_in_a_loop(cli):
    text = """g (int64 n, float[2] x) => (float[2] y) { y = Loop(n, "", x) <body =
        b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c)  w = Exp(v) }> }"""
    assert "changes with each iteration" in explain(cli, text, "w")


def test_a_sequence_is_not_counted_as_foldable(cli):
    assert "All of them work on data" in explain(cli, "g () => (seq(float) y) { y = SequenceEmpty() }")


def test_a_random_value(cli):
    text = "g () => (float[2] y) { r = RandomNormal <shape = [2]> ()  y = Exp(r) }"
    assert "comes from RandomNormal, which is random" in explain(cli, text, "y")


MASKED = """g (float[seq] x, float[past] c, float[TOTAL] m) => (float[?] y) {
    all = Concat <axis = 0> (c, x)  s = Shape(all)  wide = Expand(m, s)  y = Neg(wide) }"""
DOUBLED = """g (float[1, 1, h] x) => (float[1, 1, ?] y) <int64[3] k = {1, 1, 2}> {
    s = Shape(x)  t = Mul(s, k)  y = Resize(x, "", "", t) }"""
HALVED = """g (float[n, h] x) => (float[n, ?] y) <int64[1] z = {0}, int64[1] one = {1}, int64[1] k = {4}> {
    s = Shape <start = 1> (x)  q = Div(s, k)  e = Mul(q, k)  cut = Slice(x, z, e, one)  y = Neg(cut) }"""


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (MASKED.replace("TOTAL", "total"), {"total==past+seq"}),
        (MASKED.replace("TOTAL", '"past + seq"'), {"past + seq==past+seq"}),
        (DOUBLED, {"h>=1", "h<=65536"}),
        (HALVED, {"h%4==0"}),
    ],
)
def test_the_weakest_assumptions_come_first_and_gain_what_they_say(cli, model, wanted):
    out = explain(cli, model)
    left, gain = map(int, re.match(r"Optimizing leaves (\d+) .* hold, (\d+) more can go", out).groups())
    flags = re.findall(r"--assume .*", out)
    assert {shlex.split(flag)[1] for flag in flags} == wanted
    after = cli(f"explain m.onnx {' '.join(flags)}").out
    assert f"leaves {left - gain} of" in after
    assert "--assume" not in after


def test_no_flag_is_advised_that_stores_a_weight_twice(cli):
    model = parse("""g (int64[n] i) => (float[n, 600] y) {
        e = Gather(w, i)  t = Transpose(w)  h = Tanh(t)  y = MatMul(e, h) }""")
    table = np.random.default_rng(0).random((600, 500), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "w"))
    onnx.save(model, "m.onnx")
    out = cli("optimize m.onnx out.onnx").out
    assert "would store a shared weight twice" in out
    assert "--max-growth" not in out


DECODER = """g (float[batch, seq] x, float[batch, past] cache, float[batch, total] mask)
    => (float[?, ?] present, float[?, ?] y, int64[1] rows) <int64 zero = {0}, int64 one = {1}> {
    present = Concat <axis = 1> (cache, x)  s = Shape(present)  n = Gather(s, one)
    places = Range(zero, n, one)
    seen = Gather <axis = 1> (mask, places)  y = Mul(seen, present)  rows = Shape <end = 1> (x) }"""


def test_a_mask_that_is_read_by_position_is_as_long_as_the_cache_and_the_tokens(cli):
    assert "--assume total==past+seq" in explain(cli, DECODER)


def test_no_dim_of_a_growing_cache_is_advised_to_be_pinned(cli):
    out = explain(cli, DECODER)
    assert "dim `past` of input `cache`, which changes as the model grows its cache" in out
    assert set(re.findall(r"--dim (\w+)", out)) == {"batch"}
    out = explain(cli, DECODER.replace("float[?, ?] present, ", ""))
    assert set(re.findall(r"--dim (\w+)", out)) == {"batch", "past", "seq"}
