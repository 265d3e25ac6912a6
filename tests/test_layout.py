"""The architecture, held by the imports."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import onnx_ir
import pytest

import folder
from folder.rules import CATALOGUE, LOWERINGS

# Each imports only from those before it, even for types or inside a function.
LAYERS = """wording results errors symbolic options graph files ops evaluator facts analyses targets engine
    closing precision rewriting rules extensions run checking reports job api
    __init__ cli compat __main__""".split()  # noqa: SIM905
ROOT = Path(folder.__file__).parent
FILES = {path.relative_to(ROOT): path for path in (*ROOT.rglob("*.py"), *(ROOT / "rules").rglob("*.py"))}
MODULES = {".".join(("folder", *name.with_suffix("").parts)): path for name, path in FILES.items()}
RULE_MODULES = sorted(name for name in MODULES if name.startswith("folder.rules."))


def imports(module):
    """The modules that a module's own import statements name."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                names = (f"{node.module}.{alias.name}", node.module)
                files = (name + end for name in names for end in ("", ".__init__"))
                yield next((name for name in files if name in MODULES), node.module)


def own_imports(module):
    """Any module may read the version."""
    return {name for name in imports(module) if name in MODULES and name != "folder.__init__"}


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_imports_point_down():
    assert [(a, b) for a in MODULES for b in own_imports(a) if layer(b) > layer(a)] == []


def test_the_check_runs_models_below_its_inputs_and_its_verdict():
    def level(module):
        return {"graphs": 0, "running": 1, "inputs": 2}.get(module.split(".")[2], 3)

    parts = {module for module in MODULES if module.startswith("folder.checking.")}
    assert [(a, b) for a in parts for b in own_imports(a) & parts if level(b) > level(a)] == []


def test_no_modules_import_each_other():
    """The sort raises an error that names the cycle, if there is one."""
    wrappers = {
        f"folder.facts.{name}" for name in ("value", "node", "region", "scope")
    }  # name each other's types
    edges = {module: own_imports(module) - (wrappers if module in wrappers else set()) for module in MODULES}
    order = graphlib.TopologicalSorter(edges).static_order()
    assert set(order) == set(MODULES)


def test_the_algebra_of_sizes_stands_alone():
    names = {name for module in MODULES if ".symbolic." in module for name in imports(module)}
    assert not [name for name in names if re.match(r"onnx|folder\.(?!symbolic)", name)]


@pytest.mark.parametrize("module", RULE_MODULES)
def test_rules_see_one_door(module):
    if module != "folder.rules.__init__":
        assert not [m for m in own_imports(module) if not re.match(r"folder\.(rewriting|rules\.)", m)]
    members = {
        n.attr for n in ast.walk(ast.parse(MODULES[module].read_text())) if isinstance(n, ast.Attribute)
    }
    assert members.isdisjoint({"raw", "scope", "draft"})


def test_rules_share_helpers_and_never_import_each_others_rules():
    catalogue = {f"folder.rules.{entry.module}" for entry in (*CATALOGUE, *LOWERINGS)}
    assert [(a, b) for a in RULE_MODULES for b in own_imports(a) & catalogue] == []


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text()) for path in MODULES.values()]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_one_file_touches_the_private_parts_of_onnx_ir():
    sources = [path.read_text() for path in Path(onnx_ir.__file__).parent.glob("_*.py")]
    private = {name for text in sources for name in re.findall(r"(?:self\.|def )(_[a-z]\w*)", text)}

    def touches(module):
        members = [
            n for n in ast.walk(ast.parse(MODULES[module].read_text())) if isinstance(n, ast.Attribute)
        ]
        own = {n.attr for n in members if ast.unparse(n.value) == "self"}
        is_imported = any(re.match(r"onnx_ir.*\._", name) for name in imports(module))
        return is_imported or any(n.attr in private - own for n in members)

    assert list(filter(touches, MODULES)) == ["folder.graph.links"]


def test_an_installed_copy_has_every_package():
    settings = (ROOT.parent / "pyproject.toml").read_text()
    listed = re.findall(r'^    "(folder[\w.]*)",$', settings, re.MULTILINE)
    assert set(listed) == {name.removesuffix(".__init__") for name in MODULES if name.endswith(".__init__")}
