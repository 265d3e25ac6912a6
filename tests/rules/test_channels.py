import numpy as np
import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model, quantized

IN, OUT = "t = Transpose<perm=[0,2,3,1]>(x)", "y = Transpose<perm=[0,3,1,2]>(u)"


@pytest.mark.parametrize(
    ("middle", "leaves"),
    [
        ("a = Mul(t, w) u = Relu(a)", "Mul Relu"),
        ("a = Sigmoid(t) u = Mul(t, a)", "Sigmoid Mul"),
        ("a = Clip(t, $0.0, $1.0) u = Concat<axis=-1>(t, a)", "Clip Concat"),
        ("a = ReduceMean(t, $[1,2]) u = Mul(t, a)", "ReduceMean Mul"),
        ("u = Pad(t, $[0,1,2,0,0,3,4,1])", "Pad"),
        ("u = Slice(t, $[1,0], $[3,2], $[1,3])", "Slice"),
        ("a, b = Split<axis=2>(t, $[2,2]) u = Sub(a, b)", "Split Sub"),
        ("u = Softmax(t)", "Softmax"),
        ("u = CumSum(t, $1)", "CumSum"),
        ("u = Relu(t) y2 = Abs(u)", "Relu Transpose Abs"),
    ],
)
def test_pairs_cancel(middle, leaves):
    fires("cancel_transposes", model("float[n,3,5,4] x", f"{IN} {middle} {OUT}", w=(3,)), leaves)


def test_a_reduction_swallows_the_transpose():
    body = f"{IN} y = ReduceMax<keepdims=0>(t, $[1,2])"
    fires("cancel_transposes", model("float[n,3,5,4] x", body), "ReduceMax")


def test_transposes_meet():
    body = f"{IN} s = Transpose<perm=[0,2,3,1]>(z) y = Add(t, s)"
    fires("cancel_transposes", model("float[n,3,5,4] x, float[n,3,5,4] z", body), "Add Transpose")


def test_a_residual_network_loses_every_inner_pair():
    blocks = " ".join(
        f"a{i} = Transpose<perm=[0,3,1,2]>(r{i}) e{i} = Conv(a{i}, w) b{i} = Tanh(e{i}) "
        f"c{i} = Transpose<perm=[0,2,3,1]>(b{i}) "
        f"d{i} = Add(c{i}, r{i}) r{i + 1} = Relu(d{i})"
        for i in range(4)
    )
    body = f"r0 = Transpose<perm=[0,2,3,1]>(x) {blocks} y = Transpose<perm=[0,3,1,2]>(r4)"
    fires("cancel_transposes", model("float[n,3,5,4] x", body, w=(3, 3, 1, 1)), "Conv Tanh Add Relu " * 4)


def test_pairs_that_stay():
    declines("cancel_transposes", model("float[n,3,5,4] x", f"{IN} u = Softmax<axis=1>(t) {OUT}", 11))
    declines("cancel_transposes", model("float[n,3,5,4] x", f"{IN} u = Trilu(t) {OUT}"))
    declines("cancel_transposes", model("float[n,3,5,4] x", f"{IN} y = Relu(t)"))


def test_exact_keeps_the_layout_of_a_sum_but_not_of_arithmetic():
    fires("cancel_transposes", model("float[n,3,5,4] x", f"{IN} u = Mul(t, t) {OUT}"), "Mul", exact=True)
    declines("cancel_transposes", model("float[n,3,5,4] x", f"{IN} u = Softmax(t) {OUT}"), exact=True)


def test_a_squeeze_and_excite_block_changes_its_layout_at_once():
    body = f"""{IN} p = ReduceMean(t, $[1,2]) a = Reshape(p, $[0,3,1,1]) g = Conv(a, w)
        b = Reshape(g, $[0,1,1,3]) u = Mul(t, b) {OUT}"""
    fires("cancel_transposes", model("float[n,3,5,4] x", body, w=(3, 3, 1, 1)), "ReduceMean Conv Mul")


PAIR = "p{1} = QuantizeLinear{2}({0}, {3}) {1} = DequantizeLinear{2}(p{1}, {3}) "


@pytest.mark.parametrize(("axis", "scale"), [("", "$0.125"), ("<axis = 3>", "w")])
def test_transposes_cancel_across_quantized_ops(axis, scale):
    body = (
        f"{IN} {PAIR.format('t', 'a', axis, scale)} b = Add(a, a) {PAIR.format('b', 'u', axis, scale)} {OUT}"
    )
    result = fires("cancel_transposes", quantized("float[n,3,5,4]", body, w=(3,)))
    assert result.counts == {"QuantizeLinear": 3, "DequantizeLinear": 3, "Add": 1}


def test_no_transpose_comes_between_an_op_and_its_quantizer():
    body = f"{IN} {PAIR.format('t', 'a', '', '$0.125')} u = Abs(a) {OUT} y2 = Neg(a)"
    declines("cancel_transposes", model("float[n,3,5,4] x", body))


@pytest.mark.parametrize(
    ("weight", "scale"),
    [
        ("d = DequantizeLinear(k, s)", ()),
        ("d = DequantizeLinear<axis = 0>(k, s)", (3,)),
        ("d = DequantizeLinear<axis = 1, block_size = 2>(k, s)", (3, 2)),
        ("q = QuantizeLinear<axis = 0>(w, s) d = DequantizeLinear<axis = 0>(q, s)", (3,)),
    ],
)
def test_a_quantized_weight_is_stored_transposed(weight, scale):
    weights = {"k": np.arange(12, dtype=np.int8).reshape(3, 4), "w": (3, 4), "s": scale}
    made = model("float[n,4] x", f"{weight} t = Transpose(d) y = MatMul(x, t)", opset=21, **weights)
    assert "Transpose" not in fires("transpose_quantized_weight", made).ops


def test_a_quantized_weight_that_is_read_both_ways_stays():
    body = "d = DequantizeLinear(k, $0.5) t = Transpose(d) a = MatMul(x, t) y = MatMul(a, d)"
    declines("transpose_quantized_weight", model("float[n,4] x", body, k=np.ones((3, 4), np.int8)))
