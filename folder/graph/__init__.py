"""Walks, copies and edits of onnx_ir graphs, with no regard to what their ops mean."""
