import numpy as np
import pytest

from tests.flow import ROWS, loop, model, subgraph
from tests.harness import declines, fires, optimized

SIN = "_r = Sin(_v)"
COUNTED = "float[n,3] x, int64 m, bool c"
PAIR = {"inputs": "float[?,?] _v, float[?,?] _w", "outputs": "float[?,?] _r, float[?,?] _s"}
STACKING = {"outputs": "float[?,?] _r, float[n,3] _s"}
BOTH = "float[?,?] y, float[?,?,?] z"


def scan(attributes="", code="_r = Add(_v, _row) _s = Neg(_r)"):
    body = subgraph(code, "float[3] _r, float[3] _s", "float[3] _v, float[3] _row")
    return f"y, z = Scan(start, x) <num_scan_inputs = 1, {attributes} body = {body}>"


@pytest.mark.parametrize("operands", ["zero, yes, x", "last, yes, x", "m, no, x", '"", no, x'])
def test_a_loop_of_no_trips_vanishes(operands):
    code = "y, z = " + loop(operands, SIN + " _s = Cos(x)", **STACKING)
    fires("drop_idle_loop", model(code, BOTH, COUNTED), "Identity")


def test_a_loop_that_may_run_stays():
    declines("drop_idle_loop", model("y = " + loop("m, c, x", SIN), inputs=COUNTED))


@pytest.mark.parametrize(
    ("operands", "goes_on"),
    [("one, yes, x", "Identity(c)"), ('one, "", x', "Identity(c)"), ("three, yes, x", "Identity(no)")],
)
def test_a_loop_of_one_trip_is_its_body(operands, goes_on):
    fires("unroll_loop", model("y = " + loop(operands, SIN, goes_on=goes_on)), "Sin")


def test_a_loop_is_unrolled_if_it_gets_no_larger():
    fires("unroll_loop", model("y = " + loop("two, yes, x", SIN)), "Sin Sin")
    declines("unroll_loop", model("y = " + loop("three, yes, x", SIN)))


def test_unroll_forces_it_up_to_so_many_trips():
    tested = model("y, z = " + loop("three, yes, x", SIN + " _s = Cos(_r)", **STACKING), BOTH)
    assert "Loop" not in fires("unroll_loop", tested, unroll=3).ops
    declines("unroll_loop", tested, unroll=2)


@pytest.mark.parametrize(
    ("operands", "code", "goes_on"),
    [
        ("three, yes, x", SIN, "Identity(c)"),
        ('three, "", x', SIN, "Identity(c)"),
        ('three, "", x', SIN, "Less(_i, one)"),
        ("three, c, x", SIN, "Identity(_c)"),
        ("one, yes, x", "_r = RandomUniformLike<seed = 1.0>(_v)", "Identity(_c)"),
    ],
)
def test_unknown_trips_and_random_bodies_are_never_unrolled(operands, code, goes_on):
    declines("unroll_loop", model("y = " + loop(operands, code, goes_on=goes_on)), unroll=8)


def test_a_body_with_an_unknown_op_is_never_unrolled():
    tested = model("y = " + loop("one, yes, x", "_r = my.Op(_v)"), domains=["my"])
    declines("unroll_loop", tested, unroll=8, run=False)


def test_a_loop_that_appends_to_a_list_leaves_no_sequence():
    appending = loop(
        "rows, yes, empty",
        "_e = Gather(x, _i) _r = SequenceInsert(_v, _e)",
        "seq(float[3]) _v",
        "seq(float[3]) _r",
    )
    code = ROWS + f"empty = SequenceEmpty() s = {appending} y = ConcatFromSequence<axis = 0, new_axis = 1>(s)"
    result = fires("unroll_loop", model(code), dims={"n": 4}, unroll=8)
    assert not any("Sequence" in op or op == "Loop" for op in result.ops)


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_directions = [1],",
        "scan_output_directions = [1], scan_output_axes = [-1],",
        "scan_input_axes = [1], scan_output_axes = [1],",
    ],
)
def test_a_scan_unrolls_along_its_axes(attributes):
    tested = model(scan(attributes), "float[3] y, float[3,3] z", "float[3,3] x, float[3] start")
    assert "Scan" not in fires("unroll_loop", tested, unroll=3).ops


def test_an_unread_scan_output_leaves_a_scan():
    tested = model(scan("scan_output_axes = [1],"), "float[3] y", "float[5,3] x, float[3] start")
    fires("drop_dead_carried", tested, "Scan Add")


@pytest.mark.parametrize("passed", ["_w", "x"])
def test_an_unchanged_carried_value_leaves(passed):
    code = "y, z = " + loop("m, c, x, x", f"_r = Add(_v, _w) _s = Identity({passed})", **PAIR)
    result = fires("drop_unchanged_carried", model(code, "float[?,?] y, float[?,?] z", COUNTED))
    assert [len(node.output) for node in result.model.graph.node if node.op_type == "Loop"] == [1]


def test_carried_values_that_trade_places_stay():
    code = "a = Sin(x) y, z = " + loop("m, c, x, a", "_r = Identity(_w) _s = Identity(_v)", **PAIR)
    declines("drop_unchanged_carried", model(code, inputs=COUNTED))


