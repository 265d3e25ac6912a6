import numpy as np
import onnx
import pytest
from onnx import TensorProto

import folder
from folder.files import tensor_of
from folder.ops.types import FLOAT16
from folder.precision.ranges import Format
from folder.precision.rounding import narrowed
from tests.accuracy.half import half_session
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
    runs = session(model).run, half_session(result).run
    for feed in feeds or random_feeds(model, 3):
        for wanted, found in zip(*(run(None, feed) for run in runs), strict=True):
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
    text = f"""g (float[1,n,2] x, int64[n,2] keep) => (float[1,n,2] y)
        <float one = {{1}}, float least = {{-3.4e38}}, {W}> {{ h = MatMul(x, w) {masking} y = Softmax(s) }}"""
    result = halved(text, [{"x": np.zeros((1, 2, 2), np.float32), "keep": np.array([[1, 0], [0, 0]])}])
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


@pytest.mark.parametrize("second", ["Sqrt(a)", "Cast<to=1>(a)"])
def test_the_judge_rounds_every_result(second):
    kind = "float" if "Cast" in second else "float16"
    model = parse(f"g (float16[2] x) => ({kind}[2] y) {{ a = Mul(x, x)  y = {second} }}")
    found = half_session(model).run(None, {"x": np.array([300, 1e-5], np.float16)})
    assert found[0].tolist() == [np.inf, 0]


LOWEST = np.finfo(np.float32).min


def fed(**arrays):
    return [{name: x if isinstance(x, np.ndarray) else np.array(x, np.float32) for name, x in arrays.items()}]


@pytest.mark.parametrize("masking", ["h = Tanh(x)  s = Add(h, m)", "s = Gemm(x, w, m)"])
def test_a_mask_that_is_an_input_may_be_the_lowest_float(masking):
    text = f"""g (float[2,2] x, float[2,2] m) => (float[2,2] y) <{W}> {{
        {masking}  p = Softmax(s)  y = MatMul(p, w) }}"""
    result = halved(text, fed(x=[[1, 2], [3, 4]], m=[[0, LOWEST], [LOWEST, LOWEST]]))
    assert (types(result, "Softmax"), types(result, "MatMul")) == ({SINGLE}, {HALF})


@pytest.mark.parametrize(("second", "kind"), [("-1e9", HALF), ("-1e6", SINGLE), ("-2e4", SINGLE)])
def test_masks_of_two_strengths_stay_apart(second, kind):
    text = f"""g (float[2] x, bool[2] a, bool[2] b) => (float[2] y)
        <float k = {{-1e9}}, float m = {{{second}}}> {{
        h = Tanh(x)  p = Where(a, k, h)  q = Where(b, m, p)  y = Softmax(q) }}"""
    result = halved(text, fed(x=[1, 2], a=np.array([True, False]), b=np.array([False, True])))
    assert types(result, "Softmax") == {kind}


def test_many_masks_do_not_add_up_to_infinity():
    steps = " ".join(f"m{i} = Where(b{i}, k, x)  s{i + 1} = Add(s{i}, m{i})" for i in range(5))
    flags = {f"b{i}": np.ones(2, bool) for i in range(5)}
    text = f"""g (float[2] z, {", ".join(f"bool[2] {name}" for name in flags)}) => (float[2] y)
        <float k = {{-1e9}}> {{ x = Tanh(z)  s0 = Sin(x) {steps} y = Softmax(s5) }}"""
    halved(text, fed(z=[1, 2], **flags))


@pytest.mark.parametrize(
    ("body", "op", "risky", "harmless"),
    [
        ("t = Tanh(x)  c = Min(t, k)  y = Atanh(c)", "Atanh", 0.99999, None),
        ("t = Sigmoid(x)  c = Min(t, k)  y = Atanh(c)", "Atanh", 0.9993, 0.9),
        ("t = Sigmoid(x)  c = Min(t, k)  d = Sub(one, c)  y = Log(d)", "Log", 0.9999, 0.9),
        ("t = Relu(x)  c = Add(t, k)  y = Log(c)", "Log", 1e-9, 0.5),
        ("t = Relu(x)  c = Add(t, k)  r = Reciprocal(c)  y = Tanh(r)", "Reciprocal", 1e-6, 0.5),
        ("a = Mul(x, k)  t = Relu(a)  y = Div(t, k)", "Relu", 1e-7, 0.5),
        ("a = Mul(x, k)  t = Relu(a)  y = Div(t, k)", "Relu", 3e4, 3),
        ("t = Sigmoid(x)  a = Mul(t, k)  y = Exp(a)", "Exp", 20, 2),
    ],
)
def test_a_constant_decides_whether_a_range_is_safe(body, op, risky, harmless):
    for number, kind in ((risky, SINGLE), (harmless, HALF))[: 1 + bool(harmless)]:
        text = f"g (float[3] x) => (float[3] y) <float k = {{{number}}}, float one = {{1}}> {{ {body} }}"
        assert types(halved(text, fed(x=[-0.5, 1, 20])), op) == {kind}


def test_one_tiny_element_of_a_divisor_is_enough():
    text = "g (float[2] x) => (float[2] y) <float[2] k = {3, 1e-9}> { t = Tanh(x)  y = Div(t, k) }"
    assert types(halved(text, fed(x=[1, 0])), "Div") == {SINGLE}


def test_a_ratio_of_tiny_results_keeps_the_layer_that_makes_them():
    text = f"""g (float[1,2] x) => (float[1,2] y) <{W}, float[1,2] v = {{0.5, 2}}> {{ h = MatMul(x, w)
        a, b = Split<axis=1, num_outputs=2>(h)  q = Div(a, b)  phase = Atan(q)  y = Mul(phase, v) }}"""
    result = halved(text, fed(x=[[1e-9, 3e-9]]))
    assert (types(result, "MatMul"), types(result, "Mul")) == ({SINGLE}, {HALF})


