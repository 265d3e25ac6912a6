"""Stand-ins for other optimizers: `from folder.compat import onnxsim`, or `onnxslim`."""
