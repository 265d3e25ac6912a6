"""A seeded slice of ONNX's node tests, through the whole optimizer."""

import random

import pytest

from tests.node_case_runs import TRIALS, constant_inputs, verdicts
from tests.node_cases import is_deterministic, node_cases


def some_cases(count, seed):
    return random.Random(seed).sample(sorted(node_cases(), key=lambda case: case.name), count)


def test_constant_inputs_fold_to_the_expected_outputs():
    cases = list(filter(is_deterministic, some_cases(200, "constant")))
    counts, faults = verdicts(constant_inputs, cases)
    assert not faults
    assert counts["folded"] >= 0.92 * len(cases)  # a slice scatters around the share of the whole


def test_random_ops_stay():
    cases = [case for case in node_cases() if not is_deterministic(case)]
    assert verdicts(constant_inputs, cases) == ({"random, and kept": len(cases)}, [])


@pytest.mark.parametrize("trial", [trial for trial in TRIALS if trial is not constant_inputs])
def test_facts_hold_and_results_run_alike(trial):
    counts, faults = verdicts(trial, some_cases(30, trial.__name__))
    assert counts and not faults
