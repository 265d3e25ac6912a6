"""ONNX Runtime's quantizers and its fusions do as well with folder, before or after them, as without."""

import logging
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization

import folder
from tests.harness import ops, session
from tests.rules.snippets import model

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((256, 32), np.float32)
# Layers that run in float, activations that were not fused, and a kernel that is slower than its parts.
SLOW = ("Conv FusedConv Gemm FusedGemm MatMul FusedMatMul", "Relu", "SkipLayerNormalization")


def weight(*shape):
    return RNG.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]) or 1, dtype=np.float32)


def detector():
    """A residual block, and a grid that is as large as its result."""
    body = """c = Conv<strides = [2, 2]>(x, stem) r = Relu(c) d = Conv(r, inner) s = Add(d, r) y = Relu(s)
        a = Shape(y) h = Gather(a, $2) b = Shape(y) w = Gather(b, $3) n = Mul(h, w) m = Unsqueeze(n, $[0])
        y_grid = ConstantOfShape(m)"""
    made = model("float[b,4,h,w] x", body, opset=17, stem=weight(8, 4, 3, 3), inner=weight(8, 8, 1, 1))
    return made, {"x": RNG.standard_normal((1, 4, 9, 9), np.float32)}


def encoder():
    """Positions, a reshape into heads and back by computed sizes, and a residual."""
    body = """n = Shape<start = 1, end = 2>(x) p = Slice(positions, $[0], n) e = Add(x, p)
        t = MatMul(e, first) lead = Shape<end = 2>(t) cut = Concat<axis = 0>(lead, $[4, 8])
        heads = Reshape(t, cut) soft = Softmax(heads) whole = Concat<axis = 0>(lead, $[32])
        flat = Reshape(soft, whole) u = MatMul(flat, second) v = Add(u, bias) r = Add(v, e)
        y = LayerNormalization(r, gain, bias)"""
    weights = {"first": weight(32, 32), "second": weight(32, 32), "positions": weight(9, 32)}
    made = model("float[b,s,32] x", body, opset=17, gain=(32,), bias=(32,), **weights)
    return made, {"x": RNG.standard_normal((2, 5, 32), np.float32)}


def language_model():
    body = "e = Gather(table, ids) h = Tanh(e) y = MatMul(h, head)"
    made = model("int64[b,s] ids", body, opset=21, table=TABLE, head=TABLE.T.copy())
    return made, {"ids": np.array([[5, 77, 200]])}


def classifier():
    body = """a = MatMul(x, first) b = Add(a, bias) h = Relu(b) c = MatMul(h, second) r = Add(c, h)
        d = MatMul(r, third) y = Add(d, last)"""
    weights = {name: weight(32, 32) for name in ("first", "second", "third")}
    made = model("float[n,32] x", body, opset=17, bias=(32,), last=(32,), **weights)
    return made, {"x": RNG.standard_normal((3, 32), np.float32)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def dynamic(**settings):
    return lambda source, result, _: quantization.quantize_dynamic(source, result, **settings)


def static(**settings):
    return lambda source, result, feed: quantization.quantize_static(
        source, result, Calibration(feed), **settings
    )


def four_bits(source, result, _):
    module = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    quantizer = module.MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, op_types_to_quantize=("MatMul", "Gather")
    )
    quantizer.process()
    onnx.save(quantizer.model.model, result)


UNSIGNED = {"weight_type": quantization.QuantType.QUInt8}
MODES = {
    "dynamic": dynamic(**UNSIGNED),
    "dynamic per channel": dynamic(per_channel=True, **UNSIGNED),
    "pairs": static(),
    "pairs per channel": static(per_channel=True),
    "dedicated pairs": static(extra_options={"DedicatedQDQPair": True}),
    "operators": static(
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        **UNSIGNED,
    ),
    "four bits": four_bits,
}


def as_loaded(proto, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    ort.InferenceSession(proto.SerializeToString(), options)
    return Counter(ops(onnx.load(path)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [detector, encoder, language_model, classifier])
def test_a_quantized_model_is_no_worse_for_folder(make, mode, tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    original, feed = make()
    wanted = session(original).run(None, feed)[0]

    def quantized(proto):
        onnx.save(proto, source := tmp_path / "source.onnx")
        MODES[mode](str(source), str(tmp_path / "result.onnx"), feed)
        return onnx.load(tmp_path / "result.onnx")

    def measured(proto):
        loaded = as_loaded(proto, tmp_path / "loaded.onnx")
        error = np.abs(session(proto).run(None, feed)[0] - wanted).max() / np.abs(wanted).max()
        return np.array([sum(loaded[op] for op in kind.split()) for kind in SLOW]), error

    slow, error = measured(alone := quantized(original))
    for combined in (quantized(folder.optimize(original)), folder.optimize(alone)):
        slow_after, error_after = measured(combined)
        assert (slow_after <= slow).all() and error_after <= 2 * error + 1e-6
