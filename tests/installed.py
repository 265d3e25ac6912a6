"""A plugin for the oldest packages that folder supports: skips each test that asks them for what they lack.

With current packages it skips nothing.
"""

import contextlib
import re
from pathlib import Path

import onnx
import onnxruntime
import pytest

from folder.ops.schemas import Operators


def _loads(opset):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float x) => (float y) {{ y = Neg(x) }}'
    with contextlib.suppress(Exception):  # ONNX Runtime's errors have no common base
        return onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())


NEWEST_OPSET = next(filter(_loads, range(onnx.defs.onnx_opset_version(), 0, -1)))
NEWEST_TESTED = 26
IS_OLD = NEWEST_OPSET < NEWEST_TESTED

# How Python, onnx and ONNX Runtime refuse a later opset, IR version, syntax, type, field or kernel.
_REFUSAL = re.compile(
    r"the newest of the installed onnx|newer than the installed onnx|is under development"
    r"|Unsupported model IR version|ir_version \d+ is higher|ParseError at|Unable to convert type"
    r"|NOT_IMPLEMENTED|AttributeError: ([A-Z0-9]+\b|\w*configuration|module 'onnx|.*co_qualname)"
    r"|there is no op '"
    r'|In Node, \("\w*", \w+, "com.microsoft"'
)
_opsets = set()  # of the models that the running test has optimized


@pytest.fixture(autouse=IS_OLD)
def _noting_opsets(monkeypatch):
    def noting(self, *arguments, init=Operators.__init__):
        init(self, *arguments)
        _opsets.add(self.opset)

    _opsets.clear()
    monkeypatch.setattr(Operators, "__init__", noting)


def pytest_collection_modifyitems(items):
    """What an old package gets wrong cannot be told from its errors, and may crash the process."""
    lines = Path(__file__).with_name("old_faults.txt").read_text().splitlines() if IS_OLD else ()
    starts = tuple(f"tests/{line}" for line in lines if line and not line.startswith("#"))
    for item in items:
        if item.nodeid.startswith(starts):
            item.add_marker(pytest.mark.skip("an old onnx or ONNX Runtime is at fault"))


def _excused(report):
    if IS_OLD and report.failed:
        errors = "\n".join(line for line in report.longreprtext.splitlines() if line.startswith("E "))
        if _REFUSAL.search(errors) or max(_opsets, default=0) > NEWEST_OPSET:
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, "needs newer packages")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _excused((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _excused((yield))
