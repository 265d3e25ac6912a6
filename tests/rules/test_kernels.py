import functools

import pytest

from tests import harness
from tests.rules.snippets import model

fires, declines = (functools.partial(f, target="onnxruntime") for f in (harness.fires, harness.declines))
NORM = "y = LayerNormalization(a, w)"
SPELLED_NORM = """m = ReduceMean<axes = [-1]>(a) c = Sub(a, m) p = Pow(c, $2.0) v = ReduceMean<axes = [-1]>(p)
    e = Add(v, $0.01) r = Sqrt(e) y = Div(c, r)"""


def residual(rest, shape="b,s,4", opset=18):
    return model(f"float[b,s,4] x, float[{shape}] z", "a = Add(x, z) " + rest, opset, w=(4,))


def test_a_residual_before_a_normalization_is_a_sum():
    fires("keep_add_apart", residual(NORM), "Sum LayerNormalization")
    assert fires("keep_add_apart", residual(SPELLED_NORM, opset=13)).counts["Sum"] == 1


def test_an_add_that_the_runtime_would_not_fuse_stays():
    declines("keep_add_apart", residual(NORM, shape="4"))
    declines("keep_add_apart", residual(NORM + " y1 = Neg(a)"))
    harness.declines("keep_add_apart", residual(NORM))


def step(rows="s", keys="t", middle="c = Div(s, $4.0)"):
    body = f"""r = Reshape(x, $[0, 0, 2, 4]) q = Transpose<perm = [0, 2, 1, 3]>(r)
        h = Mul(k, $0.5) t = Transpose<perm = [0, 1, 3, 2]>(h) s = MatMul(q, t) {middle}
        p = Softmax(c) y = MatMul(p, v)"""
    return model(f"float[b,{rows},8] x, float[b,2,{keys},4] k, float[b,2,{keys},4] v", body, m=(1,))


def test_the_factors_of_a_decoding_step_come_first():
    result = fires("scale_queries_first", step(), "Mul Reshape Transpose Transpose MatMul Softmax MatMul")
    assert next(node for node in result.model.graph.node if node.op_type == "Mul").input[0] == "x"


def test_a_factor_after_a_cap_stays_there():
    result = fires("scale_queries_first", step(middle="d = Tanh(s) c = Div(d, $4.0)"))
    assert result.ops[-4] == "Tanh"


@pytest.mark.parametrize("sizes", [{"rows": 3}, {"keys": "s"}])
def test_the_factors_of_many_queries_stay(sizes):
    declines("scale_queries_first", step(**sizes))


def cached(perm):
    body = f"y1 = Transpose<perm = {perm}>(k) t = Transpose<perm = [0, 2, 3, 1]>(k) y = MatMul(q, t)"
    return model("float[2,2,3,4] q, float[2,5,2,4] k", body)


def test_keys_are_laid_out_once_for_the_cache_and_the_product():
    fires("share_transposed_operand", cached([0, 2, 1, 3]), "Transpose FusedMatMul")
    declines("share_transposed_operand", cached([2, 0, 1, 3]))
    harness.declines("share_transposed_operand", cached([0, 2, 1, 3]))
