"""Runs a model in true float16, as a GPU does. The check's way shares nothing with the conversion."""

import onnx

from folder import files
from folder.checking.running.float16 import round_every_value
from tests.harness import session


def half_session(model):
    model = files.from_proto(onnx.shape_inference.infer_shapes(model))
    round_every_value(model)
    return session(files.to_proto(model))
