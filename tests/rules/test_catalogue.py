import re
from pathlib import Path

from folder.rules import RULES


def test_every_rule_has_a_name_of_its_own_a_sentence_and_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert len({rule.name for rule in RULES}) == len(RULES)
    assert [rule.name for rule in RULES if not rule.doc.endswith(".")] == []
    assert {rule.name for rule in RULES} - set(re.findall(r'"(\w+)"', tests)) == set()


def test_every_name_that_skip_has_taken_is_still_taken():
    released = Path(__file__).with_name("released_names.txt").read_text().split()
    assert set(released) <= {name for rule in RULES for name in (rule.name, rule.family)}
