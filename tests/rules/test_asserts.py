import pytest

import folder
from folder.ops.assertions import ASSERT_DOMAINS, STRIPPED_KEY
from tests.flow import ROWS, if_, loop, model
from tests.harness import declines, fires, optimized

DIMS = ROWS + "r = Relu(x) other = Shape(r) y = Sin(x) "
MANY = DIMS + "many = Greater(rows, two) some = Greater(rows, zero) "


def guard(condition):
    """TensorFlow's form: the assertion stands in the branch where its condition has failed."""
    passed = f"_r = Identity({condition})"
    return if_(condition, passed, f"_t = Assert({condition}, x) {passed}", "bool _r")


def reduced(vector, how="Min"):
    return f"i = Cast<to = 6>({vector}) all = Reduce{how}<keepdims = 0>(i) ok = Cast<to = 9>(all)"


@pytest.mark.parametrize(
    "condition",
    [
        "ok = Identity(yes)",
        "ok = Constant<value = bool[0] {}>()",
        "ok = GreaterOrEqual(rows, zero)",
        "first = Gather(other, zero) ok = Equal(rows, first)",
        "rank = Size(shape) ok = Equal(rank, two)",
        "a = Less(rows, zero) ok = Not(a)",
        "a = GreaterOrEqual(rows, zero) ok = Or(c, a)",
        "a = Not(c) ok = Or(c, a)",
        "a = GreaterOrEqual(rows, zero) b = Less(last, rows) ok = And(a, b)",
        "e = Equal(shape, other) " + reduced("e"),
        "e = Greater(shape, two) " + reduced("e", "Max"),
    ],
)
def test_a_proved_assertion_goes_with_what_fed_it(condition):
    fires("drop_proved_assert", model(f"{DIMS} {condition} t = Assert<summarize = 2>(ok, r)"), "Sin")


@pytest.mark.parametrize(
    "condition",
    [
        "ok = Identity(c)",
        "ok = Greater(rows, zero)",
        "a = GreaterOrEqual(rows, zero) ok = And(c, a)",
        "e = Greater(shape, two) " + reduced("e"),
    ],
)
def test_an_unproved_assertion_stays_though_nothing_reads_it(condition):
    assert "Assert" in declines("drop_proved_assert", model(f"{DIMS} {condition} t = Assert(ok)")).ops


def test_an_op_that_needs_a_size_does_not_prove_the_assertion_that_guards_it():
    code = ROWS + "ok = Equal(rows, one) t = Assert(ok) y = Concat<axis = 1>(x, w)"
    declines("drop_proved_assert", model(code, inputs="float[n,3] x, float[1,2] w"))


def test_an_assertion_needs_no_output():
    fires("drop_proved_assert", model("y = Sin(x) = Assert(yes)"), "Sin")
    assert declines("drop_proved_assert", model("y = Sin(x) = Assert(c)")).ops == ["Sin", "Assert"]


def test_a_token_that_is_read_becomes_a_constant():
    token = fires("drop_proved_assert", model("y = Assert(yes)", "int32[1] y"), "").constants["y"]
    assert (token.dtype, token.tolist()) == ("int32", [0])


@pytest.mark.parametrize("domain", ASSERT_DOMAINS[1:])
def test_a_converters_domain_is_recognised(domain):
    fires("drop_proved_assert", model(f"y = Sin(x) t = {domain}.Assert(yes)", domains=[domain]), "Sin")


def test_another_domain_is_left_until_the_user_names_it():
    tested = model("y = Sin(x) t = my.Assert(yes)", domains=["my"])
    assert "Assert" in declines("drop_proved_assert", tested, run=False).ops
    fires("drop_proved_assert", tested, "Sin", assert_domains=["my"], run=False)


def test_a_false_assertion_is_an_error_that_shows_its_data():
    code = (
        DIMS
        + """data = Constant<value = int64[4] {5, 6, 7, 8}>() ok = Less(rows, zero)
        [check] t = Assert<summarize = 2>(ok, data)"""
    )
    with pytest.raises(folder.FolderError, match=r"'check'.*Less\(\[n\], \[0\]\).*\[5, 6, \.\.\.\]"):
        folder.optimize(model(code))


def test_an_assumption_proves_it():
    fires("drop_proved_assert", model(MANY + "t = Assert(some)"), "Sin", assume=["n >= 2"], run=False)


@pytest.mark.parametrize(
    ("code", "left"),
    [
        ("t = Assert(c) u = Assert(c)", 1),
        ("t = Assert(many) u = Assert(some)", 1),
        ("t = Assert(some) u = Assert(many)", 2),
        ("both = And(c, many) t = Assert(both) u = Assert(c)", 1),
        ("t = Assert(many) k = " + if_("c", "_r = Assert(some)", "_r = Assert(many)", "int32[1] _r"), 1),
        ("k = " + if_("many", "_r = Assert(some)", "_r = Assert(yes)", "int32[1] _r"), 0),
        ("k = " + if_("c", "_r = Assert(many)", "_r = Assert(yes)", "int32[1] _r") + "t = Assert(many)", 2),
        ("k = " + guard("many") + "t = Assert(some)", 1),
        ("t = Assert(many) k = " + guard("some"), 1),
        ("k = " + loop("rows, yes, x", "_t = Assert(some) _r = Sin(_v)"), 0),
        ("k = " + loop("rows, yes, x", "_t = Assert(many) _r = Sin(_v)") + "t = Assert(many)", 2),
    ],
)
def test_branches_and_assertions_that_are_sure_to_have_run_prove_it(code, left):
    assert optimized(model(MANY + code)).counts["Assert"] == left


def test_a_guard_goes_when_its_condition_is_proved():
    assert optimized(model(DIMS + "ok = Less(last, rows) k = " + guard("ok"))).ops == ["Sin"]
    result = optimized(model("y = Sin(x) k = " + guard("c")))
    assert (result.counts["If"], result.counts["Assert"], result.report.warnings) == (1, 1, ())


def test_an_if_whose_outputs_are_all_constant_stays_for_its_assertion():
    code = "y = " + if_("c", "_r = Identity(half)", "_t = Assert(d) _r = Identity(half)", "float _r")
    assert "Assert" in optimized(model(code, "float y", "bool c, bool d")).ops


@pytest.mark.parametrize("keep_functions", [False, True])
def test_an_unread_call_stays_for_its_assertion(keep_functions):
    function = '<domain: "my", opset_import: ["": 18]> f (a) => (b) { t = Assert(a) b = Not(a) }'
    tested = model("y = Sin(x) k = my.f(c)", functions=function, domains=["my"])
    assert optimized(tested, keep_functions=keep_functions).ops == [
        "Sin",
        "f" if keep_functions else "Assert",
    ]


def test_stripping_lists_each_unproved_assertion():
    tested = model(MANY + "[open] t = Assert(many) [proved] u = Assert(yes) k = " + guard("c"))
    result = fires("strip_assert", tested, "Sin", strip_asserts=True)
    assert [("'open'" in note, "proved'" in note) for note in result.report.notes] == [
        (True, False),
        (False, False),
    ]
    assert {entry.key: entry.value for entry in result.model.metadata_props} == {STRIPPED_KEY: "2"}
    assert not declines("strip_assert", tested).model.metadata_props
