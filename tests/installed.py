"""A plugin for the oldest packages that folder supports: skips a test before it asks them for what they lack.

With current packages it skips nothing. The harness imports it first, so PYTEST_DONT_REWRITE.
"""

import contextlib
import re
from pathlib import Path

import onnx
import onnxruntime
import pytest


def _loads(opset):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float x) => (float y) {{ y = Neg(x) }}'
    with contextlib.suppress(Exception):  # ONNX Runtime's errors have no common base
        return onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())


NEWEST_OPSET = next(filter(_loads, range(onnx.defs.onnx_opset_version(), 0, -1)))
NEWEST_TESTED = 26
IS_OLD = NEWEST_OPSET < NEWEST_TESTED


def require_opset(opset):
    if IS_OLD and opset > NEWEST_OPSET:
        pytest.skip(f"needs opset {opset}")


def pytest_collection_modifyitems(items):
    """old_faults.txt names the tests that need more than an opset, each with the reason."""
    lines = Path(__file__).with_name("old_faults.txt").read_text().splitlines() if IS_OLD else ()
    starts = (re.escape(f"tests/{line}").replace(r"\*", ".*") for line in lines if line and line[0] != "#")
    patterns = list(map(re.compile, starts))
    for item in items:
        if any(pattern.match(item.nodeid) for pattern in patterns):
            item.add_marker(pytest.mark.skip("an old onnx or ONNX Runtime is at fault"))
