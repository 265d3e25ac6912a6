import numpy as np
import pytest

from tests.harness import declines, fires, nodes

WEIGHT = "float[2,2] w = {1, 2, -3, 0.5}, float[2] bias = {1, 2}, int64 one = {1}, int64 zero = {0}"


def loop(body, inputs="", trips="trips", before=""):
    return f"""g (float[n,2] x, int64 trips {inputs}) => (float[n,2] y) <{WEIGHT}> {{ {before}
        y = Loop({trips}, "", x)
        <body = b (int64 i, bool go, float[n,2] state) => (bool on, float[n,2] next) {{
            on = Identity(go) {body} }}> }}"""


def inner_ops(result):
    (owner,) = (node for node in result.model.graph.node if node.op_type in ("Loop", "Scan"))
    (body,) = (each.g for each in owner.attribute if each.name == "body")
    return [node.op_type for node in nodes(body) if node.op_type != "Identity"]


def test_an_invariant_chain_leaves_the_loop():
    text = loop("k = MatMul(m, w) t = Tanh(k) u = Add(t, bias) next = Mul(state, u)", ", float[n,2] m")
    assert inner_ops(fires("hoist_invariants", text)) == ["Mul"]


@pytest.mark.parametrize(
    ("work", "inputs"),
    [
        ("u = Gather(m, trips)", "float[k,2] m"),
        ("u = MatMul(m, w)", "float[n,k] m"),
        ("u = Add(m, x)", "float[k,2] m"),
        ("q = Div(one, trips) u = Cast<to = 1>(q)", "float[k] m"),
    ],
)
def test_what_could_fail_stays_unless_the_loop_is_sure_to_run(work, inputs):
    body = f"{work} next = Mul(state, u)"
    declines("hoist_invariants", loop(body, f", {inputs}"))
    fires(
        "hoist_invariants",
        loop(body, f", {inputs}", "many", "many = Constant<value_int = 40>()"),
        tolerance=1e-4,
    )


def test_random_numbers_are_drawn_in_every_iteration():
    declines("hoist_invariants", loop("u = RandomUniformLike(x) next = Mul(state, u)"), run=False)


CELL = "row = Gather(steps, {index}) p = {product} q = MatMul(state, w) s = Add(p, q) next = Tanh(s)"
COUNT = "size = Shape(steps) count = Gather(size, zero)"


@pytest.mark.parametrize("product", ["MatMul(row, w)", "Gemm<transB = 1>(row, w, bias)"])
def test_the_inputs_product_is_done_for_all_steps(product):
    text = loop(CELL.format(index="i", product=product), ", float[t,n,2] steps", "count", COUNT)
    assert inner_ops(fires("batch_input_product", text)) == ["Gather", "MatMul", "Add", "Tanh"]


def test_a_loop_that_reads_few_of_the_rows_keeps_its_product():
    declines(
        "batch_input_product", loop(CELL.format(index="i", product="MatMul(row, w)"), ", float[t,n,2] steps")
    )


def test_a_scan_goes_through_the_products():
    text = f"""g (float[2] x, float[t,2] steps) => (float[2] y) <{WEIGHT}> {{
        y = Scan<num_scan_inputs = 1, body = b (float[2] state, float[2] row) => (float[2] next) {{
            p = MatMul(row, w) s = Add(p, state) next = Tanh(s) }}>(x, steps) }}"""
    feeds = [{"x": np.ones(2, np.float32), "steps": np.linspace(0, 1, 8, dtype=np.float32).reshape(4, 2)}]
    assert inner_ops(fires("batch_input_product", text, feeds=feeds)) == ["Add", "Tanh"]


def collecting(settings, rank, step="next = Tanh(state) longer = SequenceInsert(list, next)"):
    return f"""g (float[n,3] x, int64 trips) => (float[{",".join("?" * rank)}] y) <int64 zero = {{0}}> {{
        empty = SequenceEmpty()
        last, all = Loop(trips, "", x, empty)
        <body = b (int64 i, bool go, float[?,3] state, seq(float[?,3]) list)
            => (bool on, float[?,3] next, seq(float[?,3]) longer) {{ on = Identity(go) {step} }}>
        y = ConcatFromSequence<{settings}>(all) }}"""


@pytest.mark.parametrize(
    ("settings", "rank"),
    [("axis = 0, new_axis = 1", 3), ("axis = -1, new_axis = 1", 3), ("axis = 0", 2), ("axis = -1", 2)],
)
def test_a_list_that_is_only_appended_to_is_a_scan_output(settings, rank):
    target = "portable" if rank == 3 else "onnxruntime"  # the default brings in no higher rank
    result = fires("stack_in_loop", collecting(settings, rank), target=target)
    assert not any("Sequence" in op for op in result.ops)
    assert not any("veil" in node.name for node in nodes(result.model.graph))


@pytest.mark.parametrize(
    "step",
    [
        "next = Tanh(state) longer = SequenceInsert(list, next, zero)",
        "next = Concat<axis = 0>(state, state) longer = SequenceInsert(list, next)",
    ],
)
def test_a_list_that_grows_at_the_front_or_by_other_sizes_stays(step):
    declines("stack_in_loop", collecting("axis = 0", 2, step), target="onnxruntime")
