"""An optimizer for ONNX models that folds all that can be known before a model runs."""

__version__ = "0.1.0"
