import subprocess
import sys

import onnx

from tests.harness import parse

SCRIPT = """
import sys
from folder.cli import main
assert main(["optimize", sys.argv[1], sys.argv[1], "--quiet"]) == 0
heavy = "onnxscript onnx.reference onnxruntime folder.precision folder.rules.control folder.rules.lower"
print(*(name for name in heavy.split() if name in sys.modules))
"""


def test_a_plain_run_imports_nothing_that_it_does_not_use(tmp_path):
    text = "g (float[n] x) => (float[n] y) <float k = {2}> { t = Sqrt(k) y = Pow(x, t) }"
    onnx.save(parse(text), path := tmp_path / "model.onnx")
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, path], text=True) == "\n"
