import re
from pathlib import Path

import pytest

import folder.rules
from folder.rules import CATALOGUE, LOWERINGS, all_rules, rules_of


def test_every_rule_has_a_name_of_its_own_and_a_sentence():
    """tests/firing.py holds that each fires in a test."""
    assert len({rule.name for rule in all_rules()}) == len(all_rules())
    assert [rule.name for rule in all_rules() if not rule.doc.endswith(".")] == []


@pytest.mark.parametrize("entry", [entry for entry in CATALOGUE if entry.starts_from], ids=str)
def test_a_module_is_loaded_for_every_op_that_its_patterns_start_from(entry):
    roots = [pattern.ops for rule in rules_of(entry) for pattern in rule.patterns]
    assert all(roots) and set().union(*roots) <= set(entry.starts_from.split())


def test_every_module_with_rules_is_in_the_catalogue():
    home = Path(folder.rules.__file__).parent
    holding = (
        path for path in home.rglob("*.py") if re.search(r"^@(rule|sweep|lowering)", path.read_text(), re.M)
    )
    modules = {".".join(path.relative_to(home).with_suffix("").parts) for path in holding}
    assert modules == {entry.module for entry in (*CATALOGUE, *LOWERINGS)}
