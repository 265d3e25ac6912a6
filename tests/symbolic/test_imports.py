"""The algebra stands on the standard library alone."""

import ast
import sys
from pathlib import Path

import folder.symbolic


def test_it_imports_nothing_of_onnx_or_the_rest_of_folder():
    modules = set()
    for path in Path(folder.symbolic.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules |= {node.module} if isinstance(node, ast.ImportFrom) else {a.name for a in node.names}
    others = {name for name in modules if name.split(".")[0] not in sys.stdlib_module_names}
    assert {".".join(name.split(".")[:2]) for name in others} == {"folder.symbolic"}
