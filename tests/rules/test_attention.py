import numpy as np
import onnx
import onnxruntime
import pytest

import folder
from folder.rules.attention import blocks
from tests.harness import assumptions, declines, fires, nodes, optimized, session
from tests.rules.snippets import model

LOWEST = "-3.4028235e38"
HEADS = "float[2,2,3,4] q, float[2,2,3,4] k, float[2,2,3,4] v"
SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) "
GUARD = "n = IsNaN(p) w = Where(n, $0.0, p) "
# Padding on the left, and a sequence that is all padding.
KEEP = np.array([[0, 1, 1], [0, 0, 0]], bool).reshape(2, 1, 1, 3)
FLAT = "float[b,s,8] x, float[b,s,8] z, float[b,s,8] u"
STANDARD = {"to_opset": 23}
EVERY_RELEASE = STANDARD | {"target": "onnxruntime"}
INSTALLED = STANDARD | {"target": f"onnxruntime=={onnxruntime.__version__}"}
FROM_1_23_1 = STANDARD | {"target": "onnxruntime>=1.23.1"}
FIXED = FLAT.replace("b,s", "2,3")


def feeds(made, **given):
    rng = np.random.default_rng(0)

    def data(declared):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        return rng.standard_normal([dim.dim_value for dim in declared.shape.dim]).astype(dtype)

    return [{each.name: data(each.type.tensor_type) for each in made.graph.input} | given]


def padded(fill, guard=False, heads=HEADS):
    body = f"m = Where(keep, $0.0, ${fill}) a = Add(s, m) p = Softmax(a) "
    made = model(
        f"{heads}, bool[2,1,1,3] keep",
        SCORES + body + (GUARD if guard else "w = Identity(p) ") + "y = MatMul(w, v)",
    )
    return {"model": made, "feeds": feeds(made, keep=KEEP)}


def split(x, name, heads=2):
    return f"{name}0 = Reshape({x}, $[0, 0, {heads}, 4]) {name} = Transpose<perm = [0, 2, 1, 3]>({name}0) "


def projected(middle="p = Softmax(s) "):
    merge = "o = MatMul(p, v) r = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(r, $[0, 0, 8])"
    return split("x", "q") + split("z", "k") + split("u", "v") + SCORES + middle + merge


def repeat(x, name):
    return f"""{name}1 = Unsqueeze({x}, $[2]) {name}2 = Expand({name}1, $[1, 1, 2, 1, 1])
        {name} = Reshape({name}2, $[2, 4, -1, 4]) """


def settings(result, op="Attention"):
    [node] = [node for node in nodes(result.model.graph) if node.op_type == op]
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def test_factors_gather_into_the_scale_and_the_cap():
    body = projected("c = Div(s, $8.0) d = Tanh(c) e = Mul(d, $8.0) p = Softmax(e) ")
    body = body.replace("s = MatMul(q, t)", "a = Mul(q, $0.5) b = Div(t, $4.0) s = MatMul(a, b)")
    result = fires("compose_attention", model(FIXED, body), "Attention", **EVERY_RELEASE)
    assert (settings(result)["scale"], settings(result)["softcap"]) == (0.125, 8)
    declines("compose_attention", model(FIXED, body), **STANDARD)  # TensorRT takes no cap


def test_a_cap_beside_a_mask_needs_a_release_that_caps_first():
    made = model(FIXED, projected("c = Tanh(s) a = Add(c, m) p = Softmax(a) "), m=(3, 3))
    declines("compose_attention", made, **EVERY_RELEASE)
    fires("compose_attention", made, "Attention", **INSTALLED)


def test_only_onnxruntime_is_told_the_precision_of_the_softmax():
    middle = "a = Cast<to = 1>(s) e = Softmax(a) p = Cast<to = 10>(e) "
    made = model(FIXED.replace("float", "float16"), projected(middle))
    for options in STANDARD, EVERY_RELEASE:
        result = fires("compose_attention", made, "Attention", tolerance=1e-2, **options)
        assert ("softmax_precision" in settings(result)) == (options is EVERY_RELEASE)


