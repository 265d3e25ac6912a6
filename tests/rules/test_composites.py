import numpy as np
import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model


def on_rows(body, opset=20):
    return model("float[n,3,4] x", body, opset, g=(4,), b=(4,))


def layer_norm(axis=-1, square="Pow(d, $2.0)"):
    return f"""m = ReduceMean(x, $[{axis}]) d = Sub(x, m) s = {square} v = ReduceMean(s, $[{axis}])
        e = Add(v, $1e-5) r = Sqrt(e) a = Div(d, r) c = Mul(a, g) y = Add(c, b)"""


def test_layer_normalization():
    fires("compose_layer_normalization", on_rows(layer_norm()), "LayerNormalization")
    fires("compose_layer_normalization", on_rows(layer_norm(square="Mul(d, d)")), "LayerNormalization")
    declines("compose_layer_normalization", on_rows(layer_norm(axis=1)))
    declines("compose_layer_normalization", on_rows(layer_norm() + " y2 = Neg(d)"))


def test_rms_normalization():
    body = "s = Pow(x, $2.0) v = ReduceMean(s, $[-1]) e = Add(v, $1e-6) r = Sqrt(e) "
    body += "i = Reciprocal(r) a = Mul(x, i) y = Mul(g, a)"
    fires("compose_rms_normalization", on_rows(body, 23), "RMSNormalization", target="onnxruntime")
    fires("compose_rms_normalization", on_rows(body, 18), "RMSNormalization", to_opset=23)
    declines("compose_rms_normalization", on_rows(body, 23))
    declines("compose_rms_normalization", on_rows(body, 22), target="onnxruntime")


@pytest.mark.parametrize(
    "product",
    ["p = Mul(x, c) y = Mul(p, $0.5)", "p = Mul(x, $0.5) y = Mul(p, c)", "p = Mul($0.5, c) y = Mul(x, p)"],
)
def test_gelu(product):
    body = "a = Div(x, ${}) e = Erf(a) c = Add(e, $1.0) " + product
    fires("compose_gelu", on_rows(body.format(2**0.5)), "Gelu")
    declines("compose_gelu", on_rows(body.format(1.41)))
    declines("compose_gelu", on_rows(body.format(2**0.5), 19))


def test_tanh_gelu():
    body = """h = Mul(x, $0.5) p = Pow(x, ${}) q = Mul(p, $0.044715) s = Add(x, q)
        a = Mul(s, $0.7978845608028654) t = Tanh(a) c = Add(t, $1.0) y = Mul(h, c)"""
    fires("compose_tanh_gelu", on_rows(body.format(3.0)), "Gelu")
    declines("compose_tanh_gelu", on_rows(body.format(2.0)))


def test_hard_sigmoid():
    body = "a = Add(x, $3.0) c = Clip(a, $0.0, $6.0) y = Div(c, ${})"
    fires("compose_hard_sigmoid", on_rows(body.format(6.0)), "HardSigmoid")
    declines("compose_hard_sigmoid", on_rows(body.format(5.0)))


def test_steps_before_a_hard_sigmoid():
    body = "a = Mul(x, $0.7) c = Add(a, {}) y = Clip(c, $0.0, $1.0)"
    fires("fuse_into_hard_sigmoid", on_rows(body.format("$0.4")), "HardSigmoid")
    declines("fuse_into_hard_sigmoid", on_rows(body.format("b")))


def test_hard_swish():
    body = "a = Add(x, ${}) c = Clip(a, $0.0, $6.0) p = Mul(x, c) y = Div(p, $[6.0])"
    fires("compose_hard_gate", on_rows(body.format(3.0), 11), "HardSigmoid Mul")
    declines("compose_hard_gate", on_rows(body.format(2.0)))
    fires("compose_hard_swish", on_rows(body.format(3.0), 14), "HardSwish")
    declines("compose_hard_swish", on_rows("h = HardSigmoid(x) y = Mul(x, h)"))


def test_mish():
    body = "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"
    fires("compose_mish", on_rows(body, 18), "Mish", target="onnxruntime")
    declines("compose_mish", on_rows(body, 17), target="onnxruntime")
    declines("compose_mish", on_rows(body, 18))


def test_leaky_relu():
    fires("compose_leaky_relu", on_rows("a = Mul(x, $0.1) y = Max(a, x)"), "LeakyRelu")
    fires(
        "compose_leaky_relu", on_rows("a = Mul(x, $0.1) c = Greater(x, $0.0) y = Where(c, x, a)"), "LeakyRelu"
    )
    declines("compose_leaky_relu", on_rows("a = Mul(x, $2.0) y = Max(a, x)"))


def test_softmax():
    body = "m = ReduceMax(x, $[1]) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, $[{}]) y = Div(e, s)"
    fires("compose_softmax", on_rows(body.format(1)), "Softmax")
    declines("compose_softmax", on_rows(body.format(2)))


@pytest.mark.parametrize(
    "ending",
    [
        "r = Pow(e, $-0.5) y = Mul(x, r)",
        "r = Pow(e, $0.5) y = Div(x, r)",
        "r = Sqrt(e) i = Reciprocal(r) y = Mul(i, x)",
        "r = Sqrt(e) i = Div($1.0, r) y = Mul(x, i)",
    ],
)
def test_each_spelling_of_the_root_needs_no_other_rule(ending):
    made = model("float[n,4] x", f"p = Mul(x, x) m = ReduceMean(p, $[-1]) e = Add(m, $1e-5) {ending}", 23)
    fires("compose_rms_normalization", made, "RMSNormalization", skip="algebra", to_opset=23)


def test_a_normalization_of_float16_needs_no_casts():
    def between_casts(scale):
        body = "w = Cast<to = 1>(x) n = LayerNormalization(w, scale) y = Cast<to = 10>(n)"
        return model("float16[b,4] x", body, scale=np.full(4, scale, np.float32))

    fires(
        "narrow_normalization", between_casts(0.5), "LayerNormalization", tolerance=2e-3, target="onnxruntime"
    )
    declines("narrow_normalization", between_casts(0.3), target="onnxruntime")
    declines("narrow_normalization", between_casts(0.5))  # OpenCV takes it only with the Casts
