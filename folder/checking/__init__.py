"""Compares an optimized model with its original in ONNX Runtime, and finds the rewrite at fault."""

from folder.checking.bench import check
from folder.checking.bisection import blame
from folder.checking.staging import lower_assertions, session
from folder.results import CheckResult, Difference

__all__ = ["CheckResult", "Difference", "blame", "check", "lower_assertions", "session"]