def test_an_einsum_that_broadcasts_its_channels_is_no_block():
    body = """s = Einsum<equation = "bihd,bjhd->bhij">(q, k) p = Softmax(s)
        y = Einsum<equation = "bhij,bjhd->bihd">(p, v)"""
    declines("compose_attention", model(HEADS.replace("4] k", "1] k"), body), **STANDARD)


def test_a_block_is_recognised_once_for_all_rules(monkeypatch):
    seen, recognise = [], blocks.block_around
    monkeypatch.setattr(blocks, "block_around", lambda softmax: seen.append(softmax) or recognise(softmax))
    made = model(HEADS, SCORES + "p = Softmax(s) y = MatMul(p, v)")
    final = folder.optimize(made, target="onnxruntime")
    seen.clear()
    folder.optimize(final, target="onnxruntime")
    assert len(seen) == 1


def test_a_bias_may_be_taken_away_clamped_and_scaled():
    body = f"a = Sub(s, bias) b = Max(a, ${LOWEST}) c = Div(b, $4.0) p = Softmax(c) y = MatMul(p, v)"
    assert settings(fires("compose_attention", model(HEADS, SCORES + body, bias=(3, 3)), **STANDARD)) == {
        "scale": 0.25
    }


@pytest.mark.parametrize("b", ["b", "..."])
def test_einsums_are_products(b):
    body = f"""s = Einsum<equation = "{b}ihd,{b}jhd->{b}hij">(q, k) p = Softmax(s)
        y = Einsum<equation = "{b}hij,{b}jhd->{b}ihd">(p, v)"""
    assert "Transpose" not in fires("compose_attention", model(HEADS, body), **STANDARD).ops


@pytest.mark.parametrize(
    "rest",
    [
        "p = Softmax<axis = 2>(s) y = MatMul(p, v)",
        "y1 = Softmax(s) y = MatMul(y1, v)",
        "a = Sub(bias, s) p = Softmax(a) y = MatMul(p, v)",
        "a = Add(s, bias) b = Max(a, $0.0) p = Softmax(b) y = MatMul(p, v)",
        "a = Mul(s, $-1.0) p = Softmax(a) y = MatMul(p, v)",
        "a = Add(s, bias) b = Tanh(a) p = Softmax(b) y = MatMul(p, v)",
        "c = Less(bias, $1.0) a = Where(c, s, $-10000.0) p = Softmax(a) y = MatMul(p, v)",
        "p = Softmax(s) n = IsNaN(p) w = Where(n, $1.0, p) y = MatMul(w, v)",
    ],
)
def test_near_misses_keep_their_softmax(rest):
    declines("compose_attention", model(HEADS, SCORES + rest, bias=(3, 3)), **STANDARD)


def test_the_default_brings_in_no_attention():
    declines("compose_attention", model(HEADS, SCORES + "p = Softmax(s) y = MatMul(p, v)", opset=23))


@pytest.mark.parametrize("options", [{}, STANDARD])
@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("fill", ["-inf", LOWEST])
def test_a_row_masked_throughout_gives_what_it_gave(fill, guard, options, free_launches):
    case = padded(fill, guard, HEADS.replace("3,4] v", "3,1] v"))  # the weights outsize the result
    result = optimized(**case, **options)
    assert "IsNaN" not in result.ops
    assert ("Attention" in result.ops) == bool(options)
    row = session(result.model).run(None, case["feeds"][0])[0][1]
    mean = case["feeds"][0]["v"][1].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(row, 0 * row + (mean if fill == LOWEST else 0 if guard else np.nan), atol=1e-6)
    assert np.isnan(row).all() == (fill == "-inf" and not guard)


def test_only_a_release_that_gives_zeros_is_left_to_give_them():
    made = model(
        f"{FIXED}, bool[2,1,1,3] keep",
        projected(
            "m = Where(keep, $0.0, $-inf) a = Add(s, m) e = Softmax(a) n = IsNaN(e) p = Where(n, $0.0, e) "
        ),
    )
    case = {"feeds": feeds(made, keep=KEEP)}
    assert fires("compose_attention", made, **case, **EVERY_RELEASE).ops[-1] == "Mul"
    assert fires("compose_attention", made, **case, **INSTALLED).ops[-1] == "Attention"


