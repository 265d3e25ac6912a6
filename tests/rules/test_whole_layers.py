"""The ops that a GPU runs a layer in. Their results are judged on the CPU provider."""

import functools

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info

from tests import harness
from tests.rules.snippets import model

fires, declines = (functools.partial(f, target="cuda") for f in (harness.fires, harness.declines))

ROWS = "float[b,s,8] x, float[b,s,8] z"
VECTORS = {"g": (8,), "h": (8,), "c": (8,)}
SPELLED = """m = ReduceMean<axes = [-1]>(t) d = Sub(t, m) p = Pow(d, $2.0) v = ReduceMean<axes = [-1]>(p)
    e = Add(v, $1e-3) r = Sqrt(e) n = Div(d, r) w = Mul(n, g) y = Add(w, h)"""
RMS = """p = Pow(t, $2.0) v = ReduceMean<axes = [-1]>(p) e = Add(v, $0.5) r = Sqrt(e)
    n = Div(t, r) y = Mul(n, g)"""
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    "total",
    [
        "t = Add(x, z)",
        "a = Add(c, x) t = Add(z, a)",
        "a = Add(x, z) t = Add(a, c)",
        "t = Add(x, z) y1 = Identity(t)",
    ],
)
@pytest.mark.parametrize(
    ("norm", "opset", "op"),
    [
        (SPELLED, 11, "SkipLayerNormalization"),
        ("y = LayerNormalization<epsilon = 0.1>(t, g)", 17, "SkipLayerNormalization"),
        (RMS, 17, "SkipSimplifiedLayerNormalization"),
    ],
)
def test_a_skip_and_its_normalization_are_one_op(total, norm, opset, op):
    result = fires("fuse_skip_normalization", model(ROWS, f"{total} {norm}", opset, **VECTORS), op)
    assert list(result.model.graph.node[0].output[1:]) == ["", "", "y1"] * ("y1" in total)


@pytest.mark.parametrize(
    ("inputs", "norm"),
    [
        ("float[b,s,8] x, float[b,1,8] z", "y = LayerNormalization(t, g)"),
        ("float[2,8,8] x, float[2,8,8] z", "y = LayerNormalization<axis = 1>(t, square)"),
        ("float[2,8,8] x, float[2,8,8] z", SPELLED.replace("-1", "1")),
        (ROWS, "y, y1 = LayerNormalization(t, g)"),
        (ROWS + ", float[8] k", "y = LayerNormalization(t, k)"),
    ],
)
def test_other_sums_and_normalizations_stay(inputs, norm):
    declines("fuse_skip_normalization", model(inputs, f"t = Add(x, z) {norm}", 17, square=(8, 8), **VECTORS))


@pytest.mark.parametrize(
    ("norm", "opset"), [("y = LayerNormalization(t, g, h)", 18), (SPELLED, 11), (RMS, 17)]
)
def test_a_change_of_type_comes_first(norm, opset):
    made = model(ROWS, f"t = Add(x, z) {norm}", opset, **VECTORS)
    result = fires("fuse_skip_normalization", made, dtype="float16", tolerance=1e-2)
    assert {each.dtype for each in result.constants.values()} == {np.dtype(np.float16)}


def test_a_normalization_that_passes_through_integers_stays():
    norm = RMS.replace("v = ReduceMean<axes = [-1]>(p)", "v = ReduceMean<axes = [-1]>(q)")
    norm = norm.replace("p = Pow(t, $2.0)", "i = Cast<to = 6>(t) p = Mul(i, i) q = Cast<to = 1>(p)")
    declines("fuse_skip_normalization", model(ROWS, f"t = Add(x, z) {norm}", 17, **VECTORS))


@pytest.mark.parametrize("shape", ["b,s,8", "b,s,2,8"])
def test_a_lone_rms_normalization_is_its_own_skip(shape):
    assert "Pow" not in fires("fuse_lone_rms_normalization", model(f"float[{shape}] t", RMS, 17, g=(8,))).ops
    declines("fuse_lone_rms_normalization", model(f"float[{shape}] t", SPELLED, 11, **VECTORS))


TABLES = {"words": (5, 8), "kinds": (3, 8), "places": (6, 8), "fixed": (1, 3, 8), **VECTORS}
LENGTH = "n0 = Shape(i) n1 = Gather(n0, $[1]) "


