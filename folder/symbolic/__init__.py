"""The algebra of dims: symbolic integers, their bounds and proofs. It knows nothing of ONNX."""
