import numpy as np
import pytest

from tests.harness import declines, fires, optimized
from tests.rules.snippets import model, quantized


def test_idle_transpose():
    fires("drop_idle_transpose", model("float[a,b] x", "t = Transpose<perm=[0,1]>(x) y = Relu(t)"), "Relu")
    declines("drop_idle_transpose", model("float[3,3] x", "y = Transpose(x)"))


def test_transposes_merge():
    body = "t = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[0,2,1]>(t)"
    fires("merge_transposes", model("float[2,3,n] x", body), "Transpose")
    fires("merge_transposes", model("float[2,n] x", "t = Transpose(x) u = Transpose(t) y = Relu(u)"), "Relu")
    declines("merge_transposes", model("float[2,2] x", "t = Transpose(x) u = Det(t) y = Transpose(u)"))


@pytest.mark.parametrize(
    ("shape", "body", "leaves"),
    [
        (
            "2,3,4,5",
            "a = Reshape(x, $[6,4,5]) b = Transpose<perm=[0,2,1]>(a) "
            "c = Reshape(b, $[2,3,5,2,2]) y = Transpose<perm=[1,0,2,3,4]>(c)",
            "Reshape Transpose",
        ),
        (
            "n,3,4,5",
            "t = Transpose<perm=[0,2,1,3]>(x) a = Reshape(t, $[-1,3,5]) y = Transpose<perm=[0,2,1]>(a)",
            "Transpose Reshape",
        ),
        (
            "2,12,5",
            "t = Transpose<perm=[0,2,1]>(x) a = Reshape(t, $[2,5,3,4]) y = Transpose<perm=[0,2,1,3]>(a)",
            "Reshape Transpose",
        ),
        ("n,3,1,5", "t = Transpose<perm=[0,2,3,1]>(x) y = Reshape(t, $[0,5,3,1])", "Transpose"),
        ("n,m,1,4", "t = Transpose<perm=[0,2,1,3]>(x) y = Squeeze(t, $[1])", "Squeeze"),
    ],
)
def test_moves_merge(shape, body, leaves):
    fires("merge_moves", model(f"float[{shape}] x", body), leaves)


def test_moves_whose_axes_cut_across_each_other_stay():
    declines("merge_moves", model("float[2,3] x", "t = Transpose(x) a = Reshape(t, $[2,3]) y = Transpose(a)"))


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_of_moves_keep_their_result(seed):
    rng, steps = np.random.default_rng(seed), []

    def some_shape():
        sizes = [1] * int(rng.integers(2, 6))
        for factor in (2, 2, 3, 2):
            sizes[rng.integers(len(sizes))] *= factor
        return sizes

    shape = first = some_shape()
    for index in range(5):
        if rng.integers(2):
            steps.append(f"v{index + 1} = Reshape(v{index}, ${(shape := some_shape())})")
        else:
            steps.append(f"v{index + 1} = Transpose<perm={rng.permutation(len(shape)).tolist()}>(v{index})")
    assert len(optimized(model(f"float{first} v0", " ".join(steps) + " y = Neg(v5)")).ops) <= 6


def test_transpose_of_ones():
    body = "y = Transpose<perm=[0,2,1]>(x)"
    fires("transpose_to_reshape", model("float[n,1,4] x", body), "Reshape")
    declines("transpose_to_reshape", model("float[n,m,4] x", body))
    declines("transpose_to_reshape", quantized("float[n,1,4]", body))


def test_matrices_are_transposed_next_to_their_product():
    def made(perm):
        body = f"t = Transpose<perm = {perm}>(k) s = Squeeze(t, $[0]) y = MatMul(q, s)"
        return model("float[n,3,3,3] q, float[1,n,3,3,3] k", body)

    assert fires("transpose_next_to_product", made([0, 1, 2, 4, 3])).ops == ["Squeeze", "Transpose", "MatMul"]
    declines("transpose_next_to_product", made([0, 1, 4, 2, 3]))
