"""What ONNX says of each op and type."""
