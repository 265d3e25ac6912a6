"""What may be written into a model, and a file for each runtime with all that is known of it."""

from folder.targets.onnxruntime import ONNXRUNTIME as DEFAULT
from folder.targets.target import Target

__all__ = ["DEFAULT", "Target"]
