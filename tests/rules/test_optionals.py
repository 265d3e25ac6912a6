import numpy as np
import pytest

import folder
from tests.flow import if_, loop, model, optional_types
from tests.harness import declines, fires, optimized

EMPTY = "Optional<type = float[n,3]>()"
MAYBE = "float[n,3] x, optional(float[n,3]) o"
WRAPPED = "optional(float[n,3]) _r"
WITH_DEFAULT = "h = OptionalHasElement(o) y = " + if_(
    "h", "_e = OptionalGetElement(o) _r = Add(x, _e)", "_r = Neg(x)"
)


def test_what_is_wrapped_comes_out():
    fires("unwrap_optional", model("o = Optional(x) e = OptionalGetElement(o) y = Sin(e)"), "Sin")
    code = "o = Optional(s) e = OptionalGetElement(o) y = SequenceAt(e, zero)"
    fires("unwrap_optional", model(code, inputs="seq(float[n,3]) s"), "SequenceAt")
    declines("unwrap_optional", model(WITH_DEFAULT, inputs=MAYBE))


def test_a_plain_value_is_its_own_element():
    fires("unwrap_plain_value", model("e = OptionalGetElement(x) y = Sin(e)"), "Sin")
    declines("unwrap_plain_value", model("y = OptionalGetElement(o)", inputs=MAYBE))


@pytest.mark.parametrize(
    ("code", "is_present"),
    [
        ("o = Optional(x) y = OptionalHasElement(o)", True),
        ("o = Optional<type = float[n,3]>(x) y = OptionalHasElement(o)", True),
        ("y = OptionalHasElement(x)", True),
        ("s = SequenceEmpty() y = OptionalHasElement(s)", True),
        (f"o = {EMPTY} y = OptionalHasElement(o)", False),
        ("y = OptionalHasElement()", False),
        ('y = OptionalHasElement("")', False),
    ],
)
def test_presence_folds(code, is_present):
    result = optimized(model(code, "bool y"), run="HasElement(o)" in code or is_present)
    assert (result.ops, result.constants) == ([], {"y": is_present})


def test_an_optional_input_stays_unknown():
    assert optimized(model("y = OptionalHasElement(o)", "bool y", MAYBE)).ops == ["OptionalHasElement"]


def test_an_optional_is_present_in_the_branch_that_tested_it():
    inner = "_g = OptionalHasElement(o) _r = " + if_("_g", "_r = OptionalGetElement(o)", "_r = Sin(x)")
    code = "h = OptionalHasElement(o) y = " + if_("h", inner, "_r = Neg(x)")
    fires("inline_decided_if", model(code, inputs=MAYBE), "OptionalHasElement If OptionalGetElement Neg")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("[bare] o = Optional() y = OptionalGetElement(o)", "'bare'.*neither an input nor a type"),
        (f"o = {EMPTY} [get] y = OptionalGetElement(o)", "'get'.*always empty"),
    ],
)
def test_a_faulty_optional_is_an_error(code, message):
    with pytest.raises(folder.FolderError, match=message):
        folder.optimize(model(code))


def test_an_empty_optional_unwrapped_in_a_branch_is_a_warning():
    result = optimized(model(f"o = {EMPTY} y = " + if_("c", "_r = OptionalGetElement(o)", "_r = Neg(x)")))
    assert "OptionalGetElement" in result.ops
    assert ["always empty" in warning for warning in result.report.warnings] == [True]


def test_an_optional_that_both_branches_fill_is_unwrapped():
    sides = ("_a = Sin(x) _r = Optional(_a)", "_a = Cos(x) _r = Optional(_a)")
    tested = model(f"o = {if_('c', *sides, WRAPPED)} y = OptionalGetElement(o)")
    assert not optional_types(fires("unwrap_across_if", tested, "If Sin Cos").model.graph)
    tested = model(f"y = {if_('c', sides[0], '_r = ' + EMPTY, WRAPPED)}", "optional(float[n,3]) y")
    declines("unwrap_across_if", tested)


def test_an_optional_that_one_if_makes_and_the_next_unwraps_disappears():
    code = f"o = {if_('c', '_a = Sin(x) _r = Optional(_a)', '_r = ' + EMPTY, WRAPPED)} {WITH_DEFAULT}"
    assert not optional_types(fires("join_ifs", model(code), "If Sin Add Neg").model.graph)


def test_an_output_that_is_always_absent_is_an_empty_optional():
    def tested(otherwise):
        sides = (f"_r = {EMPTY} _s = Sin(x)", f"_r = {otherwise} _s = Cos(x)")
        code = "o, y = " + if_("c", *sides, WRAPPED + ", float[n,3] _s")
        return model(code, "optional(float[n,3]) o, float[n,3] y")

    fires("lift_absent_optional", tested(EMPTY), "Optional If Sin Cos")
    declines("lift_absent_optional", tested("Optional(x)"))


def carrying(initial, code):
    body = loop("m, yes, first", code, "optional(float[n,3]) _v", WRAPPED)
    return model(f"first = {initial} o = {body} {WITH_DEFAULT}", inputs="float[n,3] x, int64 m")


def test_an_optional_that_is_present_in_every_iteration_is_unwrapped():
    tested = carrying("Optional(x)", "_e = OptionalGetElement(_v) _a = Sin(_e) _r = Optional(_a)")
    result = fires("unwrap_across_loop", tested)
    assert not optional_types(result.model.graph)
    assert not any("Optional" in op for op in result.ops)
    declines("unwrap_across_loop", carrying(EMPTY, "_f = Cast<to = 1>(_i) _a = Add(x, _f) _r = Optional(_a)"))


def test_an_optional_that_is_present_only_if_the_loop_starts_stays_wrapped():
    code = "_e = OptionalGetElement(_v) _a = Sin(_e) _r = Optional(_a)"
    code = "h = OptionalHasElement(o) y = " + loop("three, h, o", code, "optional(float[n,3]) _v", WRAPPED)
    declines("unwrap_across_loop", model(code, "optional(float[n,3]) y", MAYBE))


def test_an_optional_that_is_absent_in_every_iteration_goes():
    assert optimized(carrying(EMPTY, f"_r = {EMPTY}")).ops == ["Neg"]


def test_present_makes_an_optional_input_plain():
    result = optimized(model(WITH_DEFAULT, inputs=MAYBE), present=["o"])
    assert result.ops == ["Add"]
    assert [
        dim.dim_param or dim.dim_value for dim in result.model.graph.input[1].type.tensor_type.shape.dim
    ] == ["n", 3]


def test_absent_takes_an_optional_input_away():
    result = optimized(
        model(WITH_DEFAULT, inputs=MAYBE), absent=["o"], feeds=[{"x": np.ones((2, 3), np.float32)}]
    )
    assert (result.ops, [value.name for value in result.model.graph.input]) == (["Neg"], ["x"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"present": "oo"}, "oo"),
        ({"absent": "x"}, "not of an optional type"),
        ({"present": "o", "absent": "o"}, "both present and absent"),
    ],
)
def test_present_and_absent_name_an_optional_input(options, message):
    with pytest.raises(folder.FolderError, match=message):
        folder.optimize(model(WITH_DEFAULT, inputs=MAYBE), **options)
