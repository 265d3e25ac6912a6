import itertools
import random

import numpy as np
import onnx
import pytest

import folder
from folder.rules.lower.grouping import transposition_steps
from tests.harness import declines, fires, optimized, random_feeds
from tests.rules.snippets import model, quantized


def highest_inner_rank(made):
    inferred = onnx.shape_inference.infer_shapes(made, data_prop=True).graph
    ranks = [len(value.type.tensor_type.shape.dim) for value in inferred.value_info]
    return max(*ranks, *(len(tensor.dims) for tensor in made.graph.initializer), 0)


SIZES = "s = Shape(x) n = Gather(s, $[0]) h = Gather(s, $[1]) w = Gather(s, $[2]) "
CASES = {
    "windows": (
        "float[n,h,w,3] x",
        SIZES + "a = Div(h, $2) b = Div(w, $2) t = Concat<axis = 0>(n, a, $[2], b, $[2, 3])"
        " c = Reshape(x, t) d = Transpose<perm = [0, 1, 3, 2, 4, 5]>(c) y = Reshape(d, $[-1, 4, 3])",
    ),
    "pixel shuffle": (
        "float[n,12,5,7] x",
        "a = Reshape(x, $[0, 3, 2, 2, 5, 7]) b = Transpose<perm = [0, 1, 4, 2, 5, 3]>(a)"
        " y = Reshape(b, $[0, 3, 10, 14])",
    ),
    "queries, keys and values": (
        "float[n,s,24] x",
        "a = Reshape(x, $[0, 0, 3, 2, 4]) b = Transpose<perm = [2, 0, 3, 1, 4]>(a)"
        " y1 = Gather(b, $0) y2 = Gather(b, $1) y3 = Gather(b, $2)",
    ),
    "repeated keys": (
        "float[n,2,s,4] x",
        "a = Unsqueeze(x, $[2]) b = Expand(a, $[1, 1, 3, 1, 1]) s = Shape(b) n = Gather(s, $[0])"
        " l = Gather(s, $[3]) t = Concat<axis = 0>(n, $[6], l, $[4]) y = Reshape<allowzero = 1>(b, t)",
    ),
    "grouped attention": (
        "float[n,6,s,4] x, float[n,2,4,t] k, float[n,1,s,t] m",
        "q = Reshape(x, $[0, 2, 3, -1, 4]) u = Unsqueeze(k, $[2]) p = MatMul(q, u) z = Unsqueeze(m, $[1])"
        " a = Add(p, z) b = Softmax(a) y = ReduceMax<keepdims = 0>(b, $[2])",
    ),
    "detection head": (
        "float[n,18,2,4] x",
        "a = Reshape(x, $[0, 3, 6, 2, 4]) b = Transpose<perm = [0, 1, 3, 4, 2]>(a) c = Sigmoid(b)"
        " d, e = Split<axis = 4>(c, $[2, 4]) f = Add(d, grid) g = Concat<axis = 4>(f, e)"
        " y = Reshape(g, $[0, 24, 6])",
    ),
    "slices and pads": (
        "float[n,81] x",
        "a = Reshape(x, $[0, 3, 3, 3, 3])"
        " b = Slice(a, $[1, 0, 2, 1], $[3, 2, -9, 2], $[4, 1, 2, 3], $[1, 1, -1, 1])"
        ' c = Pad<mode = "edge">(b, $[0, 1, 0, 2, 1, 0, 0, 1, 0, 1])'
        " d = Tile(c, $[1, 2, 1, 2, 1]) y = Flatten(d)",
    ),
    "broadcasts along every other axis": (
        "float[2,3,2] x, float[3,2] z",
        "a = Unsqueeze(x, $[1, 3]) b = Unsqueeze(z, $[1, 3]) c = Mul(a, b) y = Flatten(c)",
    ),
    "normalizations": (
        "float[n,4,12] x",
        "a = Reshape(x, $[0, 4, 1, 3, 4]) b = InstanceNormalization(a, v, v) c = LayerNormalization(b, v)"
        " d = BatchNormalization(c, v, v, v, v) e = GlobalMaxPool(d) y = Flatten(e)",
    ),
    "a wildcard beside a size that may be 0": (
        "float[n,s,12] x",
        "s = Shape<end = 1>(x) t = Concat<axis = 0>(s, $[-1, 3, 2, 2]) a = Reshape<allowzero = 1>(x, t)"
        " b = Transpose<perm = [0, 3, 1, 4, 2]>(a) u = Concat<axis = 0>(s, $[-1, 6])"
        " y = Reshape<allowzero = 1>(b, u)",
    ),
    "a fill": (
        "float[n,4] x",
        "a = Unsqueeze(x, $[1, 2, 4]) s = Shape(a) z = ConstantOfShape(s) c = Concat<axis = 4>(a, z)"
        " y = Flatten(c)",
    ),
    "coordinates": (
        "float[3,3] x, int64[n,2,1,2] i",
        "a = Unsqueeze(i, $[4]) b = Concat<axis = 4>(a, a) y = GatherND(x, b)",
    ),
}