def embedded(position, shape="b,s", segment="u = Gather(kinds, j) a = Add(o, u)"):
    body = f"o = Gather(words, i) {segment} {position} t = Add(a, q) {SPELLED}"
    return model(
        f"int64[{shape}] i, int64[{shape}] j", body, 11, ramp=np.arange(6)[None, ::-1].copy(), **TABLES
    )


@pytest.mark.parametrize(
    "segment", ["u = Gather(kinds, j) a = Add(o, u)", "a = Add(o, c)", "a = Identity(o)"]
)
@pytest.mark.parametrize(
    ("position", "shape"),
    [
        (LENGTH + "k = Slice(ramp, $[0], n1, $[1]) q = Gather(places, k)", "b,s"),
        (LENGTH + "q = Slice(places, $[0], n1, $[0])", "b,s"),
        ("q = Gather(places, j)", "b,s"),
        ("q = Identity(fixed)", "2,3"),
    ],
)
def test_embeddings_and_their_normalization_are_one_op(position, shape, segment):
    feed = {"i": np.array([[0, -1, 4], [-5, 2, 1]]), "j": np.array([[0, 1, -1], [2, 2, 0]])}
    assume = ["b>=1", "s>=2", "s<=6"] * (shape == "b,s")
    result = fires(
        "fuse_embedding_normalization", embedded(position, shape, segment), feeds=[feed], assume=assume
    )
    assert "Add" not in result.ops


def test_embeddings_stay_where_the_op_would_read_other_rows_or_none():
    declines("fuse_embedding_normalization", embedded("q = Gather(places, j)"))
    shifted = embedded(LENGTH + "n2 = Add(n1, $[1]) q = Slice(places, $[1], n2, $[0])")
    declines("fuse_embedding_normalization", shifted, assume=["b>=1", "s>=2", "s<=5"])


def test_embeddings_before_an_attention_op_are_assumed_not_to_be_empty():
    made = embedded("q = Gather(places, j)")
    made.opset_import.add(domain="com.microsoft", version=1)
    made.graph.node[-1].output[0] = "e0"
    made.graph.node.append(
        make_node("MultiHeadAttention", ["e0"] * 3, ["y"], domain="com.microsoft", num_heads=2)
    )
    feed = {"i": np.array([[0, -1, 4]]), "j": np.array([[0, 1, 2]])}
    result = fires("fuse_embedding_normalization", made, feeds=[feed])
    assert harness.assumptions(result.model) == ["b>=1", "s>=1"]


ERF = "d = Div(t, $1.4142135) e = Erf(d) a = Add(e, $1.0) m = Mul(t, a) y = Mul(m, $0.5)"


@pytest.mark.parametrize(
    ("gelu", "opset", "op"),
    [
        (ERF, 11, "BiasGelu"),
        ("y = Gelu(t)", 20, "BiasGelu"),
        ('y = Gelu<approximate = "tanh">(t)', 20, "FastGelu"),
    ],
)
def test_a_gelu_takes_its_bias(gelu, opset, op):
    fires("fuse_bias_into_gelu", model("float[b,8] x", f"t = Add(c, x) {gelu}", opset, c=(8,)), op)
    declines("fuse_bias_into_gelu", model("float[b,8] x", f"t = Add(c, x) {gelu}", opset, c=(1,)))
    declines("fuse_bias_into_gelu", model("float[b,8] x", f"t = Add(c, x) y1 = Neg(t) {gelu}", opset, c=(8,)))


def by_heads(x, name, heads=2):
    return f"{name}0 = Reshape({x}, $[0, 0, {heads}, 4]) {name} = Transpose<perm = [0, 2, 1, 3]>({name}0) "


def attended(fill, guard="w = Identity(p)", width=8):
    return f"""t = Transpose<perm = [0, 1, 3, 2]>(k) s0 = MatMul(q, t) s = Mul(s0, $0.125)
        m = Where(keep, $0.0, ${fill}) a = Add(s, m) p = Softmax(a) {guard}
        o = MatMul(w, v) r = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(r, $[0, 0, {width}])"""


