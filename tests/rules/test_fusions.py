import numpy as np
import pytest

from tests.harness import declines, fires, optimized
from tests.rules.snippets import model, quantized

IMAGE = "float[n,4,5,5] x"
NORM = "y = BatchNormalization(a, g, h, m, v)"
STATISTICS = dict.fromkeys("ghmv", (6,))


@pytest.mark.parametrize(
    ("inputs", "layer", "weight"),
    [
        (IMAGE, "Conv(x, w)", (6, 4, 3, 3)),
        (IMAGE, "Conv<group=2>(x, w, b)", (6, 2, 3, 3)),
        (IMAGE, "ConvTranspose(x, w, b)", (4, 6, 2, 2)),
        (IMAGE, "ConvTranspose<group=2>(x, w)", (4, 3, 2, 2)),
        ("float[n,4] x", "Gemm<alpha=0.5, beta=2.0>(x, w, b)", (4, 6)),
        ("float[n,6] x", "Gemm<transB=1>(x, w)", (6, 6)),
    ],
)
def test_batchnorm(inputs, layer, weight):
    fused = model(inputs, f"a = {layer} {NORM}", w=weight, b=(6,), **STATISTICS)
    assert len(fires("fuse_batchnorm", fused).ops) == 1
    declines("fuse_batchnorm", fused, exact=True)


def test_a_batchnorm_that_shifts_nothing():
    statistics = STATISTICS | dict.fromkeys("hm", np.zeros(6, np.float32))
    fires(
        "fuse_batchnorm",
        model(IMAGE, f"a = Conv(x, w, b) {NORM}", w=(6, 4, 3, 3), b=(6,), **statistics),
        "Conv",
    )


def test_batchnorm_that_stays():
    shared = model(
        IMAGE, f"a = Conv(x, w) {NORM} y2 = Conv<strides=[2,2]>(x, w)", w=(6, 4, 3, 3), **STATISTICS
    )
    declines("fuse_batchnorm", shared, max_growth=100)
    declines(
        "fuse_batchnorm", model(IMAGE, f"a = Conv(x, w) {NORM} y2 = Neg(a)", w=(6, 4, 3, 3), **STATISTICS)
    )
    declines(
        "fuse_batchnorm", quantized("float[n,4,5,5]", f"a = Conv(x, w) {NORM}", w=(6, 4, 3, 3), **STATISTICS)
    )


def test_batchnorm_after_matmul():
    body = f"a = MatMul(x, w) {NORM}"
    fires("fuse_batchnorm_into_matmul", model("float[n,4] x", body, w=(4, 6), **STATISTICS), "MatMul Add")
    declines("fuse_batchnorm_into_matmul", model("float[n,6,4] x", body, w=(4, 6), **STATISTICS))


@pytest.mark.parametrize(
    "step", ["Mul(c, a)", "Div(a, c)", "Add(a, c)", "Sub(c, a)", "Sub(a, $2.0)", "Neg(a)"]
)
def test_scale_and_shift(step):
    body = f"a = Conv(x, w, b) y = {step}"
    fires("fuse_scale_and_shift", model(IMAGE, body, w=(6, 4, 3, 3), b=(6,), c=(6, 1, 1)), "Conv")


@pytest.mark.parametrize(("layer", "shape"), [("MatMul(x, w)", (4, 4)), ("LayerNormalization(x, w)", (4,))])
def test_scale_of_the_last_axis(layer, shape):
    scaled = model("float[n,4,4] x", f"a = {layer} y = Mul(a, c)", w=shape, c=(4,))
    assert len(fires("fuse_scale_and_shift", scaled).ops) == 1
    declines("fuse_scale_and_shift", model("float[n,4,4] x", f"a = {layer} y = Mul(a, c)", w=shape, c=(4, 1)))


@pytest.mark.parametrize("shape", [(3,), (1, 1, 3, 1, 1), (3, 3, 3)])
def test_a_constant_that_is_not_per_channel_stays(shape):
    declines("fuse_scale_and_shift", model(IMAGE, "a = Conv(x, w) y = Add(a, c)", w=(3, 4, 3, 3), c=shape))


