import contextlib

from folder.errors import FolderError
from folder.rules import all_rules
from tests.fuzz import attention, graphs, programs
from tests.fuzz.differential import TALLY, checker_complaint, compare, optimize_strictly, outcomes, runs
from tests.prices import without_launch_price

SEEDS = range(200)
MOST_SEEDS = {graphs: 3000, programs: 500, attention: 500}


def test_graphs_are_valid_and_run_at_most_sizes():
    made = [graphs.program(seed) for seed in SEEDS[:100]]
    results = [outcomes(*each) for each in made]
    assert sum(not checker_complaint(model) for model, _ in made) > 0.95 * len(made)
    assert sum(runs(each) for result in results for each in result) > 0.9 * sum(map(len, results))
    assert graphs.program(7)[0] == made[7][0] != made[8][0]


def test_the_optimizer_has_no_fault():
    before = TALLY.copy()
    faults = {}
    for seed in SEEDS:
        with without_launch_price(seed % 2):
            faults[seed] = compare(*graphs.program(seed), optimize_strictly)
    assert {seed: fault for seed, fault in faults.items() if fault} == {}
    tally = TALLY - before
    assert tally["aims refused"] <= 0.25 * tally["models with aims"]
    assert tally["basic ops refused"] <= 0.3 * tally["models with aims"]
    assert tally["sizes refused"] <= 0.15 * tally["models with options"]
    assert tally["runs excused"] <= 0.01 * tally["runs compared"]
    assert tally["models that drift"] <= 0.1 * tally["models retyped"] != 0


def silent_after(generator, names):
    """The rules that fire in none of the generator's models. It stops once all have."""
    silent = set(names).difference(TALLY)
    for seed in range(MOST_SEEDS[generator]):
        if not silent:
            break
        with without_launch_price(seed % 2), contextlib.suppress(FolderError):  # some are sure to fail
            optimize_strictly(generator.program(seed)[0])
        silent.difference_update(TALLY)
    return silent


def test_every_rule_fires():
    """The lowerings must fire on ONNX's node tests, which have far more ops."""
    of_programs = {"asserts", "optionals", "sequences", "control_flow", "joined_ifs", "loops"}
    names = [rule.name for rule in all_rules() if rule.family not in of_programs and not rule.lowers]
    families = ("attention", "rotary", "tied", "kernels", "whole_layers")
    of_attention = {rule.name for rule in all_rules() if rule.family in families and not rule.lowers}
    assert not silent_after(attention, of_attention := of_attention | {"narrow_normalization"})
    assert not silent_after(graphs, set(names) - of_attention)
    # Only `strip_asserts=True` turns this one on, and it changes what a model does.
    assert not silent_after(
        programs, {rule.name for rule in all_rules() if not rule.lowers} - {*names, "strip_assert"}
    )
