"""What the installed onnx and ONNX Runtime can do, which on the oldest that folder supports is less."""

import contextlib

import onnx
import onnxruntime


def _loads(opset):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float x) => (float y) {{ y = Neg(x) }}'
    with contextlib.suppress(Exception):  # ONNX Runtime's errors have no common base
        return onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())


NEWEST_OPSET = next(filter(_loads, range(onnx.defs.onnx_opset_version(), 0, -1)))
