from typing import NamedTuple

import onnx_ir as ir
import pytest

from folder.checking import blame
from tests.checking.models import parse


class Rewrite(NamedTuple):
    rule: str
    node: str
    may_round: bool
    changes: dict


ROUND = Rewrite("rounds", "Mul 'a'", True, {"k": 1.1000001})
IDLE = Rewrite("idles", "Sin 's'", False, {})
WRONG = Rewrite("errs", "Add 'y'", False, {"bias": 3})
WRONG_AND_INEXACT = WRONG._replace(may_round=True)


def model(gain, k=1.1, bias=0):
    return parse(f"""g (float[4,3] x) => (float[4,3] y)
        <float k = {{{k}}}, float gain = {{{gain}}}, float bias = {{{bias}}}> {{
        a = Mul(x, k) b = Mul(a, gain) s = Sin(b) y = Add(s, bias) }}""")


def verdict(gain, rewrites, **start):
    def replay(n, exact=False):
        applied = [each for each in rewrites[:n] if not (exact and each.may_round)]
        return ir.from_proto(
            model(gain, **start | {k: v for each in applied for k, v in each.changes.items()})
        )

    return blame(model(gain), rewrites, replay)


@pytest.mark.parametrize(
    ("gain", "rewrites"),
    [
        (1, [WRONG, IDLE, IDLE]),
        (1, [IDLE, ROUND, IDLE, IDLE, WRONG]),
        (1, [ROUND, WRONG_AND_INEXACT, IDLE]),
        (50000, [ROUND, IDLE, WRONG_AND_INEXACT, IDLE]),
        (50000, [ROUND, WRONG]),
    ],
)
def test_the_wrong_rule_is_named(gain, rewrites):
    text = verdict(gain, rewrites)
    assert "errs on Add 'y'" in text and "--skip errs" in text


def test_amplified_rounding_suggests_exact():
    text = verdict(50000, [IDLE, ROUND, IDLE])
    assert "amplifies rounding" in text and "Use --exact" in text and "--skip" not in text


def test_a_small_wrong_rule_behind_amplified_rounding_is_not_excused():
    assert "differs with --exact too" in verdict(50000, [ROUND, WRONG._replace(changes={"bias": 0.001})])


def test_a_difference_before_any_rewrite_blames_no_rule():
    assert "before any rewrite" in verdict(1, [IDLE], bias=1)
