import numpy as np
import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model

FLAGS = "bool[n] a, bool[n] b"


@pytest.mark.parametrize("op", ["Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
def test_negated_comparison(op):
    body = f"c = {op}(a, b) y = Not(c)"
    assert len(fires("negate_comparison", model("int64[n] a, int64[n] b", body)).ops) == 1
    declines("negate_comparison", model("float[n] a, float[n] b", body))


def test_comparisons_merge():
    body = "c = Less(a, b) d = Equal(b, a) y = Or(d, c)"
    fires("merge_comparisons", model("int64[n] a, int64[n] b", body), "LessOrEqual")
    declines("merge_comparisons", model("int64[n] a, int64[n] b", body, 11))


def test_de_morgan():
    fires("merge_negations", model(FLAGS, "c = Not(a) d = Not(b) y = And(c, d)"), "Or Not")
    declines("merge_negations", model(FLAGS, "y1 = Not(a) d = Not(b) y = And(y1, d)"))


def test_comparison_with_truth():
    fires("compare_with_truth", model("bool[n] a", "y = Equal(a, no)", no=np.False_), "Not")
    declines("compare_with_truth", model("bool[n] a", "y = Equal(a, no)", no=np.zeros((1, 1), bool)))


def test_where_on_a_negation():
    swapped = model("bool[n] c, float[n] a", "d = Not(c) y = Where(d, a, $1.0)")
    fires("swap_where_choices", swapped, "Where")
    declines("swap_where_choices", swapped, exact=True)


def test_where_between_twins():
    body = "w = Where(c, a, a) y = Neg(w)"
    fires("drop_idle_where", model("bool[n] c, float[n] a", body), "Neg")
    declines("drop_idle_where", model("bool[n] c, float[1] a", body))
