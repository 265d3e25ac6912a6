import pytest

import folder
from folder import files
from folder.checking.graphs import all_nodes
from tests.fuzz.differential import EXACT, checker_complaint, compare, outcomes, runs, trips
from tests.fuzz.programs import plain_program, program
from tests.fuzz.specialising import options_of

SEEDS = range(240)


def test_programs_are_valid_run_and_cover_the_ops():
    programs = [plain_program(seed) for seed in SEEDS]
    results = [outcomes(*each) for each in programs]
    assert sum(any(map(runs, each)) for each in results) > 0.95 * len(SEEDS)
    assert sum(not checker_complaint(model) for model, _ in programs) > 0.95 * len(SEEDS)
    assert any(any(map(trips, each)) and any(map(runs, each)) for each in results)
    ops = {node.op_type for model, _ in programs for node in all_nodes(files.from_proto(model))}
    sequence_ops = {
        f"Sequence{op}" for op in ("At", "Construct", "Empty", "Erase", "Insert", "Length", "Map")
    }
    assert ops >= sequence_ops | {"SplitToSequence", "ConcatFromSequence", "If", "Loop", "Scan", "Assert"}
    assert ops >= {"Optional", "OptionalGetElement", "OptionalHasElement", "shared"}


def test_a_seed_decides_the_program():
    assert program(7)[0] == program(7)[0] != program(8)[0]
    assert repr(program(7)[1]) == repr(program(7)[1])


@pytest.mark.parametrize(
    ("seeds", "options"),
    [(range(50), {}), (range(50, 70), {"unroll": 4}), (range(70, 90), {"keep_functions": True})],
)
def test_optimized_programs_compute_the_same(seeds, options):
    def optimize(model):
        return folder.optimize(
            model, strict=True, exact=model.doc_string == EXACT, **options, **options_of(model)
        )

    assert {seed: fault for seed in seeds if (fault := compare(*program(seed), optimize))} == {}