@pytest.mark.parametrize("guard", [GUARD, "w = Identity(p) "])
def test_every_row_that_the_op_gets_has_a_number_above_what_cuda_takes_for_infinite(guard):
    made = model(
        f"{HEADS}, float[2,2,3,3] m", SCORES + f"a = Add(s, m) p = Softmax(a) {guard} y = MatMul(w, v)"
    )
    mask, lowest = np.zeros((12, 3), np.float32), float(LOWEST)
    mask[:4] = [[lowest] * 3, [lowest, lowest / 2, -np.inf], [-1e31, -1e30, -1e30], [-np.inf] * 3]
    mask[4:6, 0] = np.nan, np.inf
    [feed] = feeds(made, m=mask.reshape(2, 2, 3, 3))
    result = fires("compose_attention", made, feeds=[feed], **STANDARD).model
    [attention] = [node for node in result.graph.node if node.op_type == "Attention"]
    result.graph.output.add().name = attention.input[3]
    assert (session(result).run(None, feed)[1].max(axis=-1) > -1e30).all()


def test_one_query_before_more_keys_keeps_its_causal_mask_for_older_releases():
    inputs = "float[2,1,8] x, float[2,3,8] z, float[2,3,8] u"
    made = model(inputs, projected("a = Add(s, m) p = Softmax(a) "), m=np.float32([[0, -np.inf, -np.inf]]))
    assert "is_causal" not in settings(fires("compose_attention", made, **EVERY_RELEASE))
    assert "is_causal" in settings(fires("compose_attention", made, **INSTALLED))


@pytest.mark.parametrize(("dtype", "mask"), [("float", "2,4,3,3"), ("float16", "3,3")])
def test_shared_keys_that_older_releases_get_wrong_need_a_named_one(dtype, mask):
    body = split("x", "q", 4) + split("z", "nk") + split("u", "nv") + repeat("nk", "k") + repeat("nv", "v")
    body += SCORES + "a = Add(s, m) p = Softmax(a) y = MatMul(p, v)"
    made = model(f"{dtype}[2,3,16] x, {dtype}[2,3,8] z, {dtype}[2,3,8] u, {dtype}[{mask}] m", body)
    assert fires("compose_attention", made, tolerance=1e-2, **STANDARD).counts["Attention"] == 1
    careful = optimized(made, tolerance=1e-2, **FROM_1_23_1)
    assert "Attention" not in careful.ops or settings(careful)["q_num_heads"] == 2  # a group as rows
    assert settings(fires("compose_attention", made, tolerance=1e-2, **INSTALLED))["kv_num_heads"] == 2


def test_heads_share_keys_in_the_op_only_where_every_release_allows_it():
    body = split("x", "q", 4) + split("z", "nk") + split("u", "nv") + repeat("nk", "k") + repeat("nv", "v")
    made = model(
        "float[2,3,16] x, float[2,3,8] z, float[2,3,8] u", body + SCORES + "p = Softmax(s) y = MatMul(p, v)"
    )
    assert settings(optimized(made, **FROM_1_23_1))["q_num_heads"] == 4
    for options in FROM_1_23_1 | {"dtype": "float16"}, EVERY_RELEASE, STANDARD:
        result = optimized(made, tolerance=1e-2, **options)
        assert "Attention" not in result.ops or settings(result).get("q_num_heads") != 4


def test_multi_head_attention_takes_a_mask_for_each_item_only_in_a_named_release():
    made = model(FIXED, projected("a = Add(s, m) p = Softmax(a) "), m=(2, 1, 3, 3))
    declines("compose_attention", made, target="onnxruntime")
    fires("compose_attention", made, "MultiHeadAttention", target=INSTALLED["target"])


def test_the_guard_of_a_finite_mask_just_goes():
    fires("drop_nan_guard", **padded(LOWEST, True), leaves="Transpose MatMul Where Add Softmax MatMul")


def test_the_guard_stays_without_a_product_before_it():
    declines(
        "drop_nan_guard", model("float[2,3] s, float[3,4] v", f"p = Softmax(s) {GUARD} y = MatMul(w, v)")
    )


