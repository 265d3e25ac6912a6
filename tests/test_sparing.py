"""What float16 spares: by name, and by what real inputs need."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import folder
from tests.accuracy.half import half_session
from tests.harness import nodes, ops, parse, session

X = np.random.default_rng(0).standard_normal((5, 2), np.float32)
WEIGHTS = "float[2,2] w = {900, 1, 1, 900}, float[2,2] v = {0.1, 0.2, -0.3, 0.4}, float k = {0.001}"
OVERFLOWING = """a = MatMul(x, w) r = Relu(a) big = MatMul(r, w) size = Abs(x) e = Mul(size, k)
    small = Mul(big, e) t = Tanh(small) o = MatMul(t, v)"""


def model_of(body, weights=WEIGHTS, inputs=""):
    model = parse(f"g (float[n,2] x{inputs}) => (float[n,2] y) <{weights}> {{ {body} }}")
    for node in nodes(model.graph):
        node.name = f"/net/{node.output[0]}"
    return model


def in_float32(model):
    """The nodes that compute in it, by the last part of their names."""
    graphs = [model.graph, *(a.g for node in nodes(model.graph) for a in node.attribute if a.HasField("g"))]
    types = {v.name: v.type.tensor_type.elem_type for g in graphs for v in (*g.value_info, *g.output)}
    computing = (
        node for node in nodes(model.graph) if node.op_type not in ("Cast", "If", "Loop", "Identity")
    )
    return {
        node.name.removeprefix("/net/") for node in computing if types[node.output[0]] == TensorProto.FLOAT
    }


def is_right(model, result, feed, tolerance=2e-2):
    wanted, found = session(model).run(None, feed)[0], half_session(result).run(None, feed)[0]
    return np.abs(wanted - found).max() <= tolerance * np.abs(wanted).max()


def optimized(tmp_path, model, **options):
    onnx.save(model, tmp_path / "in.onnx")
    report = folder.optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx", dtype="float16", **options)
    return onnx.load(tmp_path / "out.onnx"), report


LAYERS = "a = MatMul(x, v) t = Tanh(a) b = MatMul(t, v) y = Softmax(b)"


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [("Softmax", {"y"}), ("/net/a", {"a"}), ("*/[bt]", {"b", "t"}), ("mat*,TANH", {"a", "b", "t"})],
)
def test_nodes_are_kept_by_type_or_by_name(patterns, kept):
    options = {"dtype": "float16", "keep_float32": patterns, "strict": True}
    result = folder.optimize(model := model_of(LAYERS), **options)
    assert in_float32(result) == kept and is_right(model, result, {"x": X})
    assert folder.optimize(result, **options) == result


def test_a_node_is_kept_through_a_rewrite():
    model = model_of("a = Tanh(x) b = Gemm(a, v, c) y = Tanh(b)", f"{WEIGHTS}, float[2] c = {{1, 2}}")
    result = folder.optimize(model, dtype="float16", keep_float32="Gemm", without="Gemm")
    assert "Gemm" not in ops(result) and in_float32(result) >= {"b"} and "a" not in in_float32(result)


def test_a_pattern_that_matches_nothing_is_named(tmp_path):
    with pytest.raises(folder.UsageError, match="no op type or node 'Sofmax'; did you mean 'Softmax'"):
        optimized(tmp_path, model_of(LAYERS), keep_float32="Sofmax")
    model = model_of("a = Identity(x) y = Tanh(a)")
    warnings = optimized(tmp_path, model, keep_float32=["Conv", "/net/a", "matmulnbits"])[1].warnings
    assert "no op type or node 'matmulnbits'" in warnings[2]
    assert "no op type or node 'Conv'" in warnings[0] and "folded or fused" in warnings[1]


def test_four_bit_layers_compute_in_float16():
    rng = np.random.default_rng(0)
    layer = "com.microsoft.MatMulNBits <K = 32, N = 32, bits = 4, block_size = 32>"
    model = parse(f"""g (float[n,32] x) => (float[n,32] y) {{
        a = Tanh(x) b = {layer}(a, q, s) c = Tanh(b) d = {layer}(c, q, s, , , bias) y = Tanh(d) }}""")
    if all(each.domain != "com.microsoft" for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    arrays = {"q": rng.integers(256, size=(32, 1, 16), dtype=np.uint8), "s": rng.random(32, np.float32) / 20}
    arrays["bias"] = rng.random(32, np.float32)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    result = folder.optimize(model, dtype="float16", convert_io=True, strict=True, check=True)
    assert ops(result) == ops(model)
    assert {each.data_type for each in result.graph.initializer} == {TensorProto.UINT8, TensorProto.FLOAT16}
    assert ops(folder.optimize(result, dtype="float32", convert_io=True, check=True)) == ops(model)


PLACES = {
    "graph": f"{OVERFLOWING} y = Identity(o)",
    "branch": f"""y = If(c) <then_branch = p () => (float[n,2] o) {{ {OVERFLOWING} }},
        else_branch = q () => (float[n,2] u) {{ u = Tanh(x) }}>""",
    "loop": f"""y = Loop(trips, , x) <body = p (int64 i, bool go, float[n,2] z) => (bool on, float[n,2] o) {{
        on = Identity(go) {OVERFLOWING.replace("(x", "(z")} }}>""",
}


@pytest.mark.parametrize("place", PLACES)
def test_calibration_keeps_just_what_overflows(tmp_path, place):
    model = model_of(PLACES[place], inputs=", bool c, int64 trips")
    feed = {"x": X, "c": np.array(True), "trips": np.array(1)}
    with pytest.raises(folder.CheckError, match="'big', the result of a MatMul, overflows"):
        optimized(tmp_path, model, check_input=feed)
    np.savez(tmp_path / "real.npz", **feed)
    result, report = optimized(tmp_path, model, calibrate=tmp_path / "real.npz", check=True)
    assert in_float32(result) == {"big", "small"} and is_right(model, result, feed)
    assert report.held_back[0].subject == "MatMul node '/net/big'"
    assert report.held_back[0].reason.startswith("stays in float32, as 'big' reaches ")
    assert report.nodes_before == len(list(nodes(model.graph))) and len(report.check.sizes) == 1


def test_calibration_keeps_just_what_loses_the_result(tmp_path):
    model = model_of(
        "h = MatMul(x, v) up = Add(h, z) down = Sub(up, m) t = Tanh(down) o = MatMul(t, v) y = Relu(o)",
        inputs=", float[n,2] z, float[n,2] m",
    )
    offset = np.full_like(X, 1000.3)
    feed = {"x": X, "z": offset, "m": offset}
    assert not is_right(model, optimized(tmp_path, model)[0], feed)
    result, report = optimized(tmp_path, model, calibrate=feed)
    assert in_float32(result) == {"up", "down"} and is_right(model, result, feed)
    assert {held.reason for held in report.held_back} == {
        "stays in float32, as its rounding spoils output 'y'"
    }


def test_calibration_leaves_a_mask_in_float16():
    body = "a = MatMul(x, v) s = Where(c, a, fill) y = Softmax(s)"
    model = model_of(body, f"{WEIGHTS}, float fill = {{-1e30}}", ", bool[2] c")
    result = folder.optimize(model, dtype="float16", calibrate={"x": X, "c": np.array([True, False])})
    assert result == folder.optimize(model, dtype="float16") and not in_float32(result)


def test_calibration_goes_with_other_flags():
    model, feed = model_of(LAYERS, inputs=", bool c"), {"image": X, "c": np.array(True)}
    options = {"values": {"c": True}, "dims": {"n": 5}, "rename": {"x": "image"}, "keep_float32": "Tanh"}
    result = folder.optimize(model, dtype="float16", calibrate=[feed], check=True, **options)
    assert in_float32(result) == {"t"}
    result = folder.optimize(model, dtype="float16", calibrate=feed, tolerance=1e-6, **options)
    assert in_float32(result) == {"a", "t", "b", "y"}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"dtype": None, "calibrate": {"x": X}}, folder.UsageError, "needs --dtype float16"),
        ({"calibrate": "none.npz"}, folder.UsageError, "cannot read 'none.npz'"),
        ({"calibrate": True}, folder.UsageError, "not bool"),
        ({"calibrate": {"X": X}}, folder.UsageError, "no input 'X'; did you mean 'x'"),
        (
            {"calibrate": {"x": X}, "convert_io": True, "tolerance": 1e-6},
            folder.CheckError,
            "every node in float32",
        ),
    ],
)
def test_a_calibration_that_cannot_be_says_why(options, error, words):
    with pytest.raises(error, match=words):
        folder.optimize(model_of(LAYERS), **{"dtype": "float16", **options})
