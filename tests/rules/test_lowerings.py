import numpy as np
import pytest

import folder
from tests.harness import declines, fires, nonempty_feeds, optimized, parse, random_feeds
from tests.rules.snippets import model, quantized, special_feeds

INTEGERS = [{"x": np.array([-7, -6, -1, 0, 5, 6, 7, -(2**40)]), "z": np.array([3, -3, 2, 5, -3, 3, -2, 7])}]
W = {"w": (4,), "b": (4,)}
CASES = [
    ("spell_is_nan", "IsNaN", "float[8] x", "y = IsNaN(x)", special_feeds()),
    ("spell_is_inf", "IsInf", "float[8] x", "y = IsInf(x)", special_feeds()),
    ("spell_is_inf", "IsInf", "float[8] x", "y = IsInf<detect_positive = 0>(x)", special_feeds()),
    ("spell_mod", "Mod", "int64[8] x, int64[8] z", "y = Mod(x, z)", INTEGERS),
    ("spell_mod", "Mod", "int64[8] x, int64[8] z", "y = Mod<fmod = 1>(x, z)", INTEGERS),
    ("spell_extreme", "Max", "int64[8] x, int64[8] z", "y = Max(x, z, $1)", INTEGERS),
    ("spell_clamp", "Clip", "int64[n] x, int64[n] z", "y = Clip(x, $-2, $6)", INTEGERS),
    ("spell_clamp", "Clip", "float[8] x", "y = Clip(x, $0.5)", special_feeds()),
    ("spell_clamp", "Relu", "float[n] x", "y = Relu(x)", None),
    ("spell_inverse", "Neg", "float[8] x", "y = Neg(x)", special_feeds()),
    ("spell_inverse", "Reciprocal", "float[n] x", "y = Reciprocal(x)", None),
    ("spell_power", "Pow", "float[n] x", "y = Pow(x, $3.0)", None),
    ("spell_sum", "Mean", "float[n,4] x", "y = Mean(x, w, x)", None),
    ("spell_gemm", "Gemm", "float[4,n] x", "y = Gemm<transA = 1, alpha = 2.0, beta = 0.5>(x, m, b)", None),
    ("spell_view", "Flatten", "float[a,b,c] x", "y = Flatten<axis = 2>(x)", None),
    ("spell_view", "Unsqueeze", "float[a,b] x", "y = Unsqueeze(x, $[0, 2])", None),
    ("spell_view", "Squeeze", "float[a,1,3] x", "y = Squeeze(x, $[1])", None),
    ("spell_split", "Split", "float[n,4] x", "y1, y2 = Split<axis = 1>(x, $[1, 3])", None),
    ("spell_fill", "ConstantOfShape", "float[n] x", "s = Shape(x) y = ConstantOfShape(s)", None),
    ("spell_expand", "Expand", "float[n,1] x", "y = Expand(x, $[2, 1, 3])", None),
    ("spell_expand_by_ones", "Expand", "bool[1] x, float[n,m] z", "s = Shape(z) y = Expand(x, s)", None),
    ("spell_tile", "Tile", "float[n,2] x", "y = Tile(x, $[2, 3])", None),
    ("spell_trilu", "Trilu", "float[b,n,m] x", "y = Trilu(x, $1)", None),
    ("spell_trilu", "Trilu", "bool[n,m] x", "y = Trilu<upper = 0>(x)", None),
    (
        "spell_gather_nd",
        "GatherND",
        "float[a,b,2] x, int64[n,2] i",
        "j = Sub(i, $1) y = GatherND(x, j)",
        None,
    ),
    (
        "spell_gather_elements",
        "GatherElements",
        "float[a,3] x, int64[a,n] i",
        "y = GatherElements<axis = 1>(x, i)",
        None,
    ),
    (
        "spell_layer_normalization",
        "LayerNormalization",
        "float[n,4] x",
        "y = LayerNormalization(x, w, b)",
        None,
    ),
    (
        "spell_group_normalization",
        "InstanceNormalization",
        "float[2,4,3] x",
        "y = InstanceNormalization(x, w, b)",
        None,
    ),
    (
        "spell_group_normalization",
        "GroupNormalization",
        "float[2,4,3] x",
        "y = GroupNormalization<num_groups = 2>(x, w, b)",
        None,
    ),
    (
        "spell_batch_normalization",
        "BatchNormalization",
        "float[n,4,3] x",
        "y = BatchNormalization(x, w, b, b, w)",
        None,
    ),
    ("spell_global_pool", "GlobalAveragePool", "float[n,2,3,4] x", "y = GlobalAveragePool(x)", None),
    ("spell_softplus", "Softplus", "float[n] x", "a = Mul(x, $200.0) y = Softplus(a)", None),
    ("spell_weak_comparison", "GreaterOrEqual", "float[8] x", "y = GreaterOrEqual(x, $1.0)", special_feeds()),
    ("spell_weak_comparison", "LessOrEqual", "int64[8] x, int64[8] z", "y = LessOrEqual(x, z)", INTEGERS),
    ("spell_hard_sigmoid", "HardSigmoid", "float[8] x", "y = HardSigmoid(x)", special_feeds()),
    ("spell_leaky_relu", "LeakyRelu", "float[8] x", "y = LeakyRelu<alpha = 2.0>(x)", special_feeds()),
    ("spell_leaky_relu", "PRelu", "float[n,4] x", "y = PRelu(x, w)", None),
    ("spell_elu", "Elu", "float[8] x", "y = Elu(x)", special_feeds()),
    ("spell_elu", "Selu", "float[n] x", "a = Mul(x, $200.0) y = Selu(a)", None),
    ("spell_elu", "Celu", "float[n] x", "y = Celu<alpha = 2.0>(x)", None),
    ("spell_threshold", "Shrink", "float[8] x", "y = Shrink<bias = 0.25>(x)", special_feeds()),
    ("spell_threshold", "ThresholdedRelu", "float[8] x", "y = ThresholdedRelu(x)", special_feeds()),
    ("spell_softsign", "Softsign", "float[n] x", "y = Softsign(x)", None),
    ("spell_split", "Split", "float[n] x", "y1, y2 = Split<num_outputs = 2>(x)", None),
    ("spell_block_move", "DepthToSpace", "float[n,8,h,w] x", "y = DepthToSpace<blocksize = 2>(x)", None),
    ("spell_block_move", "SpaceToDepth", "float[n,3,2,4] x", "y = SpaceToDepth<blocksize = 2>(x)", None),
    (
        "spell_mean_variance_normalization",
        "MeanVarianceNormalization",
        "float[2,3,2,2] x",
        "y = MeanVarianceNormalization<axes = [0, 2, 3]>(x)",
        None,
    ),
    ("spell_norm", "ReduceSumSquare", "int64[n,m] x", "y = ReduceSumSquare(x, $[0])", None),
    ("spell_unit_norm", "LpNormalization", "float[n,m] x", "a = Relu(x) y = LpNormalization(a)", None),
    ("spell_norm", "ReduceL2", "float[n,m] x", "y = ReduceL2(x, $[-1])", None),
    (
        "spell_log_sum_exp",
        "ReduceLogSumExp",
        "float[n,3] x",
        "a = Mul(x, $1000.0) y = ReduceLogSumExp<keepdims = 0>(a, $[1])",
        None,
    ),
    ("spell_any_or_all", "ReduceMin", "bool[n,2] x", "y = ReduceMin(x, $[1])", None),
    ("expand_exact_function", "CenterCropPad", "float[3,4] x", "y = CenterCropPad(x, $[5, 2])", None),
    ("expand_function", "Gelu", "float[n] x", "y = Gelu(x)", None),
    (
        "spell_rotary_embedding",
        "RotaryEmbedding",
        "float[1,2,3,4] x, float[1,3,2] c",
        "y = RotaryEmbedding(x, c, c)",
        None,
    ),
    ("spell_hard_sigmoid", "HardSwish", "float[n] x", "y = HardSwish(x)", None),
    ("spell_softmax", "Softmax", "float[n,4] x", "y = Softmax(x)", None),
    ("expand_function", "RMSNormalization", "float[n,4] x", "y = RMSNormalization(x, w)", None),
    ("spell_attention", "Attention", "float[2,4,3,8] x, float[2,2,5,8] z", "y = Attention(x, z, z)", None),
]


