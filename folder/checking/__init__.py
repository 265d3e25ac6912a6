"""Compares an optimized model with its original in ONNX Runtime, and finds the rewrite at fault."""

from folder.checking.bisection import blame
from folder.checking.comparison import check
from folder.results import CheckResult, Difference

__all__ = ["CheckResult", "Difference", "blame", "check"]