def test_the_guard_stays_where_a_float16_mask_may_overflow():
    body = (
        SCORES
        + "m = Where(keep, zero, low) a = Add(s, m) p = Softmax(a) "
        + "n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
    )
    made = model(
        f"{HEADS.replace('float', 'float16')}, bool[2,1,1,3] keep",
        body,
        zero=np.float16(0),
        low=np.float16(-65504),
    )
    case = {"feeds": feeds(made, keep=KEEP), "tolerance": 1e-2}
    declines("drop_nan_guard", made, **case)
    fires("compose_attention", made, **case, **STANDARD)


def test_a_shut_row_of_a_shifted_float16_mask_gives_zeros():
    body = """m = Where(near, zero, low) b = Add(s, m) a = Where(keep, b, shut) p = Softmax(a)
        n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"""
    numbers = {"zero": np.float16(0), "low": np.float16(-3), "shut": np.float16(-np.inf)}
    inputs = f"{HEADS.replace('float', 'float16')}, bool[2,1,1,3] keep, bool[3,3] near"
    made = model(inputs, SCORES + body, **numbers)
    fires("compose_attention", made, feeds=feeds(made, keep=KEEP), tolerance=1e-2, **STANDARD)


@pytest.mark.parametrize(
    ("shift", "fill", "is_causal"), [(0, "-inf", 1), (0, LOWEST, 1), (1, "-inf", None), (0, "-9.0", None)]
)
def test_a_mask_that_is_proved_causal_is_left_out(shift, fill, is_causal):
    mask = f"""h = Shape(x) n = Gather(h, $1) j = Range($0, n, $1) i0 = Add(j, ${shift})
        i = Unsqueeze(i0, $[1]) c = LessOrEqual(j, i) m = Where(c, $0.0, ${fill})
        a = Add(s, m) p = Softmax(a) """
    result = fires("compose_attention", model(FLAT, projected(mask)), **STANDARD)
    assert settings(result).get("is_causal") == is_causal


@pytest.mark.parametrize("options", [STANDARD, {"target": "onnxruntime"}])
def test_a_batch_and_queries_are_assumed_and_that_is_said_and_recorded(options):
    result = fires("compose_attention", model(FLAT, projected()), **options)
    assert len(result.ops) == 1
    assert assumptions(result.model) == ["b>=1", "s>=1"]
    assert any("assumed b>=1 and s>=1" in note for note in result.report.notes)
    assert folder.check(model(FLAT, projected()), result.model)


@pytest.mark.parametrize("options", [{}, STANDARD | {"exact": True}, {"target": INSTALLED["target"]}])
def test_nothing_is_assumed_for_ops_that_take_empty_inputs(options):
    assert assumptions(optimized(model(FLAT, projected()), **options).model) == []


def test_nothing_is_assumed_for_a_block_that_stays():
    made = model(FLAT, projected("c = Tanh(s) p = Softmax(c) "))
    assert assumptions(declines("compose_attention", made, **STANDARD).model) == []


@pytest.mark.parametrize(
    ("inputs", "assumed"),
    [
        ("float[b,s,8] x, float[b,t,8] z, float[b,t,8] u", ["b>=1", "s>=1"]),
        (FLAT.replace("b,", "?,"), ["s>=1"]),
    ],
)
def test_an_if_answers_for_no_keys_and_for_a_dim_without_a_name(inputs, assumed):
    body = projected() if "?" not in inputs else projected().replace("(z,", "(x,").replace("(u,", "(x,")
    result = fires("compose_attention", model(inputs, body), **STANDARD)
    assert ("If" in result.ops, assumptions(result.model)) == (True, assumed)


def test_a_sum_of_dims_is_assumed_as_a_whole():
    body = "x = Concat<axis = 1>(a, c) z = Relu(x) u = Neg(x) " + projected()
    result = fires("compose_attention", model("float[2,m,8] a, float[2,n,8] c", body), **STANDARD)
    assert ("If" in result.ops, assumptions(result.model)) == (False, ["m + n>=1"])


@pytest.mark.parametrize("cap", ["Identity", "Tanh"])
def test_a_block_that_an_empty_batch_hides_is_found_if_it_becomes_an_op(cap):
    mask = "h = Shape<end = 1>(x) to = Concat<axis = 0>(h, $[1, 1, -1]) r4 = Reshape<allowzero = 1>(m, to) "
    body = mask + projected(f"c = {cap}(s) a = Add(c, r4) p = Softmax(a) ")
    result = optimized(model(f"{FLAT}, float[b,s] m", body), **STANDARD)
    assert ("Attention" in result.ops) == bool(assumptions(result.model)) == (cap == "Identity")


