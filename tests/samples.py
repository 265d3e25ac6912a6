"""The small models that the tests of the interface, and the docs' examples, work on."""

import numpy as np
import onnx

from tests.harness import parse

IMAGE_MODEL = """
classifier (float[batch, 3, height, width] images) => (float[batch, 5] logits) {
    convolved = Conv <pads = [1, 1, 1, 1]> (images, kernel)
    features = Relu(convolved)
    zero = Constant <value = int64 {0}> ()
    one = Constant <value = int64 {1}> ()
    last = Constant <value = int64 {3}> ()
    shape = Shape(features)
    size = Gather(shape, last)
    steps = Range(zero, size, one)
    positions = Cast <to = 1> (steps)
    placed = Add(features, positions)
    pooled = GlobalMaxPool(placed)
    flat = Flatten(pooled)
    same = Identity(flat)
    product = MatMul(same, matrix)
    logits = Add(product, bias)
}"""

CUSTOM_MODEL = """
custom (float[2, 3] x) => (float[2, 3] y, int64[2] shape) <float[3] w = {1, 2, 3}> {
    square = Mul(x, x)
    root = Sqrt(square)
    scaled = com.acme.Scale <factor = 2.0> (root)
    offset = com.acme.Scale <factor = 0.5> (w)
    shape = Shape(scaled)
    y = Add(scaled, offset)
}"""


def with_weights(model, **shapes):
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        array = rng.standard_normal(shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def image_model():
    return with_weights(parse(IMAGE_MODEL), kernel=(16, 3, 3, 3), matrix=(16, 5), bias=(5,))


def custom_model():
    return parse(CUSTOM_MODEL, domains=["com.acme"])


def input_shape(model, index=0):
    return [dim.dim_param or dim.dim_value for dim in model.graph.input[index].type.tensor_type.shape.dim]


def renamed(model, names):
    """With other names for values and for the inputs' dims, which ONNX's text syntax could not spell."""
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in names:
                dim.dim_param = names[dim.dim_param]
    return model