@pytest.mark.parametrize("opset", [13, 18])
def test_sequences_that_trade_places_reach_their_other_readers(opset):
    copy = (
        "_{0} = Identity(_{1})"
        if opset > 13
        else "_t{0} = SequenceInsert(_{1}, x) _{0} = SequenceErase(_t{0})"
    )
    types = "seq(float[n,3]) _{}, seq(float[n,3]) _{}"
    swap = loop(
        "m, c, p, q", copy.format("r", "w") + copy.format("s", "v"), types.format(*"vw"), types.format(*"rs")
    )
    code = f"""a, b = {swap} e = SequenceAt(a, zero)
        f = ConcatFromSequence<axis = 0>(p) y = Concat<axis = 0>(e, f)"""
    assert (
        "Loop"
        in optimized(model(code, inputs=COUNTED + ", seq(float[n,3]) p, seq(float[n,3]) q", opset=opset)).ops
    )


def test_a_dead_carried_value_leaves():
    code = "y, z = " + loop("m, c, x, x", SIN + " _s = Mul(_w, _v)", **PAIR)
    assert "Mul" not in fires("drop_dead_carried", model(code, inputs=COUNTED)).ops


@pytest.mark.parametrize(
    ("code", "goes_on"),
    [
        ("_r = Add(_v, _w)", "Identity(_c)"),
        (SIN + " _t = ReduceSum<keepdims = 0>(_w)", "Less(_t, half)"),
        (SIN + " _t = ReduceSum<keepdims = 0>(_w) _ok = Less(_t, half) _k = Assert(_ok)", "Identity(_c)"),
    ],
)
def test_an_unread_carried_value_stays_while_something_depends_on_it(code, goes_on):
    code = "y, z = " + loop("m, c, x, x", code + " _s = Cos(_w)", **PAIR, goes_on=goes_on)
    declines("drop_dead_carried", model(code, inputs=COUNTED))


def counting(limit, start="yes"):
    """A while loop as tf2onnx writes it."""
    constants = (
        f"first = Constant<value = int32 {{0}}>() unit = Constant<value = int32 {{1}}>() limit = {limit} "
    )
    code = "_u = Add(_t, unit) _r = Sin(_v) _s = Cos(_r) _f = Cast<to = 1>(_u)"
    outputs = "int32 _u, float[?,?] _r, float[n,3] _s"
    body = loop(f'"", {start}, first, x', code, "int32 _t, float[?,?] _v", outputs, "Less(_f, limit)")
    return model(constants + "t, y, z = " + body + "s = Shape(z) k = Gather(s, zero)", BOTH + ", int64 k")


def test_a_counting_condition_becomes_the_trip_count():
    result = fires("count_trips", counting("Constant<value = float {9}>()"), "Loop Sin Cos")
    assert result.constants["k"] == 9


@pytest.mark.parametrize(
    "tested",
    [
        counting("Cast<to = 1>(c)"),
        counting("Constant<value = float {9}>()", start="c"),
    ],
)
def test_a_condition_that_depends_on_inputs_gives_no_count(tested):
    declines("count_trips", tested)


def test_a_shape_that_grows_is_not_taken_for_the_first():
    code = "a = " + loop("m, yes, x", "_r = Concat<axis = 0>(_v, x)") + "y = Shape(a)"
    assert "Loop" in optimized(model(code, "int64[2] y", "float[1,3] x, int64 m")).ops


def test_what_is_learnt_of_the_last_iteration_does_not_reach_the_others():
    code = "_r = Concat<axis = 0>(_v, x) _s = Shape(_r)"
    grown = loop("three, yes, x", code, outputs="float[?,?] _r, int64[2] _s")
    code = f"a, z = {grown} y = Concat<axis = 1>(a, w)"
    optimized(model(code, "float[?,?] y, int64[?,2] z", "float[1,3] x, float[4,1] w"))


def over_constants(operands, code="_r = Add(_v, half)", goes_on="Identity(_c)"):
    return model("y = " + loop(operands, code, "float _v", "float _r", goes_on), "float y", "int64 m")


def test_a_loop_over_constants_is_evaluated():
    tested = over_constants(
        '"", yes, half', "_r = Add(_v, _v) _top = Constant<value = float {1e9}>()", "Less(_r, _top)"
    )
    assert optimized(tested).constants == {"y": 2.0**30}


def test_nested_loops_over_constants_are_evaluated():
    inner = loop("three, yes, outer", "_r = Add(_v, half)", "float _v", "float _r")
    tested = over_constants("three, yes, half", f"outer = Neg(_v) _r = {inner}")
    assert optimized(tested).constants == {"y": np.float32(1.0)}


@pytest.mark.parametrize(
    "tested",
    [
        over_constants('"", yes, half'),
        over_constants('"", yes, half', "_r = Neg(_v) _top = Add(half, half)", "Less(_r, _top)"),
        model(
            "v = Unsqueeze(half, axis0) y = "
            + loop(
                '"", yes, v',
                "_r = Concat<axis = 0>(_v, _v) _n = Size(_r)",
                "float[?] _v",
                "float[?] _r",
                "Less(zero, _n)",
            ),
            "float[?] y",
        ),
    ],
)
def test_an_endless_or_enormous_loop_is_left(tested):
    assert "Loop" in optimized(tested, run=False).ops


def test_a_loop_whose_body_cannot_succeed_has_no_trips():
    text = """g (float[3] x, float[%d] w, int64 n) => (float[?] y) <float one = {1}, bool go = {1}> {
        shape = Shape(x) size = Abs(shape) ones = Expand(one, size)
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[?] old) => (bool again, float[?] new) {
            again = Identity(c) gap = Sub(ones, w) new = Concat<axis = 0>(old, gap)
        }>
    }"""
    fires("drop_idle_loop", text % 4, "Identity")
    declines("drop_idle_loop", text % 3)