@pytest.mark.parametrize("past", [0, 5])
def test_shared_heads_and_the_cache_go_into_the_op(past):
    inputs = (
        f"float[2,3,16] x, float[2,3,8] z, float[2,3,8] u, float[2,2,{past},4] pk, float[2,2,{past},4] pv"
    )
    body = split("x", "q", 4) + split("z", "nk") + split("u", "nv")
    body += (
        "yk = Concat<axis = 2>(pk, nk) yv = Concat<axis = 2>(pv, nv) " + repeat("yk", "k") + repeat("yv", "v")
    )
    body += (
        SCORES
        + "a = Add(s, mask) p = Softmax(a) o = MatMul(p, v) "
        + "r = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(r, $[0, 0, 16])"
    )
    mask = np.where(np.tri(3, past + 3, past), 0, -np.inf).astype(np.float32)
    assert fires("compose_attention", model(inputs, body, mask=mask), **STANDARD).counts[
        "Concat"
    ] == 2 * bool(past)
    result = fires("compose_attention", model(inputs, body, mask=mask), **FROM_1_23_1)
    assert settings(result) == {"scale": 1, "is_causal": 1, "q_num_heads": 4, "kv_num_heads": 2}
    assert not past or result.ops == ["Attention"]


def test_a_size_read_from_the_scores_does_not_keep_them():
    body = SCORES + "h = Shape(s) m = Expand(z, h) a = Add(s, m) p = Softmax(a) y = MatMul(p, v)"
    made = model("float[b,2,i,4] q, float[b,2,j,4] k, float[b,2,j,4] v, float[j] z", body)
    assert "MatMul" not in fires("compose_attention", made, **STANDARD).ops


def test_onnxruntime_gets_its_own_op_at_any_opset():
    fires(
        "compose_attention", model(FIXED, projected(), opset=13), "MultiHeadAttention", target="onnxruntime"
    )


@pytest.mark.parametrize(
    ("bias", "leaves"), [((8,), ""), ((3, 8), "Add "), (np.full(8, 2.0**24, np.float32), "Add ")]
)
def test_that_op_needs_no_bias_that_all_keys_share(bias, leaves):
    inputs = "float[2,3,8] x, float[2,3,8] plain, float[2,3,8] u"
    made = model(inputs, "z = Add(plain, bias) " + projected(), bias=bias)
    fires("compose_attention", made, leaves + "MultiHeadAttention", target="onnxruntime")


@pytest.mark.parametrize("guard", [GUARD, "w = Identity(p) "])
@pytest.mark.parametrize("length", [3, 2500])  # the kernel takes so many keys in several runs
def test_a_mask_of_one_row_is_a_channel_of_the_keys(length, guard):
    inputs = ", ".join(f"float[7,{length},64] {x}" for x in "xzu") + f", float[7,1,1,{length}] m"
    body = projected(f"c = Mul(s, $0.125) a = Add(c, m) p = Softmax(a) {guard}").replace("(p, v)", "(w, v)")
    made = model(inputs, body.replace("2, 4]", "1, 64]").replace("0, 8]", "0, 64]"))
    mask = np.zeros((7, 1, 1, length), np.float32)
    mask[0, ..., :-1] = mask[1] = -np.inf
    mask[2, ..., :-1] = mask[3] = float(LOWEST)
    mask[4:, 0, 0, 1] = np.inf, np.nan, 3
    result = fires("compose_attention", made, feeds=feeds(made, m=mask), target="onnxruntime")
    assert [len(node.input) for node in result.model.graph.node if node.domain] == [3]


def test_a_mask_of_many_rows_stays_an_input():
    made = model(FLAT.replace("b,s", "2,3"), projected("a = Add(s, m) p = Softmax(a) "), m=(3, 3))
    fires("compose_attention", made, "MultiHeadAttention", target="onnxruntime")


