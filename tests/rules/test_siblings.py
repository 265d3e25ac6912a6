import functools

import numpy as np

from tests import harness
from tests.rules.snippets import model

fires, declines = (functools.partial(f, target="onnxruntime") for f in (harness.fires, harness.declines))
HEADS = " ".join(
    f"m{k} = MatMul(x, w{k}) a{k} = Add(b{k}, m{k}) r{k} = Reshape(a{k}, $[0,0,-1,2]) "
    f"y{k} = Transpose<perm=[0,2,1,3]>(r{k})"
    for k in "qkv"
)
WEIGHTS = {"wq": (3, 8), "wk": (3, 4), "wv": (3, 4), "bq": (8,), "bk": (4,), "bv": (4,)}


def test_attention_heads():
    fires(
        "merge_sibling_products",
        model("float[2,5,3] x", HEADS, **WEIGHTS),
        "MatMul Add Reshape Transpose Split",
    )
    declines(
        "merge_sibling_products", model("float[2,5,3] x", HEADS + " z = Neg(x) y = MatMul(z, wq)", **WEIGHTS)
    )
    declines(
        "merge_sibling_products", model("float[n,3] x", "y1 = MatMul(x, wq) y2 = MatMul(x, wk)", **WEIGHTS)
    )


def integer_heads(scale):
    rng, weights = np.random.default_rng(0), {}
    body = "q, s, z = DynamicQuantizeLinear(x)"
    for k, shape in enumerate([(), (4,), (4,)]):
        body += f" m{k} = MatMulInteger(q, w{k}, z, z{k}) c{k} = Cast<to=1>(m{k})"
        body += f" f{k} = Mul({scale}, s{k}) y{k} = Mul(c{k}, f{k})"
        weights |= {
            f"w{k}": rng.integers(9, size=(3, 4), dtype=np.uint8),
            f"z{k}": np.full(shape, k, np.uint8),
            f"s{k}": shape,
        }
    return model("float[2,3] x, float t", body, **weights)


def test_integer_products():
    fires(
        "merge_sibling_integer_products",
        integer_heads("s"),
        "DynamicQuantizeLinear MatMulInteger Cast Mul Mul Split",
    )
    declines("merge_sibling_integer_products", integer_heads("t"))


def parts(body, **weights):
    return model("float[n,6] x", f"a, b, c = Split<axis=1>(x, $[2,2,2]) {body}", **weights)


def test_biases():
    body = "y1 = Add(a, u) y2 = Neg(b) y3 = Add(v, c)"
    fires(
        "add_before_split",
        parts(body, u=(2,), v=()),
        "Add Split Neg",
        feeds=[{"x": np.full((1, 6), -0.0, np.float32)}],
    )
    declines("add_before_split", parts(body, u=(2,), v=(3, 2)))
    declines("add_before_split", parts("y1 = Add(a, b) y2 = Add(c, c)"))


def test_reshapes():
    body = "y1 = Unsqueeze(a, $[1]) y2 = Unsqueeze(b, $[1]) y3 = Unsqueeze(c, $[{}])"
    fires("reshape_before_split", parts(body.format(1)), "Reshape Split")
    declines("reshape_before_split", parts(body.format(2)))


def test_transposes():
    body = "y1 = Transpose(a) y2 = Transpose(b) y3 = {}(c)"
    fires("transpose_before_split", parts(body.format("Transpose")), "Transpose Split")
    declines("transpose_before_split", parts(body.format("Neg")))


def test_by_default_no_weights_are_joined():
    harness.declines("merge_sibling_products", model("float[b,s,3] x", HEADS, **WEIGHTS))


def test_projections_of_an_attention_op_stay_apart():
    heads = HEADS.replace("yq", "q").replace("yk", "k").replace("yv", "v")
    block = " t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
    made = model("float[2,5,3] x", heads + block, **WEIGHTS | {"wq": (3, 4), "bq": (4,)})
    assert "MultiHeadAttention" in declines("merge_sibling_products", made).ops
