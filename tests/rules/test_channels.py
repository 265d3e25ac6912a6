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
        f"a{i} = Transpose<perm=[0,3,1,2]>(r{i}) b{i} = Conv(a{i}, w) c{i} = Transpose<perm=[0,2,3,1]>(b{i}) "
        f"d{i} = Add(c{i}, r{i}) r{i + 1} = Relu(d{i})"
        for i in range(4)
    )
    body = f"r0 = Transpose<perm=[0,2,3,1]>(x) {blocks} y = Transpose<perm=[0,3,1,2]>(r4)"
    fires("cancel_transposes", model("float[n,3,5,4] x", body, w=(3, 3, 1, 1)), "Conv Add Relu " * 4)


def test_pairs_that_stay():
    declines("cancel_transposes", model("float[n,3,5,4] x", f"{IN} u = Softmax<axis=1>(t) {OUT}", 11))
    declines("cancel_transposes", model("float[n,3,5,4] x", f"{IN} u = CumSum(t, $1) {OUT}"))
    declines("cancel_transposes", model("float[n,3,5,4] x", f"{IN} y = Relu(t)"))
    declines("cancel_transposes", quantized("float[n,3,5,4]", f"{IN} u = Relu(t) {OUT}"))