def test_weights_that_would_overflow_float16_stay():
    def scaled(factor):
        weight = np.full((2, 2), 300, np.float16)
        return model("float16[n,2] x", "a = MatMul(x, w) y = Mul(a, c)", w=weight, c=np.float16(factor))

    fires("fuse_scale_and_shift", scaled(0.5), "MatMul", tolerance=1e-2)
    declines("fuse_scale_and_shift", scaled(300))


def test_scale_of_attention_heads():
    body = "a = MatMul(x, w) c = Add(b, a) d = Reshape(c, $[0,3,2,2]) "
    body += "e = Transpose<perm=[0,2,1,3]>(d) y = Mul(e, s)"

    def heads(scale):
        return model("float[n,3,4] x", body, w=(4, 4), b=(4,), s=scale)

    fires("fuse_distant_scale", heads((1, 1, 1, 1)), "MatMul Add Reshape Transpose")
    declines("fuse_distant_scale", heads((2,)))


@pytest.mark.parametrize(
    ("rule", "layer"),
    [
        ("fuse_scale_and_shift", "a = MatMul(x, w)"),
        ("fuse_scale_and_shift", "a = Gemm(x, w, b)"),
        ("fuse_distant_scale", "p = MatMul(z, w) a = Add(p, b)"),
    ],
)
def test_uneven_factors_stay_out_of_a_matrix_that_a_quantizer_may_get(rule, layer):
    def scaled(factors):
        body = f"{layer} s = Constant<value_floats = {factors}>() y = Mul(a, s)"
        return model("float[n,4] x, float[n,3,4] z", body, w=(4, 2), b=(2,))

    fires(rule, scaled([0.5, -1.0]))
    declines(rule, scaled([0.01, 1.0]))


def test_scales_on_both_operands():
    body = "a = Mul(x, s) b = Mul(z, s) y = MatMul(a, b)"
    inputs = "float[n,2,2] x, float[n,2,2] z"
    fires("merge_matmul_scales", model(inputs, body, s=()), "Mul MatMul")
    declines("merge_matmul_scales", model(inputs, body, s=(2,)))


@pytest.mark.parametrize("step", ["Mul(x, c)", "Sub(x, c)", "Div(x, $3.0)", "Add(x, $3.0)"])
def test_input_scale_and_shift(step):
    body = f"a = {step} y = Conv<group=2>(a, w, b)"
    fires("fuse_input_scale_and_shift", model(IMAGE, body, w=(6, 2, 3, 3), b=(6,), c=(4, 1, 1)), "Conv")


@pytest.mark.parametrize("padding", ["pads=[1,0,0,0]", 'auto_pad="SAME_UPPER"'])
def test_a_shift_does_not_reach_the_padding(padding):
    body, weights = (
        f"a = Mul(x, s) b = Add(a, $3.0) y = Conv<{padding}>(b, w, c)",
        {"w": (6, 4, 3, 3), "c": (6,)},
    )
    declines("fuse_input_scale_and_shift", model(IMAGE, body, s=(), **weights))
    fires("fuse_input_scale_past_shift", model(IMAGE, body, s=(), **weights), "Add Conv")
    declines("fuse_input_scale_past_shift", model(IMAGE, body, s=np.float32(0), **weights))


@pytest.mark.parametrize("conv", ["Conv(b, w)", "Conv(b, w, c)"])
def test_a_shift_that_the_data_may_cancel_stays_before_a_conv(conv):
    assert optimized(model(IMAGE, f"b = Sub(x, $1e6) y = {conv}", w=(6, 4, 3, 3), c=(6,))).counts["Sub"] == 1


def test_zero_bias():
    def gemm(opset):
        return model("float[n,4] x", "y = Gemm(x, w, $[0.0,0.0])", opset, w=(4, 2))

    assert len(fires("drop_zero_bias", gemm(11)).constants) == 1
    declines("drop_zero_bias", gemm(9))


def test_batchnorm_of_flattened_rows():
    body = "p = MatMul(x, w) a = Flatten<axis = 2>(p) {} size = Shape(p) y = Reshape(n, size)"
    made = model("float[2,s,4] x", body.format(NORM.replace("y =", "n =")), w=(4, 6), **STATISTICS)
    fires("fuse_batchnorm_into_matmul", made, "MatMul Add")
