import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from folder import UsageError
from folder.options import Options

seeded = settings(derandomize=True, max_examples=150, database=None, deadline=None)


@pytest.mark.parametrize(
    ("name", "passed", "stored"),
    [
        ("input_shapes", {"x": np.array([1, 3])}, {"x": (1, 3)}),
        ("input_shapes", {"x": (np.int32(1), "n", None, -1)}, {"x": (1, "n", None, None)}),
        ("input_shapes", {"x": "1x3"}, {"x": (1, 3)}),
        ("input_shapes", {None: [1, 3]}, {"": (1, 3)}),
        ("input_shapes", [1, 3], {"": (1, 3)}),
        ("input_shapes", "x:1,3", {"x": (1, 3)}),
        ("input_shapes", ["x:1,3", "x:1x3", "y:[]"], {"x": (1, 3), "y": ()}),
        ("dims", {"n": np.int64(2), "m": "3"}, {"n": 2, "m": 3}),
        ("dims", "n=2, m=0", {"n": 2, "m": 0}),
        ("skip", "fusions", ("fusions",)),
        ("skip", ["a,b", "c a"], ("a", "b", "c")),
        ("keep", {"b", "a"}, ("a", "b")),
        ("keep", "a, b", ("a, b",)),
        ("assume", "n>=1 and m<4; k==2", ("n>=1", "m<4", "k==2")),
        ("assert_domains", "", ("",)),
        ("max_growth", "10mb", 10_000_000),
        ("max_growth", 1e6, 1_000_000),
        ("max_growth", np.int64(0), 0),
        ("max_growth", float("inf"), 2**62),
        ("max_growth", None, 1_000_000),
        ("unroll", "8", 8),
        ("exact", np.True_, True),
    ],
)
def test_options_take_what_people_pass(name, passed, stored):
    assert getattr(Options.of({name: passed}), name) == stored


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"input_shape": {}}, "did you mean 'input_shapes'"),
        ({"input_shapes": {"x": [1.5]}}, "input_shapes cannot be"),
        ({"input_shapes": {"x": 3}}, "a shape is a list"),
        ({"input_shapes": ["x:1", "x:2"]}, "given as both"),
        ({"dims": {"n": -1}}, "0 or more"),
        ({"dims": {"n": True}}, "whole number"),
        ({"dims": {0: 1}}, "keys are names"),
        ({"dims": ["n=1", "n=2"]}, "given as both"),
        ({"exact": "false"}, "True or False"),
        ({"exact": np.ones(2)}, "exact cannot be"),
        ({"skip": [1]}, "list of strings"),
        ({"max_growth": -1}, "number of bytes"),
        ({"max_growth": float("nan")}, "number of bytes"),
        ({"max_growth": "lots"}, "cannot read the size"),
        ({"unroll": 1.5}, "whole number"),
    ],
)
def test_a_bad_option_is_one_clear_line(keywords, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        Options.of(keywords)
    assert "\n" not in str(caught.value)


leaves = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("x1:=, [é", max_size=6) | st.binary()
)
anything = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(leaves, inner), max_leaves=4)


@seeded
@given(st.sampled_from(["input_shapes", "dims", "skip", "max_growth", "unroll", "exact", "keep"]), anything)
def test_any_value_is_refused_or_stored_in_a_form_that_reads_the_same_again(name, passed):
    try:
        options = Options.of({name: passed})
    except UsageError:
        return
    assert Options.of(vars(options)) == options
