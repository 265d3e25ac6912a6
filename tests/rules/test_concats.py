import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model

PAIR = "float[n,2] a, float[n,3] b"


def test_empty_operands():
    body = "y = Concat<axis=1>(a, e, a)"
    fires("drop_empty_operands", model("float[n,2] a, float[n,0] e", body), "Concat")
    declines("drop_empty_operands", model("float[0,2] a, float[0,m] e", body))


def test_nested_concats():
    body = "c = Concat<axis=-1>(a, b) d = Concat<axis=1>(c, a) y = Concat<axis=1>(b, d)"
    assert fires("flatten_concats", model(PAIR, body), "Concat").report.rules_fired["flatten_concats"] == 1
    declines(
        "flatten_concats",
        model("float[2,2] a, float[2,4] b", "c = Concat<axis=1>(a, a) y = Concat<axis=0>(c, b)"),
    )


def test_pieces_rejoin():
    body = "a = Slice(x, $[0], $[2], $[1]) b = Slice(x, $[{}], $[4], $[1]) y = Concat<axis=1>(x, a, b)"
    fires("rejoin_pieces", model("float[n,6] x", body.format(2)), "Slice Concat")
    declines("rejoin_pieces", model("float[n,6] x", body.format(3)))


def test_split_and_concat_cancel():
    body = "a, b = Split<axis=1>(x) c = Concat<axis={}>({}) y = Neg(c)"
    fires("cancel_split", model("float[n,m] x", body.format(1, "a, b"), 13), "Neg")
    declines("cancel_split", model("float[n,m] x", body.format(1, "b, a"), 13))
    declines("cancel_split", model("float[n,m] x", body.format(0, "a, b"), 13))


def test_roll():
    body = "a = Slice(x, $[2], $[9], $[1]) b = Slice(x, $[0], $[2], $[1]) y = Concat<axis=1>(a, b)"
    fires("reorder_by_gather", model("float[n,5,64] x", body), "Gather")
    declines("reorder_by_gather", model("float[n,5,2] x", body))


@pytest.mark.parametrize(
    ("reader", "leaves"),
    [
        ("y = Slice(c, $[3], $[5], $[1])", "Slice"),
        ("y = Gather<axis=1>(c, $-2)", "Gather"),
        ("d, e = Split<axis=1>(c, $[2,3]) y1 = Neg(d) y2 = Neg(e)", "Neg Neg"),
    ],
)
def test_reading_through_a_concat(reader, leaves):
    fires("read_through_concat", model(PAIR, f"c = Concat<axis=1>(a, b) {reader}"), leaves)


@pytest.mark.parametrize("reader", ["Slice(c, $[1], $[3], $[1])", "Gather<axis=0>(c, $0)"])
def test_a_piece_of_two_operands_stays(reader):
    declines("read_through_concat", model(PAIR, f"c = Concat<axis=1>(a, b) y = {reader}"))
