from tests.fuzz import attention
from tests.fuzz.differential import checker_complaint, compare, optimize_strictly, outcomes, runs
from tests.harness import assumptions

SEEDS = range(40)


def test_blocks_are_valid_and_run_at_most_sizes():
    made = [attention.program(seed) for seed in SEEDS]
    results = [each for model, feeds in made for each in outcomes(model, feeds)]
    assert sum(not checker_complaint(model) for model, _ in made) > 0.9 * len(made)
    assert sum(map(runs, results)) > 0.6 * len(results)


def test_the_optimizer_has_no_fault_and_assumes_only_a_batch_and_queries():
    assumed = set()

    def optimize(model):
        assumed.update(assumptions(result := optimize_strictly(model)))
        return result

    faults = {seed: compare(*attention.program(seed), optimize) for seed in SEEDS}
    assert {seed: fault for seed, fault in faults.items() if fault} == {}
    assert assumed == {"b>=1", "s>=1"}
