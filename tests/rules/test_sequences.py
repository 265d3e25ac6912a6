import pytest

from tests.flow import model, subgraph
from tests.harness import declines, fires, optimized

PAIR = "p = Sin(x) q = Cos(x) s = SequenceConstruct(p, q) "
LIST = "seq(float[?,?]) y"
OPEN = "float[n,3] x, int64 m, seq(float[n,3]) given"


@pytest.mark.parametrize(
    ("edits", "left"),
    [
        ("y = SequenceInsert(s, x)", "Sin Cos SequenceConstruct"),
        ("y = SequenceInsert(s, x, last)", "Sin Cos SequenceConstruct"),
        ("y = SequenceErase(s)", "Sin SequenceConstruct"),
        ("t = SequenceInsert(s, x, zero) y = SequenceErase(t, one)", "Cos SequenceConstruct"),
        ("t = SequenceErase(s) y = SequenceErase(t)", "SequenceEmpty"),
        ("e = SequenceEmpty() y = SequenceInsert(e, x)", "SequenceConstruct"),
    ],
)
def test_edits_of_known_elements_are_one_construct(edits, left):
    fires("construct_edited_sequence", model(PAIR + edits, LIST), left)


@pytest.mark.parametrize("edit", ["SequenceInsert(s, x, m)", "SequenceErase(given)"])
def test_edits_of_unknown_place_or_elements_stay(edit):
    declines("construct_edited_sequence", model(f"{PAIR} y = {edit}", LIST, OPEN))


def test_an_element_at_a_known_position_is_picked():
    fires("pick_element", model(PAIR + "y = SequenceAt(s, last)"), "Cos")
    declines("pick_element", model(PAIR + "y = SequenceAt(s, m)", inputs=OPEN))
    declines("pick_element", model(PAIR + "y = SequenceAt(s, two)"), run=False)


def test_the_length_folds_wherever_an_element_goes():
    code = PAIR + "t = SequenceInsert(s, x, m) y = SequenceLength(t)"
    assert optimized(model(code, "int64 y", OPEN)).constants == {"y": 3}


def test_an_element_of_an_unbound_tensor_is_gathered():
    code = "s = SplitToSequence<keepdims = {}>(x) e = SequenceAt(s, m) y = Flatten(e)"
    fires("gather_piece", model(code.format(0), inputs=OPEN))
    declines("gather_piece", model(code.format(1), inputs=OPEN))


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("operands", ["x", "x, two", "x, sizes"])
def test_a_split_into_known_pieces_is_a_split(operands, opset):
    code = f"""sizes = Constant<value = int64[2] {{1, 2}}>() s = SplitToSequence<axis = -1>({operands})
        a = SequenceAt(s, zero) b = SequenceAt(s, last) y = Mul(a, b)"""
    result = fires("split_into_tensors", model(code, opset=opset))
    assert not any("Sequence" in op for op in result.ops)


@pytest.mark.parametrize(
    "code",
    [
        "s = SplitToSequence(x) y = SequenceAt(s, zero)",
        "s = SplitToSequence<axis = 1>(x) y = SequenceAt(s, m)",
    ],
)
def test_a_split_stays_if_its_length_or_its_use_is_unknown(code):
    declines("split_into_tensors", model(code, inputs=OPEN))


@pytest.mark.parametrize("rows", ["n", "2"])
@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (0, 1), (1, 1), (-1, 1), (-3, 1)])
def test_known_elements_are_concatenated(rows, axis, new_axis):
    code = PAIR + f"y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(s)"
    result = fires("concat_elements", model(code, f"float[?,?{',?' * new_axis}] y", f"float[{rows},3] x"))
    assert not any("Sequence" in op for op in result.ops)


def test_unknown_elements_are_not_concatenated():
    declines("concat_elements", model("y = ConcatFromSequence<axis = 0>(given)", inputs=OPEN))


@pytest.mark.parametrize(
    ("mapped", "code", "is_known"),
    [
        ("s", "Mul(_a, _b)", True),
        ("given", "Mul(_a, _b)", False),
        ("s", "RandomUniformLike<seed = 1.0>(_a)", False),
    ],
)
def test_a_map_over_known_elements_is_its_body_for_each(mapped, code, is_known):
    body = subgraph(f"_r = {code}", "float[n,3] _r", "float[n,3] _a, float[n,3] _b")
    tested = model(PAIR + f"y = SequenceMap({mapped}, x) <body = {body}>", LIST, OPEN)
    if is_known:
        fires("map_elements", tested, "Sin Cos Mul Mul SequenceConstruct")
    else:
        declines("map_elements", tested)
