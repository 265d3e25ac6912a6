"""Makes a model ready for ONNX Runtime, and runs it there."""