def made_of(name, opset=18):
    return model(*CASES[name], opset, grid=(1, 3, 2, 4, 2), v=(4,))


@pytest.mark.parametrize("name", CASES)
def test_a_region_is_lowered_whole(name):
    result = fires("merge_axes", made_of(name), max_rank=4)
    assert highest_inner_rank(result.model) <= 4 and not result.report.warnings
    declines("merge_axes", made_of(name), max_rank=6)


@pytest.mark.parametrize("name", ["pixel shuffle", "slices and pads", "detection head", "windows"])
def test_three_axes_are_enough_in_an_opset_without_allowzero(name):
    made = made_of(name, 13)
    feeds = [feed for feed in random_feeds(made, 40) if all(feed["x"].shape[1:])]  # or a 0 would copy a size
    assert highest_inner_rank(fires("merge_axes", made, max_rank=3, feeds=feeds).model) <= 3


def test_a_window_partition_is_one_transpose():
    body = "a = Reshape(x, $[2, 2, 4, 2, 4, 3]) b = Transpose<perm = [0, 1, 3, 2, 4, 5]>(a) y = Flatten(b)"
    fires("merge_axes", model("float[2,8,8,3] x", body), "Reshape Transpose Reshape", max_rank=4)


@pytest.mark.parametrize("limit", [3, 4, 5])
def test_steps_reach_every_permutation(limit):
    rng = random.Random(limit)
    for wanted in (*itertools.permutations(range(5)), *(rng.sample(range(9), 9) for _ in range(10))):
        order = sorted(wanted)
        for blocks, perm in transposition_steps(wanted, limit):
            assert len(blocks) <= limit and sum(blocks, []) == order  # noqa: RUF017
            order = [axis for at in perm for axis in blocks[at]]
        assert order == list(wanted)


@pytest.mark.parametrize(
    "last",
    [
        "y = ReduceMean<keepdims = 0>(a, $[1, 3])",
        'b = Einsum<equation = "abcde,ef->abcdf">(a, m) y = Flatten(b)',
    ],
)
def test_sums_are_regrouped_only_where_rounding_may_change(last):
    made = model("float[2,36] x", "a = Reshape(x, $[2, 2, 3, 2, 3]) " + last, m=(3, 2))
    options = {"max_rank": 4, "skip": "products"}
    assert highest_inner_rank(fires("merge_summed_axes", made, **options).model) <= 4
    with pytest.raises(folder.ModelError, match=r"must stay, though a rank above 4 .* change of rounding"):
        folder.optimize(made, exact=True, **options)


def test_the_interface_keeps_its_rank_with_a_warning():
    result = fires("merge_axes", model("float[n,2,3,2,2] x", "y = Relu(x)"), max_rank=4)
    assert highest_inner_rank(result.model) <= 4
    assert result.report.warnings == ("the interface stays as it is, with a rank above 4 in 'x', 'y'",)


def test_the_node_that_holds_a_region_back_is_named():
    body = "a = Unsqueeze(x, $[1]) b = Relu(a) c = Conv(b, w) y = Flatten(c)"
    with pytest.raises(
        folder.ModelError, match=r"^the Conv node that makes 'c' must stay, though a rank above 4"
    ):
        folder.optimize(model("float[n,3,3,3] x", body, w=(2, 1, 2, 2, 2)), max_rank=4)


@pytest.mark.parametrize(
    ("lacked", "body"),
    [
        ("DepthToSpace", "y = DepthToSpace<blocksize = 2>(x)"),
        ("HardSwish", "a = Unsqueeze(x, $[1]) b = Add(a, w) c = HardSwish(b) y = Flatten(c)"),
    ],
)
def test_an_op_that_is_spelled_out_keeps_to_the_rank(lacked, body):
    result = optimized(model("float[n,8,3,w] x", body, w=(2, 1, 1, 1)), max_rank=4, without=lacked)
    assert highest_inner_rank(result.model) <= 4 and lacked not in result.ops


def test_a_quantized_region_is_lowered():
    body = """a = Reshape(x, $[2, 2, 2, 2, 3]) b = QuantizeLinear(a, $0.1, zero)
        c = DequantizeLinear(b, $0.1, zero)"""
    made = quantized("float[2,24]", body + " d = Transpose<perm = [0, 2, 1, 3, 4]>(c) y = Flatten(d)")
    assert highest_inner_rank(fires("merge_axes", made, max_rank=4).model) <= 4


def test_a_slice_that_only_a_run_decides():
    body = "a = Reshape(x, $[2, 2, 2, 2, 3]) b = Slice(a, i, $[3], $[4]) c = Transpose(b) y = Flatten(c)"
    feeds = [{"x": np.arange(48, dtype=np.float32), "i": np.array([start])} for start in (0, 2, 3)]
    made = model("float[48] x, int64[1] i", body)
    assert highest_inner_rank(fires("merge_axes", made, max_rank=4, feeds=feeds).model) <= 4
