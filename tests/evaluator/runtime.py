"""Runs one op in both the evaluator and ONNX Runtime, and compares the two."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime

from folder.evaluator import evaluate, rounds

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}  # attributes are float32 even for doubles

GAPS = (
    *("NOT_IMPLEMENTED", "not supported now", "does not support double yet", "Unsupported pooling size"),
    *("(layout == 1) are not supported", "configure locales", "inconsistent q_sequence_length"),
    "bound to different types (tensor(float16) and tensor(float)",  # in the body of a function op
    "bound to different types (tensor(double) and tensor(float)",
)

onnxruntime.set_default_logger_severity(4)


class Unsupported(Exception):
    """ONNX Runtime lacks a kernel for a valid call, or for one of its features."""


@dataclass
class Op:
    op_type: str
    opset: int
    inputs: list
    attributes: dict = field(default_factory=dict)
    output_count: int = 1
    domain: str = ""

    def evaluate(self, exact=False):
        inputs = [None if array is None else read_only(array) for array in self.inputs]
        return evaluate(
            self.op_type,
            self.opset,
            self.attributes,
            inputs,
            self.output_count,
            exact=exact,
            strict=True,
            domain=self.domain,
        )

    def run(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        feeds = {
            f"x{i}": np.array(array, order="C") for i, array in enumerate(self.inputs) if array is not None
        }
        try:
            return onnxruntime.InferenceSession(self._model(feeds), options).run(None, feeds)
        except Exception as error:
            if any(phrase in str(error) for phrase in GAPS):
                raise Unsupported from error
            raise

    def _model(self, feeds):
        names = ["" if array is None else f"x{i}" for i, array in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.output_count)]
        node = onnx.helper.make_node(self.op_type, names, outputs, domain=self.domain)
        for name, value in self.attributes.items():
            stored = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            empty = onnx.AttributeProto.INTS if isinstance(value, tuple) and not value else None
            node.attribute.append(onnx.helper.make_attribute(name, stored, attr_type=empty))
        inputs = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feeds.items()
        ]
        graph = onnx.helper.make_graph(
            [node], "op", inputs, [onnx.ValueInfoProto(name=name) for name in outputs]
        )
        imports = [onnx.helper.make_opsetid(self.domain, self.opset)]
        return onnx.helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()

    def assert_agrees(self, results):
        to_the_bit = not rounds(self.op_type, self.attributes, self.inputs)
        for got, want in zip(results, self.run(), strict=True):
            assert (type(got), got.dtype, got.shape) == (np.ndarray, want.dtype, want.shape), self
            if got.dtype.kind != "f":
                np.testing.assert_array_equal(got, want, str(self))
            elif to_the_bit:
                np.testing.assert_array_equal(got, want, str(self))
                assert (np.isnan(got) | (np.signbit(got) == np.signbit(want))).all(), (
                    f"sign of zero in {self}"
                )
            else:
                tolerance = TOLERANCES[got.dtype.name]
                scale = max(1.0, float(abs(want[np.isfinite(want)]).max(initial=0)))
                np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=str(self))


def read_only(array):
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