def test_layers_that_predict_a_length_stay_exact():
    text = f"""g (float[n,2] x) => (float[m] y, float[n,2] z) <{W}, float k = {{40}}, int64 zero = {{0}},
        int64 one = {{1}}> {{ h = MatMul(x, w)  t = Tanh(h)  s = Sigmoid(t)  d = Mul(s, k)  c = Ceil(d)
        total = ReduceSum<keepdims=0>(c)  end = Cast<to=7>(total)  r = Range(zero, end, one)
        y = Cast<to=1>(r)  z = Erf(t) }}"""
    result = halved(text, fed(x=np.random.default_rng(0).standard_normal((900, 2), np.float32)))
    assert (types(result, "MatMul"), types(result, "Erf")) == ({SINGLE}, {HALF})


def test_layers_whose_scores_are_counted_are_converted():
    text = f"""g (float[2,2] x) => (float[m] y) <{W}, float k = {{0.6}}, int64[1] zero = {{0}}> {{
        h = MatMul(x, w)  t = Sigmoid(h)  found = Greater(t, k)  f = Cast<to=1>(found)  total = ReduceSum(f)
        row = Squeeze(total, zero)  end = Cast<to=7>(row)  y = ConstantOfShape(end) }}"""
    assert types(halved(text, fed(x=[[9, 0], [0, 9]])), "MatMul") == {HALF}


@pytest.mark.parametrize(("step", "kind"), [("Add(s, h)", SINGLE), ("Max(s, h)", HALF)])
def test_a_loop_sums_in_float32(step, kind):
    text = f"""g (float[2] x, int64 trips) => (float[2] y) {{ h = Softsign(x)  y = Loop(trips, , h) <
        body = b (int64 i, bool go, float[2] s) => (bool on, float[2] p) {{
            on = Identity(go)  p = {step} }}> }}"""
    assert types(halved(text, fed(x=[9, 1], trips=np.array(5000))), step[:3]) == {kind}


def test_what_a_loop_feeds_back_may_overflow():
    text = """g (float[2] x, int64 trips) => (float[2] y) <float k = {1e6}> { r = Loop(trips, , x) <
        body = b (int64 i, bool go, float[2] s) => (bool on, float[2] p) {
            on = Identity(go)  a = Sqrt(s)  c = Log(a)  t = Tanh(c)  p = Mul(t, k) }>  y = Log(r) }"""
    halved(text, fed(x=[9, 2], trips=np.array(3)))


@pytest.mark.parametrize("kind", ["bfloat16", "double"])
@pytest.mark.parametrize("convert_io", [False, True])
def test_float32_is_reached_from_any_float(kind, convert_io):
    model = parse(f"""g ({kind}[n,2] x) => ({kind}[n,2] y) {{
        h = MatMul(x, w)  e = Exp(h)  q = Div(e, x)  y = Log(q) }}""")
    weight = np.array([[1, -7e4], [0.5, 0]], np.float32)
    code = model.graph.input[0].type.tensor_type.elem_type
    model.graph.initializer.append(onnx.helper.make_tensor("w", code, [2, 2], weight.ravel().tolist()))
    result = folder.optimize(model, dtype="float32", convert_io=convert_io, strict=True)
    onnx.checker.check_model(result, full_check=True)
    assert all(types(result, op) == {SINGLE} for op in ("MatMul", "Exp", "Div", "Log"))
    assert interface(result) == {SINGLE if convert_io else code}
    np.testing.assert_allclose(onnx.numpy_helper.to_array(result.graph.initializer[0]), weight, rtol=1e-2)


@pytest.mark.parametrize(
    ("number", "body", "why"),
    [
        ("1e300", "a = Mul(x, k)  b = Abs(a)  y = Log(b)", "a number may overflow"),
        ("0.999999999999", "a = Sigmoid(x)  b = Min(a, k)  c = Sub(one, b)  y = Log(c)", "onto a pole"),
    ],
)
def test_what_float32_cannot_hold_stays_in_float64_and_is_listed(cli, number, body, why):
    model = parse(
        f"g (double[1] x) => (double[1] y) <double k = {{{number}}}, double one = {{1}}> {{ {body} }}"
    )
    onnx.save(model, "double.onnx")
    outcome = cli("optimize double.onnx single.onnx --dtype float32")
    assert why in outcome.out + outcome.err
    results = (session(each).run(None, {"x": np.array([50.0])}) for each in (model, onnx.load("single.onnx")))
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_a_range_is_followed_through_a_sequence():
    text = """g (float[2] x, int64 at) => (float[2] y) <float k = {1e6}> { t = Tanh(x)  a = Mul(x, k)
        both = SequenceConstruct(a, t)  one = SequenceAt(both, at)  y = Sqrt(one) }"""
    assert types(halved(text, fed(x=[1, 2], at=np.array(0))), "Sqrt") == {SINGLE}


def test_an_operand_of_unknown_type_is_taken_for_an_activation():
    text = """g (float[1,2] x) => (float[1,2] y) <float[2] k = {1, 2}> {
        a = other.Op(x)  n = BatchNormalization(a, k, k, k, k)  t = Tanh(x)  y = Add(t, n) }"""
    model = parse(text, domains=["other"])
    assert types(folder.optimize(model, dtype="float16", strict=True), "Tanh") == {HALF}


def test_weights_are_rounded_as_numpy_rounds_them():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    numbers = np.concatenate([sizes, -sizes, sizes, np.float32([1e-44, np.inf, -np.inf, np.nan])])
    assert narrowed(tensor_of(numbers), Format(FLOAT16)).tobytes() == numbers.astype(np.float16).tobytes()