HEADS = by_heads("xq", "q") + by_heads("xk", "k") + by_heads("xv", "v")
APART = "mq = MatMul(x, wq) xq = Add(mq, c) xk = MatMul({}, wk) mv = MatMul(x, wv) xv = Add(g, mv) "
JOINED = "mx = MatMul(x, wide) ax = Add(mx, long) xk, xq, xv = Split<axis = 2, num_outputs = 3>(ax) "
WEIGHTS = {"wq": (8, 8), "wk": (8, 8), "wv": (8, 8), "wide": (8, 24), "long": (24,), **VECTORS}


@pytest.mark.parametrize("projections", [APART.format("x"), JOINED])
def test_attention_takes_in_its_projections(projections):
    made = model("float[b,s,8] x, bool[b,1,1,s] keep", projections + HEADS + attended(LOWEST), **WEIGHTS)
    assert "MatMul" not in fires("fuse_projections_into_attention", made).ops


def test_projections_of_two_tensors_stay():
    made = model(f"{ROWS}, bool[b,1,1,s] keep", APART.format("z") + HEADS + attended(LOWEST), **WEIGHTS)
    assert "MultiHeadAttention" in declines("fuse_projections_into_attention", made).ops


@pytest.mark.parametrize("target", ["cuda", "webgpu"])
@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    ("fill", "guard"),
    [
        (LOWEST, "w = Identity(p)"),
        ("-inf", "w = Identity(p)"),
        ("-inf", "n = IsNaN(p) w = Where(n, $0.0, p)"),
    ],
)
def test_attention_with_a_cache_and_shared_keys_is_one_op_without_an_if(target, group, fill, guard):
    body = by_heads("x", "q", 2 * group)
    for source, name in ("zk", "uv"):
        body += (
            by_heads(source, f"new{name}")
            + f"""y{name} = Concat<axis = 2>(past{name}, new{name})
            {name}1 = Unsqueeze(y{name}, $[2]) {name}2 = Expand({name}1, $[1, 1, {group}, 1, 1])
            {name} = Reshape({name}2, $[0, {2 * group}, -1, 4]) """
        )
    inputs = f"float[b,s,{8 * group}] x, float[b,s,8] z, float[b,s,8] u, bool[b,1,s,1] keep"
    made = model(
        f"{inputs}, float[b,2,p,4] pastk, float[b,2,p,4] pastv", body + attended(fill, guard, 8 * group)
    )
    result = fires("compose_attention", made, target=target)
    assert not {"If", "Softmax"} & set(result.ops)
    [node] = [node for node in result.model.graph.node if node.op_type == "MultiHeadAttention"]
    assert ("pastk" in node.input) == (target == "webgpu" or group == 1)


def test_values_of_another_width_than_the_keys_do_not_stand_by_heads():
    inputs = "float[b,2,s,4] q, float[b,2,s,4] k, float[b,2,s,6] v, bool[b,1,1,s] keep"
    result = fires("compose_attention", model(inputs, attended(LOWEST, width=12)))
    assert "MultiHeadAttention" in result.ops


@pytest.mark.parametrize(("last", "check"), [(2, fires), (0, declines)])
def test_picks_of_a_whole_axis_are_one_kernel(last, check):
    picks = " ".join(
        f"p{n} = Gather<axis = 1>(x, ${at}) y{n} = Neg(p{n})" for n, at in enumerate((1, 0, last))
    )
    check("split_for_picks", model("float[b,3,4] x", picks))


def test_a_rotary_embedding_follows_the_change_of_type():
    body = "a = MatMul(x, w) r = com.microsoft.RotaryEmbedding(a, $[0], c, d) y = MatMul(r, w)"
    made = model("float[2,3,8] x", body, w=(8, 8), c=(3, 2), d=(3, 2))
    made.graph.output.append(make_tensor_value_info("y", TensorProto.FLOAT, [2, 3, 8]))
    result = harness.optimized(made, dtype="float16", tolerance=1e-2)
    assert result.ops == ["Cast", "MatMul", "RotaryEmbedding", "MatMul", "Cast"]


def test_no_shader_gets_more_buffers_than_a_device_has():
    names = [f"x{i}" for i in range(12)]
    made = model(", ".join(f"float[2] {x}" for x in names), f"y = Concat<axis = 0>({', '.join(names)})")
    result = fires("concatenate_in_steps", made, "Concat Concat", target="webgpu")
    assert max(len(node.input) for node in result.model.graph.node) == 7
    declines("concatenate_in_steps", made)