def test_onnxruntime_keeps_plain_ops_on_keys_that_come_by_heads():
    made = model(HEADS, SCORES + "p = Softmax(s) y = MatMul(p, v)", opset=23)
    declines("compose_attention", made, target="onnxruntime")


@pytest.mark.parametrize(
    "copies",
    [repeat("x", "k"), "k = Tile(x, $[1, 2, 1, 1]) ", "k = Gather<axis = 1>(x, $[0, 0, 1, 1]) "],
)
def test_a_product_by_repeated_heads_regroups_the_queries(copies):
    made = model("float[2,4,s,4] q, float[2,2,t,4] x", copies + SCORES.replace("s =", "y ="))
    result = fires("regroup_product", made, dims={"s": 3}, target="onnxruntime")  # which takes a fifth axis
    assert not {"Expand", "Tile", "Gather"} & set(result.ops)


@pytest.mark.parametrize(
    "copies", ["k = Gather<axis = 1>(x, $[0, 1, 1, 0]) ", "y1 = Tile(x, $[1, 2, 1, 1]) k = Identity(y1) "]
)
def test_heads_in_another_order_or_that_others_read_stay(copies):
    declines(
        "regroup_product", model("float[2,4,s,4] q, float[2,2,t,4] x", copies + SCORES.replace("s =", "y ="))
    )


def test_regrouped_scores_stay_so_through_the_softmax():
    def block(mask):
        body = repeat("x", "k") + repeat("z", "v") + SCORES + "a = Add(s, m) p = Softmax(a) y = MatMul(p, v)"
        return model(f"float[2,4,3,4] q, float[2,2,3,4] x, float[2,2,3,4] z, float{mask} m", body)

    assert fires("drop_reshapes_around_softmax", block([2, 1, 1, 3])).counts["Reshape"] == 2
    declines("drop_reshapes_around_softmax", block([2, 4, 3, 3]))


def shared_block(mask, heads=1):
    inputs = f"float[b,3,s,64] q, float[b,{heads},t,64] k, float[b,1,t,64] v, float[{mask}] m"
    return model(inputs, SCORES + "a = Add(s, m) p = Softmax(a) y = MatMul(p, v)")


@pytest.mark.parametrize("mask", ["t", "s,t", "b,1,1,t", "b,1,s,t", "3,1,t", "b,3,s,t"])
def test_queries_that_share_keys_and_values_are_rows_of_one_matrix(mask):
    is_alike = mask in ("t", "b,1,1,t", "b,3,s,t")
    assert ("Expand" not in fires("stack_grouped_queries", shared_block(mask)).ops) == is_alike


def test_queries_with_keys_of_their_own_stay_apart():
    declines("stack_grouped_queries", shared_block("t", heads=3))


def test_an_attention_reads_shared_heads_once():
    inputs, attend = "float[2,4,3,4] q, float[2,2,3,4] x, float[2,2,3,4] z", "y = Attention(q, k, v)"
    made = model(inputs, repeat("x", "k") + repeat("z", "v") + attend, opset=23)
    fires("share_heads", made, "Attention", **INSTALLED)
    declines("share_heads", made)  # ONNX Runtime 1.23.0 would pair the wrong heads
    tiled = model(inputs, repeat("x", "k") + "v = Tile(z, $[1, 2, 1, 1]) " + attend, opset=23)
    declines("share_heads", tiled, **INSTALLED)


def test_a_mask_stays_as_small_as_broadcasting_allows():
    mask = "e = Expand(keep, $[1, 1, 3, 1]) m = Where(e, $[0.0], $[-9.0]) a = Add(s, m) p = Softmax(a) "
    made = model(f"{HEADS}, bool[2,1,1,3] keep", SCORES + mask + "y = MatMul(p, v)")
    assert "Expand" not in optimized(made).ops


def test_keys_and_values_that_are_reshaped_alike_have_one_length():
    target = "h = Shape<end = 1>(z) to = Concat<axis = 0>(h, $[-1, 2, 4]) "
    body = projected("a = Add(s, m) p = Softmax(a) ")
    for x in "zu":
        body = body.replace(f"Reshape({x}, $[0, 0, 2, 4])", f"Reshape<allowzero = 1>({x}, to)")
    fires("compose_attention", model(f"{FLAT}, float[s] m", target + body), **STANDARD)
