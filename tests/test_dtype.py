import numpy as np
import onnx
import pytest
from onnx import TensorProto

import folder
from tests.harness import nodes, ops, parse, random_feeds, session

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT
W = "float[2,2] w = {0.1, 0.2, -0.3, 0.4}"
LAYER = f"g (float[n,2] x) => (float[n,2] y) <{W}> {{ h = MatMul(x, w)  y = Tanh(h) }}"


def halved(text, feeds=None, **options):
    """Converts a model, and checks that the result is valid, final and close."""
    model = parse(text)
    result = folder.optimize(model, dtype="float16", strict=True, **options)
    onnx.checker.check_model(result, full_check=True)
    assert folder.optimize(result, dtype="float16", strict=True, **options) == result
    for feed in feeds or random_feeds(model, 3):
        for wanted, found in zip(*(session(m).run(None, feed) for m in (model, result)), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-2)
    return result


def types(model, op):
    """The types of the results of an op's nodes."""
    graphs = [model.graph, *(a.g for node in nodes(model.graph) for a in node.attribute if a.HasField("g"))]
    declared = {v.name: v.type.tensor_type.elem_type for g in graphs for v in (*g.value_info, *g.output)}
    return {declared[node.output[0]] for node in nodes(model.graph) if node.op_type == op}


def interface(model):
    return {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}


def spread(size):
    return ", ".join(map(str, np.linspace(-1, 1, size).round(4)))


def layer():
    model = parse(LAYER)
    model.graph.node[0].name = "dense"
    return model


def test_a_layer_keeps_its_names_and_its_interface():
    result = folder.optimize(layer(), dtype="fp16", check=True)
    assert ops(result) == ["Cast", "MatMul", "Tanh", "Cast"]
    assert [(t.name, t.data_type) for t in result.graph.initializer] == [("w", HALF)]
    assert result.graph.node[1].name == "dense"
    assert interface(result) == {SINGLE}


@pytest.mark.parametrize("convert_io", [False, True])
def test_there_and_back(convert_io):
    half = folder.optimize(layer(), dtype=np.float16, convert_io=convert_io, check=True)
    assert interface(half) == {HALF if convert_io else SINGLE}
    back = folder.optimize(half, dtype="float32", convert_io=convert_io, check=True)
    assert ops(back) == ["MatMul", "Tanh"]
    assert interface(back) == {t.data_type for t in back.graph.initializer} == {SINGLE}


def test_a_size_stays_exact():
    text = """g (float[n] x) => (float[m] y) <float share = {0.6}, int64[1] zero = {0}> {
        n = Shape(x)  f = Cast<to=1>(n)  p = Mul(f, share)  c = Ceil(p)  end = Cast<to=7>(c)
        t = Tanh(x)  y = Slice(t, zero, end) }"""
    result = halved(text, [{"x": np.ones(size, np.float32)} for size in (5, 4099, 70001)])
    assert (types(result, "Mul"), types(result, "Tanh")) == ({SINGLE}, {HALF})


@pytest.mark.parametrize(("kind", "cast"), [("int64", "Cast<to=1>"), ("float", "Identity")])
def test_angles_stay_exact(kind, cast):
    text = f"""g ({kind}[n,1] at, float[n,2] x) => (float[n,2] y) <float[2] rates = {{1.0, 0.37}}, {W}> {{
        f = {cast}(at)  angle = Mul(f, rates)  c = Cos(angle)  r = Mul(x, c)  y = MatMul(r, w) }}"""
    at = np.array([[4099], [100001]], kind.replace("float", "float32"))
    result = halved(text, [{"at": at, "x": np.ones((2, 2), np.float32)}])
    assert (types(result, "Cos"), types(result, "MatMul")) == ({SINGLE}, {HALF})


@pytest.mark.parametrize(
    "masking",
    [
        "f = Cast<to=1>(keep)  i = Sub(one, f)  m = Mul(i, least)  s = Add(h, m)",
        "b = Cast<to=9>(keep)  s = Where(b, h, least)",
    ],
)
def test_a_mask_stays_finite(masking):
    text = f"""g (float[n,2] x, int64[n,2] keep) => (float[n,2] y)
        <float one = {{1}}, float least = {{-3.4e38}}, {W}> {{ h = MatMul(x, w) {masking} y = Softmax(s) }}"""
    result = halved(text, [{"x": np.zeros((2, 2), np.float32), "keep": np.array([[1, 0], [0, 0]])}])
    assert types(result, "Softmax") == {HALF}
    assert all(np.isfinite(onnx.numpy_helper.to_array(t)).all() for t in result.graph.initializer)


