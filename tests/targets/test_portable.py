"""The default brings in nothing that costs a model its place on an accelerator."""

import numpy as np
import pytest

from tests.harness import declines, fires, nodes, optimized
from tests.rules.snippets import model

FOR_THE_CPU = {"target": "onnxruntime"}


def arity(result):
    return max(max(len(node.input), len(node.output)) for node in nodes(result.model.graph))


def test_two_transposes_stay_if_one_would_need_a_higher_rank():
    body = """a = Transpose<perm = [0, 2, 1]>(x) b = Reshape(a, $[2, 12, 3, 2])
        c = Transpose<perm = [1, 0, 3, 2]>(b) y = Reshape(c, $[24, 6])"""
    made = model("float[4,6,6] x", body)
    declines("merge_moves", made)
    fires("merge_moves", made, "Reshape Transpose Flatten", **FOR_THE_CPU)


@pytest.mark.parametrize(("count", "left"), [(8, ["Split"]), (9, ["Slice"] * 9)])
def test_no_split_gets_more_than_eight_results(count, left):
    body = " ".join(f"y{i} = Slice(x, $[{i}], $[{i + 1}])" for i in range(count))
    assert optimized(model(f"float[{count},2] x", body)).ops == left


@pytest.mark.parametrize(("count", "concats"), [(8, 1), (9, 2), (15, 2), (16, 3), (70, 11)])
def test_nested_concats_become_a_shallow_tree(count, concats):
    body = " ".join(f"c{i} = Concat<axis = 0>(c{i - 1}, x{i})" for i in range(1, count))
    inputs = ", ".join(["float[1] c0", *(f"float[1] x{i}" for i in range(1, count))])
    result = optimized(model(inputs, f"{body} y = Neg(c{count - 1})"))
    assert (result.counts["Concat"], arity(result)) == (concats, 8)


def test_a_long_sequence_dissolves_within_the_limit():
    picks = " ".join(f"p{i} = SequenceAt(parts, ${i}) n{i} = Neg(p{i})" for i in range(12))
    items = ", ".join(f"n{i}" for i in range(12))
    body = f"""parts = SplitToSequence(x, $2) {picks} list = SequenceConstruct({items})
        y = ConcatFromSequence<axis = 0>(list)"""
    result = optimized(model("float[24] x", body))
    assert arity(result) <= 8 and not any("Sequence" in op for op in result.ops)


def test_a_concat_that_was_long_may_still_get_shorter():
    body = f"y = Concat<axis = 0>(none, {', '.join('xz' * 6)})"
    result = optimized(model("float[2] x, float[2] z, float[0] none", body))
    assert (result.ops, arity(result)) == (["Concat"], 12)


CENTRED = """m = ReduceMean(x, $[1, 2]) d = Sub(x, m) p = Mul(d, d) v = ReduceMean(p, $[1, 2])
    e = Add(v, $0.5) s = Sqrt(e) y = Div(d, s)"""


@pytest.mark.parametrize(
    ("rule", "inputs", "body"),
    [
        ("fuse_matmul_add", "float[2,3] x, float[2,3] c", "p = MatMul(x, w) y = Add(p, c)"),
        ("fuse_transpose_into_gemm", "float[2,3] x, float[4,3] b", "t = Transpose(b) y = MatMul(x, t)"),
        ("fuse_transpose_into_gemm", "float[3,2] x", "t = Transpose(x) y = MatMul(t, w)"),
        ("pick_by_gather", "float[3,n,2] x", "s = Slice(x, $[1], $[2], $[0]) y = Squeeze(s, $[0])"),
        ("merge_clamps", "int32[3] x", "a = Max(x, low) y = Min(a, high)"),
        ("compose_layer_normalization", "float[n,2,3] x", CENTRED),
    ],
)
def test_a_form_that_falls_back_is_brought_in_only_for_the_cpu(rule, inputs, body):
    made = model(inputs, body, w=(3, 3), low=np.int32(0), high=np.int32(1))
    declines(rule, made)
    fires(rule, made, **FOR_THE_CPU)


@pytest.mark.parametrize("gate", ["HardSigmoid<alpha = 0.16666667>(x)", "HardSigmoid(x)"])
def test_a_hard_gate_stands_before_what_it_gates(gate):
    result = fires("put_gate_first", model("float[3] x", f"g = {gate} y = Mul(x, g)", opset=13))
    assert list(result.model.graph.node[1].input) == ["g", "x"]
    declines("put_gate_first", model("float[3] x, float[3] z", f"g = {gate} y = Mul(z, g)", opset=13))


def test_each_reader_keeps_its_own_quantizer():
    pairs = " ".join(f"q{i} = QuantizeLinear(x, $0.1) d{i} = DequantizeLinear(q{i}, $0.1)" for i in "ab")
    result = optimized(model("float[3] x", f"{pairs} r = Relu(da) y = Add(r, db)"))
    assert result.counts["QuantizeLinear"] == 2
