"""What loaded, passed the checker or was declared before a run still does, or is, after it."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import folder
from folder import files
from tests.harness import nodes, optimized, parse

# Each makes `t`, loads while the size of `x` is open, and does not when that is 5.
UNTAKEN = [
    "t = Reshape(x, pairs)",
    "t, at = TopK(x, eight)",
    "t, rest = Split(x, halves)",
    "t = Squeeze(x, zero)",
    "t = MatMul(x, table)",
    "t = Concat<axis = 0>(table, column)",
    "whole = Cast<to = 7>(x) q = Div(whole, none) t = Cast<to = 1>(q)",
    "whole = Cast<to = 7>(x) q = Mod(whole, none) t = Cast<to = 1>(q)",
    "t = Slice(x, zero, eight, zero, none)",
    "step = Squeeze(none) r = Range(step, step, step) t = Cast<to = 1>(r)",
    'scale = Cast<to = 1>(none) t = Resize(x, "", scale)',
    "less = Sub(none, eight) t = ConstantOfShape(less)",
    "less = Sub(none, eight) t = Expand(x, less)",
    "less = Sub(size, eight) cuts = Concat<axis = 0>(eight, less)"
    " u, v = Split(x, cuts) t = Concat<axis = 0>(v, u)",
    "axis = Add(none, eight) t = ReduceSum(x, axis)",
    "axis = Add(none, eight) t = Unsqueeze(x, axis)",
]


def untaken(body, guard=""):
    return parse(
        f"""g (float[n] x, bool c) => (float y)
        <int64[2] pairs = {{-1, 2}}, int64[2] halves = {{2, 2}}, int64[1] eight = {{8}},
         int64[1] zero = {{0}}, float[2,2] table = {{1, 2, 3, 4}}> {{
            size = Shape(x) none = Div(size, eight) column = Unsqueeze(x, zero)
            y = If(c) <then_branch = a () => (float p) {{ {guard} {body} p = ReduceMax<keepdims = 0>(t) }},
                       else_branch = b () => (float q) {{ q = ReduceMin<keepdims = 0>(x) }}>
        }}""",
        domains=["ai.onnx.converters.tensorflow"],
    )


def is_veiled(result):
    return any("_veil" in node.name for node in nodes(result.model.graph))


FEED = {"x": np.arange(5, dtype=np.float32), "c": np.array(False)}


@pytest.mark.parametrize("body", UNTAKEN)
def test_a_branch_that_would_not_load_still_does(body):
    result = optimized(untaken(body), dims={"n": 5}, feeds=[FEED]).model
    folding = ort.InferenceSession(result.SerializeToString(), providers=["CPUExecutionProvider"])
    assert folding.run(None, FEED) == [0]
    assert not any("Sequence" in node.op_type for node in nodes(result.graph))


@pytest.mark.parametrize("body", UNTAKEN)
def test_such_a_branch_keeps_its_assertion(body):
    model = untaken(body, "b = Cast<to = 9>(x) token = ai.onnx.converters.tensorflow.Assert(b)")
    assert "Assert" in optimized(model, dims={"n": 5}, feeds=[FEED]).ops


def test_a_branch_that_loads_gets_no_veil():
    assert not is_veiled(optimized(untaken(UNTAKEN[0]), dims={"n": 4}))


def test_a_veil_fits_an_old_opset_and_obeys_without():
    text = """g (float[n] x, bool c) => (float[?,2] y) <int64[2] pairs = {-1, 2}, float[1,2] k = {1, 2}> {
        y = If(c) <then_branch = a () => (float[?,2] p) { p = Reshape(x, pairs) },
                   else_branch = b () => (float[?,2] q) { q = Neg(k) }>
    }"""
    optimized(text, opset=9, dims={"n": 5}, feeds=[FEED])
    optimized(text, opset=9, dims={"n": 4}, feeds=[FEED | {"x": FEED["x"][:4]}])  # the branches disagree
    with pytest.raises(folder.ModelError, match=r"veil.* must stay, though Concat is not allowed"):
        folder.optimize(parse(text), dims={"n": 5}, without="Concat")


def test_an_output_is_copied_without_the_ops_that_are_lacked():
    text = """g (float[2] x) => (float[2] y, int64 a, int64 b) { y = Dropout(x) a = Size(x) b = Size(y) }"""
    assert optimized(text, without="Identity,Constant").model.graph.node[0].op_type == "Cast"


def test_what_only_the_checker_passed_it_still_passes():
    model = untaken("t = ReduceSum(x, eight)")
    onnx.checker.check_model(model, full_check=True)
    optimized(model, run=False)


def test_a_node_that_onnx_refused_all_along_gets_no_veil():
    text = """g (float[1,n] x) => (float[?,?,?,?] y) <int64 step = {2}, float[2] window = {1, 1}> {
        y = STFT(x, step, window)
    }"""
    assert optimized(text).ops == ["STFT"]


def stacking(declared, size="n", trips=""):
    return f"""g (float[{size}] x, int64 m) => (int64[?] y) <int64 two = {{2}}> {{
        rows = Loop({trips or "m"}, "") <body = b (int64 i, bool go) => (bool on, float[{declared}] row) {{
            on = Identity(go) f = Cast<to = 1>(i) row = Add(x, f)
        }}>
        y = Shape(rows)
    }}"""


@pytest.mark.parametrize("options", [{}, {"dims": {"n": 3}}])
@pytest.mark.parametrize("declared", ["?", "n", "3"])
def test_an_empty_scan_output_keeps_its_shape(declared, options):
    feeds = [{"x": np.ones(3, np.float32), "m": np.array(trips)} for trips in (0, 2)]
    result = optimized(stacking(declared), feeds=feeds, **options)
    assert ("Reshape" in result.ops) == (bool(options) and declared != "3")


def test_a_loop_that_is_sure_to_run_gets_no_veil():
    assert "Reshape" not in optimized(stacking("?", trips="two"), dims={"n": 3}).ops


def test_a_replaced_size_leaves_no_stale_scan_output():
    result = optimized(stacking("3", size="3"), input_shapes={"x": [4]}, run=False)
    feed = {"x": np.ones(4, np.float32), "m": np.array(0)}
    assert ort.InferenceSession(result.model.SerializeToString()).run(None, feed)[0].tolist() == [0, 4]


def test_a_declaration_gives_way_where_onnx_infers_another_size():
    text = """g (float[1,3] a, float[2,3] b) => (float[?] y) {
        e = Einsum<equation = "ab,ab->a">(a, b) y = Neg(e)
    }"""
    assert optimized(text).ops == ["Einsum", "Neg"]


def test_a_loop_without_nodes_is_not_unrolled_past_the_limit():
    text = """g (float[2] a, float[2] b) => (float[2] y, float[2] z) <int64 m = {1000000000}> {
        y, z = Loop(m, "", a, b) <body = s (int64 i, bool c, float[2] p, float[2] q)
            => (bool c, float[2] q, float[2] p) {}>
    }"""
    assert optimized(text, unroll=10**9, run=False).ops == ["Loop"]


def test_simplified_normalization_has_the_type_of_its_scale():
    text = """g (float16[1,2] x) => (float16[1,2] y) <float[2] scale = {1, 2}> {
        wide = SimplifiedLayerNormalization(x, scale) y = Cast<to = 10>(wide)
    }"""
    assert "Cast" in optimized(text).ops


def test_denotations_survive():
    model = parse("""g (float[n,2] x) => (float[n,2] y) <float[2] w = {1, 2}, float[n,2] t> {
        t = Add(x, w) y = Sin(t)
    }""")
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        value.type.denotation, value.type.tensor_type.shape.dim[-1].denotation = "TENSOR", "DATA_FEATURE"
    graph = optimized(model).model.graph
    found = [v.type for v in (*graph.input, *graph.output, *graph.value_info) if v.name in ("x", "t", "y")]
    assert [(t.denotation, t.tensor_type.shape.dim[-1].denotation) for t in found] == [
        ("TENSOR", "DATA_FEATURE")
    ] * 3


def declared_after(first="n,4", **options):
    model = parse(
        f"""g (float[n,4] x) => (float[?,?] y)
        <int64[2] target = {{0, -1}}, float[{first}] s, float[n,4] u, float[n,4] v, float[n,4] w> {{
            s = Sin(x) u = custom.Op(s) v = Cos(u) w = Reshape(v, target) y = Neg(w)
        }}""",
        domains=["custom"],
    )
    result = folder.optimize(model, strict=True, **options)
    assert folder.optimize(result, strict=True) == result
    return {value.name: str(value.shape) for node in files.from_proto(result).graph for value in node.outputs}


def test_declared_shapes_behind_an_unknown_op_stay():
    assert [declared_after()[name] for name in "uvw"] == ["[n,4]"] * 3


def test_declared_shapes_that_may_be_stale_go():
    assert declared_after("n,5")["v"] == "None"
    resized = declared_after(input_shapes={"x": ["n", 6]})
    assert not any("4" in resized[name] for name in "suvw")


def test_an_assumption_outlasts_the_pinning_of_one_of_its_dims():
    model = parse("g (float[a] x, float[b] z) => (float[b] y) { y = Neg(z) }")
    result = folder.optimize(model, dims={"a": 2}, assume=["a + b == 5"])
    assert folder.optimize(result) == result
    assert onnx.helper.printable_type(result.graph.output[0].type) == "FLOAT, 3"


EINSUM = """g (float[1,4,4] x, float[n,4,4] z) => (float[n,4,4] y) {
    s = Shape(x) real = Cast<to = 11>(s) whole = Floor(real) sizes = Cast<to = 7>(whole)
    hidden = Reshape(x, sizes) a = Sin(hidden) b = Cos(a) single = Tanh(b)
    t = Einsum<equation = "bij,bjk->bik">(%s) c = Tanh(t) d = Sin(c) y = Exp(d)
}"""


@pytest.mark.parametrize(("operands", "needs_veil"), [("single, z", True), ("z, single", False)])
def test_an_einsum_that_stretches_its_first_operand_still_runs(operands, needs_veil):
    feed = {"x": np.ones((1, 4, 4), np.float32), "z": np.ones((3, 4, 4), np.float32)}
    assert is_veiled(optimized(EINSUM % operands, feeds=[feed])) == needs_veil


@pytest.mark.parametrize("value_info", [True, False])
@pytest.mark.parametrize("equation", ["bij,bjk->bik", "...ij,...jk"])
def test_so_does_one_whose_first_operand_has_a_named_dim_of_1(equation, value_info):
    text = (EINSUM % "single, z").replace("float[1,4,4]", "float[m,4,4]").replace("bij,bjk->bik", equation)
    text = text.replace("float[n,4,4] y", "float[?,4,4] y")
    feeds = [{"x": np.ones((m, 4, 4), np.float32), "z": np.ones((3, 4, 4), np.float32)} for m in (1, 3)]
    result = optimized(text, feeds=feeds, value_info=value_info)
    assert is_veiled(result) != value_info
    assert ort.InferenceSession(result.model.SerializeToString()).run(None, feeds[0])[0].shape == (3, 4, 4)
