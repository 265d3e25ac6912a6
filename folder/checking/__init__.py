"""Compares an optimized model with its original in ONNX Runtime, and finds the rewrite at fault."""

from folder.checking.bench import check
from folder.checking.bisection import blame
from folder.checking.differences import Difference
from folder.checking.result import CheckResult
from folder.checking.staging import lower_assertions, session

__all__ = ["CheckResult", "Difference", "blame", "check", "lower_assertions", "session"]
