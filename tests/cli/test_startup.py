import subprocess
import sys

import onnx

from tests.harness import parse

SCRIPT = """
import sys
from folder.cli import main
assert main(["optimize", sys.argv[1], sys.argv[1], "--quiet"]) == 0
print(*(name for name in ("sympy", "onnxscript", "onnx.reference", "onnxruntime") if name in sys.modules))
import onnx_ir
print(onnx_ir.SymbolicDim("max(a, 3) + a").evaluate({"a": 2}))
"""


def test_a_plain_run_imports_nothing_heavy_and_onnx_ir_still_finds_sympy(tmp_path):
    text = "g (float[n] x) => (float[n] y) <float k = {2}> { t = Sqrt(k) y = Pow(x, t) }"
    onnx.save(parse(text), path := tmp_path / "model.onnx")
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, path], text=True)
    assert printed.splitlines() == ["", "5"]
