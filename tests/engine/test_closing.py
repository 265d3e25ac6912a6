"""Where the result keeps its constants, and what its shapes lead ONNX Runtime to do."""

import onnx
import onnxruntime as ort
import pytest

from tests.harness import nodes, ops, optimized
from tests.rules.snippets import model


def test_a_constant_lives_in_the_innermost_graph_that_holds_all_its_readers():
    graph = optimized("""g (float[2] x, bool c) => (float[2] y)
    <float[2] own = {2, 3}, float[2] both = {4, 5}> {
        y = If(c) <then_branch = t () => (float[2] a) { p = Pow(own, x) a = Pow(both, p) },
                   else_branch = e () => (float[2] b) { b = Pow(both, x) }>
    }""").model.graph
    homes = [graph, *(attribute.g for node in nodes(graph) for attribute in node.attribute)]
    assert {home.name: [tensor.name for tensor in home.initializer] for home in homes} == {
        "g": ["both"],
        "t": ["own"],
        "e": [],
    }


def fuses_skip_normalization(proto, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(proto.SerializeToString(), options)
    return "SkipLayerNormalization" in ops(onnx.load(path))


@pytest.mark.parametrize(
    ("embedding", "fuses"),
    [
        ("e = Sin(x)", True),
        ("n = Shape<start = 1, end = 2>(x) p = Slice(table, $[0], n) e = Add(x, p)", False),
    ],
)
def test_the_runtime_fuses_a_residual_just_where_it_did_before(embedding, fuses, tmp_path):
    body = f"{embedding} t = MatMul(e, w) r = Add(t, e) y = LayerNormalization(r, gain, bias)"
    original = model("float[b,s,4] x", body, table=(9, 4), w=(4, 4), gain=(4,), bias=(4,))
    assert fuses_skip_normalization(original, tmp_path / "before.onnx") == fuses
    assert fuses_skip_normalization(optimized(original).model, tmp_path / "after.onnx") == fuses


def test_a_constant_that_is_also_a_branch_result_keeps_its_name_on_a_second_run():
    result = optimized("""g (float[2] x, bool c) => (float[2] y) <float[2] k = {2, 3}> {
        y = If(c) <then_branch = t () => (float[2] a) { a = Identity(k) },
                   else_branch = e () => (float[2] b) { b = Pow(k, x) }>
    }""")
    branches = {attribute.name: attribute.g for attribute in result.model.graph.node[0].attribute}
    assert [tensor.name for tensor in branches["else_branch"].initializer] == ["k"]
