import json

import numpy as np
import onnx
import pytest

import folder
from tests.harness import parse


def layer(path):
    model = parse("g (float[n, 2, 5, ?] x) => (float[n, 300, 3, ?] y) <int64[1] k = {7}> { y = Conv(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((300, 2, 3, 1), np.float32), "w"))
    onnx.save(model, path)
    return model


def test_all_that_it_says(cli):
    model = layer("m.onnx")
    assert json.loads(cli("info m.onnx --json").out) == folder.info(model)
    assert folder.info("m.onnx") == {
        "ir_version": 10,
        "opsets": {"ai.onnx": 18},
        "inputs": [{"name": "x", "type": "float", "shape": ["n", 2, 5, None]}],
        "outputs": [{"name": "y", "type": "float", "shape": ["n", 300, 3, None]}],
        "nodes": 1,
        "ops": {"Conv": 1},
        "parameters": 1801,
        "weight_bytes": 7208,
        "bytes_by_type": {"float": 7200, "int64": 8},
        "largest_weights": [
            {"name": "w", "type": "float", "shape": [300, 2, 3, 1], "bytes": 7200},
            {"name": "k", "type": "int64", "shape": [1], "bytes": 8},
        ],
        "multiply_adds": "5400*n*x[3]",
        "uncounted_nodes": 0,
    }


def test_two_models_stand_side_by_side(cli):
    layer("m.onnx")
    onnx.save(parse('g (float[2] "\x1b[2J") => (float[2] y) { y = Neg("\x1b[2J") }'), "other.onnx")
    out = cli("info m.onnx other.onnx").out
    rows = [line.split() for line in out.splitlines()]
    assert ["Conv", "1", "-"] in rows
    assert ["multiply-adds", "5400*n*x[3]", "0"] in rows
    assert "\x1b" not in out
    assert [each["parameters"] for each in json.loads(cli("info m.onnx other.onnx --json").out)] == [1801, 0]


BRANCH = "b () => (float[?, ?] r) { r = MatMul(x, WEIGHT) }"
BODY = "b (int64 i, bool c, float[?, ?] v) => (bool d, float[?, ?] r) { d = Identity(c)  r = MatMul(x, w) }"


@pytest.mark.parametrize(
    ("nodes", "count", "uncounted"),
    [
        ("y = MatMul(x, w)", "12*n", 0),
        ("y = Gemm <transA = 1> (x, x)", "16*n", 0),
        ('y = Einsum <equation = "...k,kj->...j"> (x, w)', "12*n", 0),
        ("y = ConvTranspose <strides = [2]> (q, k)", 2 * 5 * 4 * 3 * 4, 0),
        ("y = RNN <hidden_size = 3> (q, u, h)", 2 * 5 * (12 + 9), 0),
        ("y = Attention <q_num_heads = 2, kv_num_heads = 2> (q, q, q)", 2 * 2 * 5 * 5 * 4, 0),
        (
            f"y = If(on) <then_branch = {BRANCH.replace('WEIGHT', 'w')},"
            f" else_branch = {BRANCH.replace('WEIGHT', 'wide')}>",
            "20*n",
            0,
        ),
        (f't = Constant <value_int = 3> ()  y = Loop(t, "", x) <body = {BODY}>', "36*n", 0),
        ("a = com.acme.Op(x)  y = MatMul(a, w)", 0, 1),
    ],
)
def test_multiply_adds(nodes, count, uncounted):
    inputs = """float[n, 4] x, float[4, 3] w, float[4, 5] wide, bool on, float[2, 5, 4] q, float[5, 3, 4] k,
        float[1, 3, 4] u, float[1, 3, 3] h"""
    found = folder.info(parse(f"g ({inputs}) => (float y) {{ {nodes} }}", 23, domains=["com.acme"]))
    assert (found["multiply_adds"], found["uncounted_nodes"]) == (count, uncounted)
