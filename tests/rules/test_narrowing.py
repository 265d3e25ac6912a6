import numpy as np
import pytest

from tests.harness import declines, fires, nodes
from tests.rules.snippets import model, quantized

RULE, ROWS = "narrow_to_demand", "float[n,s,8] x"
WEIGHTS = dict.fromkeys(("w", "wq", "wk", "wv"), (8, 8)) | {"b": (8,)}
LAYER = """q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) turned = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, turned) p = Softmax(scores) mixed = MatMul(p, v) r = Add(x, mixed)
    normal = LayerNormalization(r, b, b) up = MatMul(normal, w) h = Add(r, up) """


def products(result):
    """The declared shape of each product, with 0 for a dynamic size."""
    graph = result.model.graph
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim]
        for v in (*graph.value_info, *graph.output)
    }
    return [shapes[node.output[0]] for node in nodes(graph) if node.op_type in ("MatMul", "Conv")]


@pytest.mark.parametrize("pick", ["Gather<axis = 1>(h, $0)", "Gather<axis = 1>(h, $[-1])"])
def test_only_keys_and_values_are_computed_for_every_token(pick):
    result = fires(RULE, model(ROWS, f"{LAYER} y = {pick}", **WEIGHTS))
    assert sorted(shape[1] for shape in products(result)) == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    "pick",
    [
        "y = Slice(h, $[-1], $[9223372036854775807], $[1])",
        "y = Slice(h, $[5], $[1], $[1], $[-2])",
        "size = Shape<start = 1, end = 2>(h) i = Sub(size, $[1]) y = Slice(h, i, size, $[1])",
        "top = ArgMax<axis = 0, keepdims = 0>(z) y = Gather<axis = 1>(h, top)",
        "y = Gather<axis = 1>(h, $0) y2 = Gather<axis = 1>(h, $-1) y3 = Shape(h)",
    ],
)
def test_a_pick_may_be_a_formula_or_data_or_several(pick):
    fires(RULE, model(f"{ROWS}, float[s] z", LAYER + pick, **WEIGHTS))


@pytest.mark.parametrize(
    ("pick", "indices"),
    [("y = GatherND(h, i)", [[0, 3], [1, -2]]), ("f = Flatten<axis = 2>(h) y = Gather(f, i)", [7, 2])],
)
def test_data_picks_one_token_of_each_sequence(pick, indices):
    feed = {"x": np.random.default_rng(0).standard_normal((2, 4, 8), np.float32), "i": np.array(indices)}
    made = model(f"{ROWS}, int64{list(np.shape(indices))} i", LAYER + pick, **WEIGHTS)
    assert products(fires(RULE, made, feeds=[feed]))[-1] == [2, 1, 8]


def test_heads_are_split_and_joined_for_the_one_row():
    body = """a = MatMul(x, w) h = Reshape(a, $[0, 0, 2, 4]) t = Transpose<perm = [0, 2, 1, 3]>(h)
        p = Softmax(t) y = Gather<axis = 2>(p, $-1)"""
    assert products(fires(RULE, model(ROWS, body, **WEIGHTS))) == [[0, 1, 8]]


def test_a_weight_keeps_the_columns_that_are_read():
    body = "a = MatMul(x, w) c = Add(a, b) y = Gather<axis = 2>(c, $[5, 1])"
    result = fires(RULE, model(ROWS, body, w=(8, 16), b=(16,)), "MatMul Add")
    assert {name[0]: array.shape for name, array in result.constants.items() if array.ndim > 1} == {
        "w": (8, 2)
    }


def test_channels_go_back_through_a_depthwise_conv():
    body = "a = Conv(x, w) r = Relu(a) d = Conv<group = 6>(r, k, b) y = Slice(d, $[1], $[3], $[1])"
    result = fires(
        RULE, model("float[n,4,5,5] x", body, w=(6, 4, 1, 1), k=(6, 1, 3, 3), b=(6,)), "Conv Relu Conv"
    )
    assert [shape[1] for shape in products(result)] == [2, 2]


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (ROWS, "a = MatMul(x, w) p = Softmax<axis = 1>(a) y = Gather<axis = 1>(p, $0)"),
        (ROWS, "y2 = MatMul(x, w) y = Gather<axis = 1>(y2, $0)"),
        (ROWS, "a = MatMul(x, w) y = Gather<axis = 1>(a, $0) y2 = Gather<axis = 2>(a, $0)"),
        (f"{ROWS}, int64[2] i", "a = MatMul(x, w) y = Gather<axis = 2>(a, i)"),
        (f"{ROWS}, float[n,t,8] z", "a = Add(x, z) y = Gather<axis = 1>(a, $1)"),
        ("float[n,2,8] x", "a = MatMul(x, w) y = Gather<axis = 1>(a, $[1, 0, 1])"),
        ("float[n,8,9] x", "a = Conv(x, k) r = Relu(a) y = Gather<axis = 2>(r, $0)"),
        (ROWS, "a = MatMul(x, w) f = Floor(a) y = Gather<axis = 1>(f, $0)"),
    ],
    ids=["mixed", "whole", "two axes", "weight by data", "broadcast", "every row", "fused", "brittle"],
)
def test_what_is_not_narrowed(inputs, body):
    declines(RULE, model(inputs, body, w=(8, 8), k=(8, 8, 3)))


def test_a_quantized_layer_stays_whole():
    declines(RULE, quantized("float[n,s,8]", "a = MatMul(x, w) y = Gather<axis = 1>(a, $0)", w=(8, 8)))


def test_an_operand_that_broadcasts_has_a_last_row_too():
    made = model(f"{ROWS}, float[n,t,8] z", "a = Mul(x, z) e = Exp(a) y = Gather<axis = 1>(e, $-1)")
    feeds = [
        {"x": np.ones((2, s, 8), np.float32).cumsum(1) / 9, "z": np.ones((2, t, 8), np.float32)}
        for s, t in [(1, 3), (3, 1)]
    ]
    assert fires(RULE, made, feeds=feeds).counts["Gather"] == 2
