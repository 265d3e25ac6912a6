"""Models from a line or two of text."""

import re

import numpy as np
import onnx

from tests.harness import parse

_LITERAL = re.compile(r"\$(\[[^\]]*\]|[-+\w.]+)")


def model(inputs, body, opset=18, **weights):
    """Each result whose name starts with `y` is an output.

    `$2.0` and `$[1, 2]` are float32 or int64 constants. A weight is an array, or a shape to fill at random.
    """
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.uniform(0.5, 1.5, given).astype(np.float32) if isinstance(given, tuple) else given
        for name, given in weights.items()
    }

    def constant(match):
        numbers = match[1].strip("[]").split(",")
        is_whole = all(re.fullmatch(r"\s*-?\d+", number) for number in numbers)
        array = np.array(numbers).astype(np.int64 if is_whole else np.float32)
        arrays[name := f"literal{len(arrays)}"] = array if "[" in match[1] else array.reshape(())
        return name

    domains = ["com.microsoft"] * ("com.microsoft" in body)
    made = parse(f"g ({inputs}) => () {{ {_LITERAL.sub(constant, body)} }}", opset, domains=domains)
    graph = made.graph
    graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items())
    for value in onnx.shape_inference.infer_shapes(made, strict_mode=True).graph.value_info:
        if value.name.startswith("y"):
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
            graph.output.append(value)
    return made


def special_feeds(shape=(8,)):
    """The floats on which algebra goes wrong."""
    return [{"x": np.resize(np.array([np.nan, -0.0, 0, -1, 1, np.inf, -np.inf, 7], np.float32), shape)}]


def quantized(inputs, body, **more):
    """A model whose `body` reads `x` through a QuantizeLinear and a DequantizeLinear."""
    pair = "q = QuantizeLinear(raw, $0.1, zero) x = DequantizeLinear(q, $0.1, zero) "
    return model(f"{inputs} raw", pair + body, zero=np.uint8(128), **more)
