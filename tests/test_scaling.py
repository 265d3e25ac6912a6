"""No shape of graph is quadratic. Work is counted in function calls, so no clock is involved."""

import cProfile
import pstats

import pytest

import folder
from benchmarks.stress import SHAPES


def calls(model):
    with cProfile.Profile() as profile:
        folder.optimize(model, strict=True)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("make", SHAPES, ids=lambda make: make.__name__)
def test_four_times_the_graph_is_about_four_times_the_work(make):
    calls(make(10))  # fills caches and loads modules
    assert calls(make(600)) < 4.8 * calls(make(150))
