"""Faults that show only at a few sizes, or only where an input is a mask."""

import pytest

from folder import files
from folder.checking import check
from folder.checking.inputs.rounded_sizes import cut_to_rounded_sizes, rounded_sizes
from tests.checking.models import parse

CONSTANTS = """
    start = Constant <value_ints = [0]> () three = Constant <value_float = 3.0> ()
    five = Constant <value_float = 5.0> () ratio = Constant <value_float = 0.6> ()
    prime = Constant <value_float = 41.0> ()
"""
DIVIDED = "t = Mul(f, three) q = Div(t, five) r = Ceil(q)"
MULTIPLIED = "q = Mul(f, ratio) r = Ceil(q)"  # 25 * 0.6 is just above 15


def head(rounding, of="x"):
    return f"""{CONSTANTS} s = Shape({of}) f = Cast <to = 1> (s) {rounding}
        e = Cast <to = 7> (r) y = Slice(x, start, e)"""


def plain(rounding):
    return parse(f"g (float[n] x) => (float[?] y) {{ {head(rounding)} }}")


def behind_an_op(rounding):
    return parse(f"g (float[n] x) => (float[?] y) {{ z = Relu(x) {head(rounding, 'z')} }}")


def in_a_branch(rounding):
    return parse(f"""g (float[n] x, bool c) => (float[?] o) {{
        o = If(c) <then_branch = a () => (float[?] u) {{ u = Neg(x) }},
                   else_branch = b () => (float[?] y) {{ {head(rounding)} }}> }}""")


def in_a_function(rounding):
    return parse(f"""g (float[n] x) => (float[?] y) {{ y = local.head(x) }}
        <domain: "local", opset_import: ["": 18]> head (x) => (y) {{ {head(rounding)} }}""")


@pytest.mark.parametrize("model", [plain, behind_an_op, in_a_function])
def test_a_size_that_rounds_differently_is_found(model):
    result = check(model(DIVIDED), plain(MULTIPLIED))
    assert result.reason == "output 'y' differs at n=25"
    assert check(model(DIVIDED), plain(DIVIDED))


def test_it_is_found_in_a_branch():
    assert check(in_a_branch(DIVIDED), in_a_branch(MULTIPLIED)).status == "mismatch"


def test_a_step_that_was_wrongly_removed_is_found():
    original = plain("q = Div(f, prime) t = Mul(q, prime) r = Floor(t)")
    assert check(original, parse("g (float[n] x) => (float[?] y) { y = Identity(x) }")).status == "mismatch"


def test_a_size_that_is_assumed_away_is_not_tried():
    optimized = parse(f"g (float[n] x) => (float[?] y) {{ {head(MULTIPLIED)} }}", assumptions="n<25")
    assert check(plain(DIVIDED), optimized)


def test_only_the_steps_run():
    model = files.from_proto(
        parse(f"g (float[n] x, float[m] w) => (float[?] y, float[m] z) {{ z = Exp(w) {head(DIVIDED)} }}")
    )
    cut_to_rounded_sizes(model)
    assert [value.name for value in model.graph.inputs] == ["x"]
    assert {node.op_type for node in model.graph} == {"Constant", "Shape", "Cast", "Mul", "Div", "Ceil"}
    assert not rounded_sizes(files.from_proto(parse("g (float[n] x) => (float[n] y) { y = Div(x, x) }")))


@pytest.mark.parametrize("name", ["None", "-1", "?"])
def test_a_placeholder_is_a_size_of_its_own(name):
    a, b = (parse(f"g (float[n] p, float[n] q) => (int64[1] y) {{ y = Shape({x}) }}") for x in "pq")
    assert check(a, b)
    for value in (*a.graph.input, *b.graph.input):
        value.type.tensor_type.shape.dim[0].dim_param = name
    assert check(a, b).status == "mismatch"


@pytest.mark.parametrize("given", ["int64[n,3] mask", "int64[n,3] keep", "float[n,3] keep"])
def test_a_bias_that_a_mask_swallows_is_missed(given):
    def model(body):
        return parse(f"""g (float[n,3] x, {given}) => (float[n,3] y)
            <float one = {{1}}, float fill = {{-1e30}}, float[3] bias = {{1, -2, 0.5}}> {{
            m = Cast <to = 1> ({given.split()[1]}) {body} t = Add(x, b) y = Softmax(t) }}""")

    original = model("h = Sub(one, m) p = Mul(h, fill) b = Add(p, bias)")
    assert check(original, original)
    assert check(original, model("k = Add(fill, bias) p = Mul(m, fill) b = Sub(k, p)")).status == "mismatch"


@pytest.mark.parametrize(
    ("body", "names"),
    [("y = Mul(f, ratio)", []), ("t = Mul(f, three) y = Ceil(t)", []), ("t = Sqrt(f) y = Ceil(t)", ["y"])],
)
def test_only_a_step_on_a_fraction_rounds(body, names):
    text = f"g (float[n] x) => (float[1] y) {{ {CONSTANTS} s = Shape(x) f = Cast <to = 1> (s) {body} }}"
    assert [value.name for value in rounded_sizes(files.from_proto(parse(text)))] == names
