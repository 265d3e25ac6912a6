import pytest

from tests.harness import declines, fires, nonempty_feeds, optimized
from tests.rules.snippets import model, quantized

LINEAR = "a = MatMul(x, w) y = Add(b, a)"
CPU = {"target": "onnxruntime"}  # the default brings in no Gemm


def test_matmul_add():
    fires("fuse_matmul_add", model("float[n,4] x", LINEAR, 9, w=(4, 3), b=(3,)), "Gemm", **CPU)
    declines("fuse_matmul_add", model("float[n,4] x", LINEAR, w=(4, 3), b=(3,)))
    fires("fuse_matmul_add", model("float[n,k] x, float[k,m] w, float[n,m] b", LINEAR), "Gemm", **CPU)
    declines("fuse_matmul_add", model("float[n,2,4] x", LINEAR, w=(4, 3), b=(3,)), **CPU)
    declines("fuse_matmul_add", model("float[n,4] x", LINEAR, w=(4, 3), b=(2, 3)), **CPU)
    declines("fuse_matmul_add", model("int32[n,4] x, int32[4,3] w, int32[3] b", LINEAR), **CPU)
    declines("fuse_matmul_add", quantized("float[n,4]", LINEAR, w=(4, 3), b=(3,)), **CPU)


def test_recurrent_cell():
    body = "a = MatMul(x, w) c = MatMul(h, w) d = Add(a, c) y = Add(d, b)"
    inputs = "float[n,4] x, float[n,4] h"
    fires("fuse_bias_of_two_products", model(inputs, body, w=(4, 3), b=(3,)), "Gemm Gemm", **CPU)
    declines("fuse_bias_of_two_products", model(inputs, body, w=(4, 3), b=(2, 1, 3)), **CPU)


def test_transposed_operands():
    body = "a = Transpose(x) b = Transpose(z) y = {}(a, b)"
    both = model("float[3,n] x, float[m,3] z", body.format("MatMul"))
    fires("fuse_transpose_into_gemm", both, "Gemm", **CPU)
    fires(
        "fuse_transpose_into_gemm",
        model("float[n,3] x, float[m,3] z", body.format("Gemm<transA=1, alpha=2.0>")),
        "Gemm",
    )
    declines(
        "fuse_transpose_into_gemm", model("float[2,2,2] x, float[2,2,2] z", body.format("MatMul")), **CPU
    )


def test_transposed_result():
    inputs = "float[2,3] x, float[4,3] z"
    fires("fuse_transpose_of_gemm", model(inputs, "a = Gemm<transB=1>(x, z) y = Transpose(a)"), "Gemm")
    declines("fuse_transpose_of_gemm", model(inputs, "a = Gemm<transB=1>(x, z, b) y = Transpose(a)", b=(4,)))


def test_flattened_rows():
    def linear(product, target):
        body = f"a = Reshape(x, $[-1,4]) c = {product} y = Reshape(c, ${target})"
        return model("float[n,2,4] x", body, w=(4, 3), b=(3,))

    fires("drop_reshapes_around_product", linear("Gemm(a, w, b)", [-1, 2, 3]), "MatMul Add")
    fires("drop_reshapes_around_product", linear("MatMul(a, w)", [-1, 2, 3]), "MatMul")
    declines("drop_reshapes_around_product", linear("MatMul(a, w)", [-1, 3, 2]))


@pytest.mark.parametrize("body", ["p = MatMul(t, w) y = Add(p, b)", "y = MatMul(t, w)", "y = MatMul(v, t)"])
def test_transposed_operands_beside_weights(body):
    made = model("float[4,3] x", f"t = Transpose(x) {body}", w=(4, 5), v=(2, 3), b=(5,))
    fires("fuse_transpose_into_gemm", made, "Gemm", target="onnxruntime")
    assert "Transpose" in optimized(made).ops


@pytest.mark.parametrize(
    ("inputs", "equation", "operands", "leaves"),
    [
        ("float[n,s,4] x", "abc,cde->abde", "x, w", "MatMul Reshape"),
        ("float[n,s,4] x", "cde,...c->...de", "w, x", "MatMul Reshape"),
        ("float[n,s,2,3] x", "abde,cde->abc", "x, w", "Reshape MatMul"),
        ("float[n,s,4] x, float[n,t,4] z", "bid,bjd->bji", "x, z", "Transpose MatMul"),
        ("float[n,4] x, float[4,m] z", "ij,jk", "x, z", "MatMul"),
    ],
)
def test_an_einsum_that_is_a_product(inputs, equation, operands, leaves):
    body = f'y = Einsum<equation = "{equation}">({operands})'
    made = model(inputs, body, w=(4, 2, 3))
    feeds = nonempty_feeds(made)  # or Einsum crashes
    fires("einsum_to_matmul", made, leaves, feeds=feeds)


@pytest.mark.parametrize(
    ("inputs", "equation"),
    [
        ("float[3,4] x, float[3,4] z", "ij,ij->ij"),
        ("float[3,1] x, float[4,2] z", "ij,jk->ik"),
        ("float[3,3] x, float[3,2] z", "ii,ik->k"),
    ],
)
def test_an_einsum_that_sums_nothing_or_stretches_or_takes_a_diagonal(inputs, equation):
    declines("einsum_to_matmul", model(inputs, f'y = Einsum<equation = "{equation}">(x, z)'))


def test_heads_are_joined_on_the_way_into_a_product():
    body = "a = Reshape(x, $[-1, 4]) c = Gemm(a, w, b) y = Reshape(c, $[-1, 5, 3])"
    fires(
        "drop_reshapes_around_product",
        model("float[n,5,2,2] x", body, w=(4, 3), b=(3,)),
        "Reshape MatMul Add",
    )
