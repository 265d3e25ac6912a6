from pathlib import Path

from folder.rules import RULES


def test_every_rule_has_a_name_of_its_own_and_a_sentence():
    """tests/firing.py holds that each fires in a test."""
    assert len({rule.name for rule in RULES}) == len(RULES)
    assert [rule.name for rule in RULES if not rule.doc.endswith(".")] == []


def test_every_name_that_skip_has_taken_is_still_taken():
    released = Path(__file__).with_name("released_names.txt").read_text().split()
    assert set(released) <= {name for rule in RULES for name in (rule.name, rule.family)}
