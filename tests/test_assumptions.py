import pytest
from hypothesis import given
from hypothesis import strategies as st

from folder import UsageError
from folder.options.assumptions import parse_assumption
from tests.test_options import seeded

atoms = st.sampled_from(["a", "b", "seq_len"]) | st.integers(0, 40).map(str)
terms = st.recursive(
    atoms,
    lambda inner: (
        st.tuples(inner, st.sampled_from(["+", " - ", "*", " // ", "%", "*-"]), inner).map("".join)
        | inner.map("({})".format)
        | inner.map("-{}".format)
    ),
    max_leaves=6,
)
links = st.tuples(st.sampled_from(["==", " != ", "<", "<=", " > ", ">="]), terms).map("".join)
sizes = st.fixed_dictionaries(dict.fromkeys(["a", "b", "seq_len"], st.integers(0, 9)))


def as_python_reads(text, sizes):
    try:
        return eval(text, {}, sizes)
    except ZeroDivisionError:
        return False


@seeded
@given(terms, st.lists(links, min_size=1, max_size=2), sizes)
def test_an_assumption_means_what_it_does_in_python(first, rest, sizes):
    text = first + "".join(rest)
    assert parse_assumption(text).holds(sizes) == as_python_reads(text, sizes)


@seeded
@given(st.lists(st.sampled_from(["a", "b", "2", "+", "-", "*", "%", "(", ")", "<", "=="]), max_size=7), sizes)
def test_what_is_accepted_is_python_too(tokens, sizes):
    try:
        assumption = parse_assumption(text := " ".join(tokens))
    except UsageError:
        return
    assert assumption.holds(sizes) == as_python_reads(text, sizes)


@pytest.mark.parametrize(
    "text", ["n = 4", "n \N{GREATER-THAN OR EQUAL TO} 4", "n => 4", "n/2 == 2", "batch-size == 1"]
)
def test_other_spellings(text):
    assumption = parse_assumption(text, ["n", "batch-size"])
    assert assumption.holds({"n": 4, "batch-size": 1})
    assert not assumption.holds({"n": 3, "batch-size": 2})


@pytest.mark.parametrize("text", ["", "n", "n >", "(n > 1", "n > 1 2", "n ** 2 > 1", "(" * 999 + "n"])
def test_a_malformed_assumption_is_refused(text):
    with pytest.raises(UsageError, match="cannot read the assumption"):
        parse_assumption(text)
