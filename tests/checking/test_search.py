"""The inputs that are found for a model, with the runtime in this process."""

import numpy as np
import pytest

from folder import files
from folder.checking.inputs.search import Search
from folder.checking.inputs.shared import SharedInputs
from folder.checking.running.runtime import Failure
from tests.checking.models import parse, unary
from tests.harness import session


def trials(original, optimized=None):
    runnable = session(original)

    def run(feed):
        try:
            return dict(enumerate(runnable.run(None, feed)))
        except Exception as error:
            return Failure(str(error))

    search = Search(
        SharedInputs(files.from_proto(original), files.from_proto(optimized or original)), [], run
    )
    search.explore()
    return search.trials


def values(found, name):
    return {item for trial in found for item in trial.feed[name].flat}


@pytest.mark.parametrize("dtype", ["int64", "float"])
def test_ids_cover_their_table(dtype):
    found = trials(
        parse(f"""g ({dtype}[b,s] ids) => (float[b,s] y) <float[12] table = {{{str([*range(12)])[1:-1]}}}> {{
            i = Cast <to = 7> (ids) y = Gather(table, i) }}""")
    )
    assert values(found, "ids") == set(range(12))


def test_masks_hold_zeros_and_ones():
    found = trials(parse("g (int64[b,s] attention_mask) => (int64[b,s] y) { y = Neg(attention_mask) }"))
    assert values(found, "attention_mask") == {0, 1}


def test_lengths_fit_the_sequence():
    found = trials(
        parse("""g (float[b,s] x, int64[b] lengths) => (float[b,s] y) {
            y = ReverseSequence <batch_axis = 0, time_axis = 1> (x, lengths) }""")
    )
    assert any(trial.feed["lengths"].max(initial=0) == trial.sizes["s"] > 4 for trial in found)


def test_a_dim_that_is_the_sum_of_two():
    found = trials(
        parse("""g (float[b,seq] x, float[b,past] cache, float[b,total] bias) => (float[b,?] y) {
            all = Concat <axis = 1> (cache, x) y = Add(all, bias) }""")
    )
    sums = [t.sizes for t in found if t.sizes["total"] == t.sizes["past"] + t.sizes["seq"]]
    assert any(sizes["past"] == 0 for sizes in sums) and any(sizes["seq"] == 1 for sizes in sums)
    assert any(len(set(sizes.values())) == 4 for sizes in sums)


def test_sizes_that_a_stride_accepts():
    found = trials(unary("y = SpaceToDepth <blocksize = 32> (x)", "[b,1,h,w]"))
    assert {(32, 32), (64, 32)} <= {(trial.sizes["h"], trial.sizes["w"]) for trial in found}


def test_each_rate_that_the_graph_knows_gets_sizes_of_its_own():
    found = trials(
        parse("""g (float[n] x, int64 rate) => (float[] y) <int64 high = {16000}> {
            is_high = Equal(rate, high)
            y = If(is_high) <
                then_branch = t () => (float[] a) { s = Constant <value_ints = [576]> () a = Reshape(x, s) },
                else_branch = e () => (float[] b) { r = Constant <value_ints = [288]> () b = Reshape(x, r) }>
        }""")
    )
    assert {(bool(t.feed["rate"] == 16000), t.sizes["n"]) for t in found} == {(True, 576), (False, 288)}


def test_a_scalar_takes_every_sign():
    assert {np.sign(value) for value in values(trials(unary("y = Abs(x)", "")), "x")} == {-1, 0, 1}


def test_unnamed_and_repeated_dims_are_sizes_of_their_own():
    found = trials(unary("y = Abs(x)", "[n,n,?,-1]"))
    assert any(len(set(trial.feed["x"].shape)) == 4 for trial in found)


def test_an_input_of_unknown_rank():
    found = trials(unary("y = Transpose <perm = [2, 0, 1]> (x)", "[]"))
    assert {trial.feed["x"].ndim for trial in found} == {3}


def test_sequences_and_strings():
    found = trials(
        parse("""g (seq(float[n]) items, string[n] words) => (int64 y, int64[n] z) {
            y = SequenceLength(items)
            z = ai.onnx.ml.LabelEncoder <keys_strings = ["known"], values_int64s = [1]> (words) }""")
    )
    assert {0, 1, 2} <= {len(trial.feed["items"]) for trial in found}
    assert {"known", "the"} <= values(found, "words")


@pytest.mark.parametrize(
    ("declared", "presence"),
    [(", optional(float[n]) o", {True, False}), (", float[n] o", {True}), ("", {False})],
)
def test_an_optional_follows_the_optimized_model(declared, presence):
    original = parse("g (float[n] x, optional(float[n]) o) => (bool y) { y = OptionalHasElement(o) }")
    optimized = parse(f"g (float[n] x{declared}) => (float[n] y) {{ y = Abs(x) }}")
    assert {"o" in trial.feed for trial in trials(original, optimized)} == presence


def test_pinned_dims_are_kept():
    found = trials(unary("y = Abs(x)", "[b,s]"), unary("y = Abs(x)", "[4,s]"))
    shapes = {trial.feed["x"].shape for trial in found}
    assert {shape[0] for shape in shapes} == {4} and len(shapes) > 3


def test_a_default_is_overridden_unless_frozen():
    text = "g (float[2] x{}) => (float[2] y) <float[2] w = {{1, 0}}> {{ y = Mul(x, w) }}"
    original, frozen = parse(text.format(", float[2] w")), parse(text.format(""))
    assert any("w" in trial.feed for trial in trials(original))
    assert not any("w" in trial.feed for trial in trials(original, frozen))


@pytest.mark.parametrize(
    ("assumptions", "holds"),
    [
        ("a>=1; b>=1", lambda a, b, c: a >= 1 and b >= 1),
        ("a>=1000; a%32==0", lambda a, b, c: a >= 1000 and a % 32 == 0),
        ("a==b; b<=4", lambda a, b, c: a == b <= 4),
        ("c==a+b; a>=10", lambda a, b, c: c == a + b and a >= 10),
    ],
)
def test_assumptions_are_obeyed(assumptions, holds):
    text = "g (float[a] x, float[b] y, float[c] z) => (float[?] all) { all = Concat <axis = 0> (x, y, z) }"
    found = trials(parse(text), parse(text, assumptions=assumptions))
    assert all(holds(**trial.sizes) for trial in found)
    assert len({trial.sizes["a"] for trial in found}) > 1
