import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model

RULE, IMAGE = "merge_summed_layers", "float[n,4,h,5] x"
WEIGHTS = {"k3": (4, 4, 3, 3), "k1": (4, 4, 1, 1), "d3": (4, 1, 3, 3), "d1": (4, 1, 1, 1), "c": (4,)}
WEIGHTS |= {"row": (4, 4, 1, 3), "column": (4, 4, 3, 1), "down": (2, 4, 3, 3), "up": (4, 2, 1, 1)}
WIDE = "Conv<pads = [1, 1, 1, 1]>(x, k3, c)"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (WIDE, "b = Conv(x, k1)"),
        (WIDE, "b = Conv<pads = [0, 1, 0, 1]>(x, row, c)"),
        (WIDE, "b = BatchNormalization(x, c, c, c, c)"),
        (WIDE, "b = Identity(x)"),
        (WIDE, "l = Conv<pads = [1, 1, 1, 1]>(x, down) b = Conv(l, up, c)"),
        ("Conv<group = 4, pads = [1, 1, 1, 1]>(x, d3)", "b = BatchNormalization(x, c, c, c, c)"),
        ("Conv<group = 4, pads = [2, 2, 2, 2], dilations = [2, 2]>(x, d3)", "b = Conv<group = 4>(x, d1)"),
        ("Conv<pads = [0, 0, 2, 2], strides = [2, 2]>(x, k3)", "b = Conv<strides = [2, 2]>(x, k1)"),
    ],
)
def test_summed_branches_are_one_conv(first, second):
    fires(RULE, model(IMAGE, f"a = {first} {second} y = Add(b, a)", **WEIGHTS), "Conv")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Conv<pads = [1, 0, 1, 0]>(x, column)", "b = Conv<pads = [0, 1, 0, 1]>(x, row)"),
        (WIDE, "b = Conv<pads = [2, 2, 2, 2], dilations = [2, 2]>(x, k3)"),
        (WIDE, "b = Conv<group = 4>(x, d1)"),
        (WIDE, "r = Relu(x) b = Conv(r, k1)"),
        (WIDE, "b = Conv(x, k1) y2 = Neg(b)"),
        (WIDE, "l = Conv(x, k1) b = Conv<pads = [1, 1, 1, 1]>(l, k3) y2 = Neg(a)"),
    ],
)
def test_branches_that_no_kernel_covers_stay(first, second):
    declines(RULE, model(IMAGE, f"a = {first} {second} y = Add(a, b)", **WEIGHTS))


ADAPTER = "l = MatMul(x, down) u = MatMul(l, up) b = Mul(u, $2.0) y = Add(a, b)"
DENSE = {"w": (6, 5), "turned": (5, 6), "c": (5,), "down": (6, 2), "up": (2, 5)}


@pytest.mark.parametrize(
    ("base", "leaves"),
    [
        ("p = MatMul(x, w) a = Add(p, c)", "MatMul Add"),
        ("a = Gemm<transB = 1, alpha = 0.5>(x, turned, c)", "Gemm"),
    ],
)
def test_an_adapter_goes_into_its_layer(base, leaves):
    result = fires(RULE, model("float[n,6] x", f"{base} {ADAPTER}", **DENSE), leaves)
    assert {"w_fused", "turned_fused"} & set(result.constants)


def test_an_adapter_that_is_an_input_stays_and_so_does_a_residual():
    declines(RULE, model("float[n,6] x, float[2,5] up", f"a = MatMul(x, w) {ADAPTER}", w=(6, 5), down=(6, 2)))
    declines(RULE, model("float[n,6] x", "a = MatMul(x, w) y = Add(a, x)", w=(6, 6)))