@pytest.mark.parametrize(
    ("rule", "lacked", "inputs", "body", "feeds"), CASES, ids=[case[3] for case in CASES]
)
def test_an_op_is_spelled_out_only_where_it_is_lacked(rule, lacked, inputs, body, feeds):
    opset = 23 if lacked in ("Attention", "RMSNormalization", "RotaryEmbedding") else 21
    made = model(inputs, body, opset, m=(4, 4), **W)
    assert lacked not in fires(rule, made, without=lacked, feeds=feeds, target="onnxruntime").ops
    declines(rule, made, without="Tan", feeds=feeds)


@pytest.mark.parametrize(
    ("equation", "inputs"),
    [
        ("bij,bjk->bik", "float[b,i,j] x, float[b,j,k] z"),
        ("bhqd,bhkd->bhqk", "float[b,2,q,3] x, float[b,2,k,3] z"),
        ("...ij,jk", "float[a,2,i,3] x, float[3,k] z"),
        ("i,j->ji", "float[i] x, float[j] z"),
        ("ab,ab->", "float[a,b] x, float[a,b] z"),
        ("bchw,bkc->bkhw", "float[b,3,h,w] x, float[b,k,3] z"),
        ("ij,jk,kl->li", "float[i,2] x, float[2,3] z, float[3,l] u"),
        ("ijk->kj", "float[i,j,k] x"),
        ("abcd,cdef->abfe", "float[a,b,c,2] x, float[c,2,e,f] z"),
        ("biji,bk->kib", "float[b,i,j,i] x, float[b,k] z"),
        ("iii", "float[i,i,i] x"),
        ("ij,jk", "float[i,1] x, float[j,k] z"),
        ("bij,bjk->bik", "float[b,i,j] x, float[1,l,k] z"),
    ],
)
def test_einsum(equation, inputs):
    names = ", ".join(each.split()[1] for each in inputs.split(", "))
    made = model(inputs, f'y = Einsum<equation = "{equation}">({names})')
    feeds = nonempty_feeds(made, 20)  # or its Einsum crashes
    assert "Einsum" not in fires("spell_einsum", made, without="einsum", skip="products", feeds=feeds).ops


