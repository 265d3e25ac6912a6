"""Makes plain ONNX of a rewritten graph, which loads wherever the original did."""
