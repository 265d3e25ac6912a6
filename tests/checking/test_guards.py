import numpy as np
import onnx
import pytest

from folder.checking import check
from folder.checking.running.guards import ASSERTION
from tests.checking.models import parse, unary
from tests.harness import lower_assertions, session

PLACES = {
    "graph": "{ t = Assert(ok, x) y = Abs(x) }",
    "converter's domain": "{ t = ai.onnx.converters.tensorflow.Assert(ok) y = Abs(x) }",
    "user's domain": "{ t = mine.Assert(ok) y = Abs(x) }",
    "unread branch": """{ yes = Constant <value = bool {1}> () y = Abs(x) unread = If(yes) <
        then_branch = a () => (int32[1] t) { t = Assert(ok) },
        else_branch = b () => (int32[1] u) { u = Constant <value = int32[1] {0}> () }> }""",
    "function": """{ t = local.f(ok) y = Abs(x) }
        <domain: "local", opset_import: ["mine": 1]> f (c) => (token) { token = mine.Assert(c) }""",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_lowered_assertion_fails_only_on_false(place):
    lowered = lower_assertions(parse(f"g (float x, bool[n] ok) => (float y) {PLACES[place]}"), ["mine"])
    onnx.checker.check_model(lowered, full_check=True)

    def run(*conditions):
        return session(lowered).run(None, {"x": np.array(-2, np.float32), "ok": np.array(conditions, bool)})

    assert run(True) == run() == [2]
    with pytest.raises(Exception, match=ASSERTION):
        run(False)


def test_an_assertion_without_outputs_in_an_old_opset():
    model = parse("g (bool ok) => (bool y) { y = Not(ok) }", opset=7)
    model.graph.node.append(onnx.helper.make_node("Assert", ["ok"], []))
    assert not session(model).run(None, {"ok": np.array(True)})[0]
    with pytest.raises(Exception, match=ASSERTION):
        session(model).run(None, {"ok": np.array(False)})


def test_a_lost_assertion_is_a_mismatch_unless_stripped():
    original = unary("n = Size(x) ok = Cast <to = 9> (n) t = Assert(ok) y = Abs(x)")
    assert check(original, original)
    assert "at n=0 trips an assertion" in check(original, unary("y = Abs(x)")).reason
    assert check(original, unary("y = Abs(x)", stripped_asserts="1"))


def test_an_original_that_always_trips_is_not_checked():
    model = unary("no = Constant <value = bool {0}> () t = Assert(no) y = Abs(x)", "[3]")
    assert check(model, model).status == "not checked"