@pytest.mark.parametrize(
    ("lacked", "inputs", "body", "options"),
    [
        ("Sin", "float[n] x", "y = Sin(x)", {}),
        ("Mod", "float[n] x", "y = Mod<fmod = 1>(x, $2.0)", {}),
        ("HardSwish", "float[n] x", "y = HardSwish(x)", {"exact": True}),
        ("Max,Where", "int64[n] x", "y = Max(x, $1)", {}),
    ],
)
def test_an_op_that_must_stay_is_named(lacked, inputs, body, options):
    op = lacked.split(",")[0]
    with pytest.raises(
        folder.ModelError, match=f"the {op} node that makes 'y' must stay, though {op} is not"
    ):
        folder.optimize(model(inputs, body), without=lacked, **options)


def test_a_lacked_op_is_not_brought_in():
    made = model("float[n,4] x", "p = MatMul(x, m) y = Add(p, b)", m=(4, 4), **W)
    assert optimized(made, without="Gemm").ops == ["MatMul", "Add"]


def test_a_lacked_op_goes_from_a_branch_and_from_behind_a_dequantization():
    text = """g (float[n] x, bool c) => (bool[n] y) { y = If(c) <
        then_branch = a () => (bool[n] t) { t = IsNaN(x) },
        else_branch = b () => (bool[n] e) { e = IsInf(x) }> }"""
    assert "IsNaN" not in optimized(text, without="IsNaN").ops
    assert "Neg" not in optimized(quantized("float[n]", "y = Neg(x)"), without="Neg").ops


def test_a_cast_like_loses_the_settings_that_an_older_cast_lacks():
    made = model("float[n] x, double[n] z", "y = CastLike<saturate = 1>(x, z)", 19)
    assert optimized(made, to_opset=13, skip="casts").ops == ["Cast"]
    fires("spell_cast_like", made, "Cast", without="CastLike", skip="casts")


def test_a_mistyped_op_or_target_is_a_usage_error():
    made = model("float[n] x", "y = Sin(x)")
    with pytest.raises(folder.UsageError, match="did you mean 'IsNaN'"):
        folder.optimize(made, without="IsNun")
    with pytest.raises(folder.UsageError, match="did you mean 'tract'"):
        folder.optimize(made, target="trakt")
    assert folder.optimize(made, target="ONNX Runtime") == folder.optimize(made, target="ort")