def test_a_huge_number_that_is_no_mask_keeps_its_value():
    text = f"""g (float[n,2] x, bool[n,2] b) => (float[n,2] y) <float least = {{-1e9}}, {W}> {{
        h = MatMul(x, w)  y = Where(b, h, least) }}"""
    assert types(halved(text), "Where") == {SINGLE}


def test_a_sum_of_squares_and_its_epsilon_stay_wide():
    text = f"""g (float[n,2] x) => (float[n,2] y) <float tiny = {{1e-12}}, int64[1] last = {{1}}, {W}> {{
        h = MatMul(x, w)  q = Mul(h, h)  s = ReduceSum(q, last)  e = Add(s, tiny)  r = Sqrt(e)
        d = Div(h, r)  y = MatMul(d, w) }}"""
    result = halved(text, [{"x": np.array([[9e3, 1e3], [0, 0]], np.float32)}])
    assert (types(result, "Sqrt"), types(result, "Div"), types(result, "MatMul")) == (
        {SINGLE},
        {SINGLE},
        {HALF},
    )


@pytest.mark.parametrize(
    "flow",
    [
        """r = If(c) <then_branch = a () => (float[n,2] p) { p = MatMul(h, w) },
            else_branch = b () => (float[n,2] q) { q = Sigmoid(h) }>""",
        """r = Loop(trips, , h) <body = a (int64 i, bool go, float[n,2] s) => (bool on, float[n,2] p) {
            on = Identity(go)  p = MatMul(s, w) }>""",
        """last, r = Scan(v, h) <num_scan_inputs = 1,
            body = a (float[2] s, float[2] row) => (float[2] p, float[2] q) {
            p = Add(s, row)  q = MatMul(p, w) }>""",
    ],
)
def test_no_cast_is_left_at_the_edge_of_a_subgraph(flow):
    text = f"""g (float[n,2] x, bool c, int64 trips) => (float[n,2] y) <{W}, float[2] v = {{1, 2}}> {{
        h = Tanh(x) {flow} y = Tanh(r) }}"""
    result = halved(text)
    assert ops(result).count("Cast") == 2
    assert types(result, "MatMul") == {HALF}


def test_numbers_that_are_only_moved_are_not_cast():
    assert ops(halved("g (float[n,2] x) => (float[2,n] y) { y = Transpose(x) }")) == ["Transpose"]


@pytest.mark.parametrize("size", [4, 5000])
def test_the_rules_do_not_undo_the_conversion_of_an_expand(size):
    text = f"""g (int64[n,1,1] at) => (float[n,{size},1] y) <float[{size},1] rates = {{{spread(size)}}}> {{
        s = Shape(at)  each = Expand(rates, s)  f = Cast<to=1>(at)
        angles = MatMul(each, f)  y = Cos(angles) }}"""
    assert types(halved(text), "MatMul") == {SINGLE}


def test_an_operand_that_must_be_float32_stays():
    text = """g (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] scales = {1, 1, 2, 2}> {
        t = Tanh(x)  y = Resize(t, , scales) }"""
    assert types(halved(text), "Resize") == {HALF}


def test_the_check_names_the_first_overflow():
    model = parse("""g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {900, 1, 1, 900}> {
        first = MatMul(x, w)  r = Relu(first)  second = MatMul(r, w)  y = Tanh(second) }""")
    folder.optimize(model, dtype="float16", check_input={"x": np.full((1, 2), 0.01)})
    with pytest.raises(folder.CheckError, match="'second', the result of a MatMul, overflows float16"):
        folder.optimize(model, dtype="float16", check_input={"x": np.ones((1, 2))})


@pytest.mark.parametrize("flags", ["--dtype int8", "--convert-io", "--dtype float16 --exact"])
def test_bad_flags(cli, flags):
    outcome = cli(f"optimize model.onnx out.onnx {flags}")
    assert outcome.code == 2
    assert "dtype" in outcome.err
