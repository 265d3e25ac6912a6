"""Pinned sizes at which a model cannot run."""

import onnx
import pytest

import folder
from tests.harness import parse

POSITIONS = """g (float[batch, seq] x) => (float[?, ?] y)
    <float[4] table = {1, 2, 3, 4}, int64[1] zero = {0}> {
    n = Shape <start = 1> (x)  rows = Slice(table, zero, n)  y = Add(x, rows) }"""
PRODUCT = "g (float[?, a] x, float[b, 2] z) => (float[?, ?] y) { y = MatMul(x, z) }"
LAYER = "g (float[n, ?] x) => (float[?, 1] y) <float[2, 1] w = {1, 2}> { y = MatMul(x, w) }"


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (POSITIONS, {"dims": "batch=4,seq=8"}, r"with dim 'seq' at 8: the Add node that makes 'y'.*\[4, 8\]"),
        (POSITIONS, {"input_shapes": "x:1,8"}, "with dim 'seq' at 8: the Add node"),
        (PRODUCT, {"dims": "a=2,b=3"}, "with dim 'a' at 2 and dim 'b' at 3: the MatMul node"),
        (LAYER, {"input_shapes": "x:3,5"}, "with dim 1 of input 'x' at 5: the MatMul node"),
    ],
)
def test_the_node_and_the_dim_are_named(model, options, words):
    with pytest.raises(folder.ModelError, match=words):
        folder.optimize(parse(model), **options)


def test_the_longest_size_that_fits_is_taken():
    assert len(folder.optimize(parse(POSITIONS), dims={"seq": 4}).graph.node) == 1


def test_a_pin_is_not_blamed_for_a_model_that_never_runs(tmp_path):
    model = parse("g (float[n, 3] x, float[4] z) => (float[?, ?] y) { y = Add(x, z) }")
    onnx.save(model, path := tmp_path / "model.onnx")
    assert "fails on every input" in folder.optimize_file(path, path, dims={"n": 2}).warnings[0]
