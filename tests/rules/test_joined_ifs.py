import pytest

from tests.flow import ROWS, if_, model
from tests.harness import declines, fires

FIRST = "a = " + if_("c", "_r = Sin(x)", "_r = Cos(x)")


def second(condition, operand):
    return if_(condition, f"_r = Relu({operand})", f"_r = Neg({operand})")


@pytest.mark.parametrize(
    "code",
    [
        FIRST + "y = " + second("c", "a"),
        FIRST + "k = Not(c) y = " + second("k", "a"),
        FIRST + "m = Exp(x) b = " + second("c", "m") + "y = Add(a, b)",
        FIRST + "m = Exp(a) b = " + second("c", "a") + "y = Add(m, b)",
        ROWS
        + "p = Less(rows, two) q = Greater(rows, one) a = "
        + second("p", "x")
        + "y = "
        + second("q", "a"),
    ],
)
def test_ifs_on_one_condition_join(code):
    assert fires("join_ifs", model(code)).counts["If"] == 1


@pytest.mark.parametrize(
    "code",
    [
        FIRST + "y = " + second("d", "a"),
        FIRST + "m = Exp(a) y = " + second("c", "m"),
        FIRST + "m = " + second("d", "a") + "y = " + second("c", "m"),
        FIRST + "y = " + if_("c", "_r = RandomUniformLike<seed = 1.0>(a)", "_r = Neg(a)"),
    ],
)
def test_ifs_that_cannot_stand_together_stay(code):
    declines("join_ifs", model(code, inputs="float[n,3] x, bool c, bool d"))


def test_ifs_stay_apart_if_one_would_show_the_other_a_shape_that_cannot_work():
    first = if_("c", "_r = Constant<value = float {1}>()", "_r = Sin(x)", "float[] _r")
    inner = if_("d", "_r = Gather<axis = 1>(a, axis0)", "_r = Identity(x)", "float[] _r")
    code = f"a = {first} b = {if_('c', '_r = ' + inner, '_r = Neg(a)', 'float[] _r')} y = Flatten(b)"
    declines("join_ifs", model(code, inputs="float[n,3] x, bool c, bool d"))


def test_a_long_chain_joins_in_one_rewrite():
    code = "v0 = Sin(x) " + "".join(
        f"v{i + 1} = " + if_("c", f"_r = Sin(v{i})", f"_r = Cos(v{i})") for i in range(50)
    )
    result = fires("join_ifs", model(code + "y = Exp(v50)"))
    assert (result.report.rules_fired["join_ifs"], result.counts["If"]) == (1, 1)
