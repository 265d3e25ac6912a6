from collections import Counter

from folder.rules import RULES
from tests.accuracy.judge import attention_fault, fault
from tests.accuracy.motifs import case


def test_every_inexact_rule_fires_and_keeps_the_accuracy():
    fired = Counter()
    faults = {seed: fault(*case(seed), fired) for seed in range(1000)}
    faults |= {f"attention {seed}": attention_fault(seed, fired) for seed in range(250)}
    assert {seed: found for seed, found in faults.items() if found} == {}
    assert {rule.name for rule in RULES if rule.inexact and not rule.lowers} <= fired.keys()
