import numpy as np
import pytest

from folder.checking.differences import measure


def floats(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.parametrize(
    ("wanted", "found", "agree"),
    [
        (floats(100, 0), floats(100, 0.005), True),
        (floats(1e-8, 0), floats(1e-8, 1e-10), False),
        (floats(0, 0), floats(0, 1e-30), False),
        (floats(-1e9, 1), floats(-1e9, 1.01), False),
        (floats(np.nan, np.inf, 1), floats(np.nan, np.inf, 1), True),
        (floats(np.nan, 1), floats(1, np.nan), False),
        (floats(np.inf), floats(-np.inf), False),
        (floats(np.nan, 1), floats(np.nan, 2), False),
        (floats(1), floats(1).reshape(1, 1), False),
        (floats(1), floats(1).astype(np.float64), False),
        (np.array([2**62]), np.array([2**62 + 1]), False),
        (np.array(["a"], object), np.array(["b"], object), False),
        ([floats(1)], [floats(1), floats(1)], False),
        ([floats(1), floats(2)], [floats(1), floats(3)], False),
        ([{"a": 0.5, "b": 0.5}], [{"b": 0.5, "a": 0.5}], True),
        ([{"a": 0.5}], [{"a": 0.6}], False),
        (None, None, True),
        (None, floats(), False),
    ],
)
def test_what_agrees(wanted, found, agree):
    assert measure("y", wanted, found, 1e-4).is_tolerated == agree


def test_the_sign_of_zero_counts_only_when_exact():
    assert measure("y", floats(0), floats(-0.0), 1e-4).is_tolerated
    assert not measure("y", floats(0), floats(-0.0), None).is_tolerated