def test_a_target_spells_out_only_the_forms_that_it_gets_wrong():
    body = "y = AveragePool<kernel_shape = [3], pads = [{}, 1], count_include_pad = 1>(x)"
    fires("spell_pool_padding", model("float[n,2,6] x", body.format(0)), "Pad AveragePool", target="mnn")
    declines("spell_pool_padding", model("float[n,2,6] x", body.format(1)), target="mnn")


def test_tract_gets_no_wildcard_beside_a_sum():
    body = "c = Concat<axis = 1>(x, z) s = Shape<start = 1, end = 2>(c)"
    body += " t = Concat<axis = 0>($[-1], s, $[2]) y = Reshape(c, t)"
    made = model("float[b,p,4] x, float[b,q,4] z", body)
    assert not fires("spell_view", made, target="tract").model.graph.value_info
    declines("spell_view", made)


def test_a_clip_needs_no_max():
    made = model("float[n] x", "a = Max($-1.0, x) y = Clip(a, $0.0)")
    assert {"Clip", "Max"}.isdisjoint(optimized(made, without="Clip,Max").ops)


LOWEST = np.finfo(np.float32).min
MASK = np.array([[LOWEST] * 3, [-np.inf] * 3, [LOWEST, 0, -np.inf]], np.float32)


@pytest.mark.parametrize("settings", ["is_causal = 0", "is_causal = 1", "softcap = 2.0"])
@pytest.mark.parametrize(("own", "other"), [(23, 17), (25, 17), (25, 23), (23, 25)])
def test_an_attention_treats_rows_that_are_masked_throughout_as_it_did(settings, own, other):
    inputs = "float[1,2,3,4] q, float[1,1,3,4] k, float[3,3] mask"
    made = model(inputs, f"y = Attention<{settings}>(q, k, k, mask)", own)
    feeds = [feed | {"mask": MASK} for feed in random_feeds(made, 2)]
    rule = "convert_attention_mask" if other > own else "spell_attention"
    fires(rule, made, to_opset=other, feeds=feeds, tolerance=1e-5)
    declines(rule, made, to_opset=own + 1, feeds=feeds)


def test_a_causal_attention_sees_all_of_its_cache():
    text = """g (float[b,s,8] x, float[b,2,p,4] past)
        => (float[b,s,8] y, float[b,2,?,4] k, float[b,2,?,4] v) {
        y, k, v = Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(x, x, x, "", past, past) }"""
    made = parse(text, 23)
    feeds = [feed for feed in random_feeds(made, 20) if feed["x"].size]
    fires("spell_attention", made, to_opset=13, feeds=feeds)


def test_a_rotary_embedding_takes_an_empty_batch():
    body = "y = RotaryEmbedding<num_heads = 2, interleaved = 1, rotary_embedding_dim = 4>(x, c, s)"
    fires(
        "spell_rotary_embedding",
        model("float[n,3,12] x, float[n,3,2] c, float[n,3,2] s", body, 23),
        to_opset=13,
    )


@pytest.mark.parametrize(
    "body", ["ImageScaler<scale = 0.5, bias = [1.0, 2.0]>", "Affine<alpha = 0.5, beta = 2.0>"]
)
def test_an_op_that_onnx_has_dropped_is_spelled_out_from_opset_10(body):
    made = parse(f"g (float[n,2,3,2] x) => (float[n,2,3,2] y) {{ y = {body}(x) }}", 8)
    fires("spell_scaler", made, "Mul Add", to_opset=10)
    declines("spell_scaler", made, to_opset=9)


def test_short_integers_wrap_around_in_an_opset_that_lacks_them():
    made = model("uint8[n] x", "y = Mul(x, x)", 14)
    feeds = [{"x": np.arange(256, dtype=np.uint8)}]
    fires("widen_integers", made, "Cast Mul Cast", to_opset=13, feeds=feeds)
    declines("widen_integers", made, to_opset=17, feeds=feeds)


def test_a_sum_of_exponentials_overflows_in_no_opset():
    made = model("float[n,3] x", "a = Mul(x, $1000.0) y = ReduceLogSumExp(a, $[1])")
    fires("spell_log_sum_exp", made, to_opset=28)
