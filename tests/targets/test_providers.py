"""The files of qnn and webgpu, held to the real providers: every op, and the cases of the rules' tests."""

import contextlib
import pickle

import numpy as np
import onnx
import pytest

import folder
from folder.ops.schemas import standard_ops
from folder.options import Options
from folder.reports.fitness import fitness
from tests.fuzz.runner import Child
from tests.harness import kept_cases, meets_assumptions, session
from tests.rules import snippets
from tests.targets.providers import Placement, placement
from tests.targets.single_ops import is_ordinary, trials_of

TARGETS = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("qnn", "webgpu")]
SHARES = 32  # of the rules' cases, so that workers can take turns

# How many trials of an op may fail though its target promises them.
EXCUSED = {
    "qnn": {
        "QuantizeLinear": 12,  # it takes these two only round a layer, which is tested below
        "DequantizeLinear": 13,
        "BatchNormalization": 1,  # of two float types
        "GridSample": 1,  # in float16
        "Pad": 1,  # that reflects and cuts
        "Softmax": 1,  # float16 is too coarse for the data of these three
        "LogSoftmax": 2,
        "Tan": 1,
        "TopK": 3,  # it breaks ties in another way
    },
    "webgpu": {
        "ConstantOfShape": 8,  # the CPU works these two out from sizes, and the GPU waits for nothing
        "Size": 16,
        "BatchNormalization": 1,  # of two float types
        "Pad": 1,  # that wraps and cuts
    },
}
# Nodes of these ops that do nothing stay on the CPU. folder removes those.
IDLE = {"Dropout", "one_input", "_noop", "min_greater_than_max"}
# Its scores are near 2**24, so the order of a sum decides which key wins.
ILL_CONDITIONED = "no_bias_that_all_keys_share_bias2"


@pytest.fixture(scope="module")
def place():
    def call(target, model, feed, wanted):
        try:
            return child.call(placement, target, model.SerializeToString(), feed, wanted, seconds=120)
        except ChildProcessError as error:
            return Placement(fault=str(error))

    with Child() as child:
        yield call


@pytest.mark.parametrize("op", sorted(standard_ops() - IDLE))
@pytest.mark.parametrize("target", TARGETS)
def test_what_the_file_promises_runs_there(place, target, op):
    broken = {}
    for name, model, feed, wanted in trials_of(op):
        verdict = fitness(model, Options(target=target))
        is_promised = verdict["runs"] and not verdict["beside"] and not any(word in name for word in IDLE)
        if is_promised and not (found := place(target, model, feed, wanted)).is_whole:
            broken[name] = found
    assert len(broken) <= EXCUSED[target].get(op, 0), broken


@pytest.mark.qnn
@pytest.mark.parametrize("zero", [np.uint8(128), np.uint16(2**15)], ids=["uint8", "uint16"])
def test_the_npu_takes_quantizers_round_a_layer(place, zero):
    pair = "q{0} = QuantizeLinear({0}, $0.02, zero) {1} = DequantizeLinear(q{0}, $0.02, zero)"
    body = f"a = Tanh(x) {pair.format('a', 'b')} c = Sigmoid(b) {pair.format('c', 'd')} y = Tanh(d)"
    made = pinned(
        snippets.model("float[2,8] x", body, 21, zero=zero), feed := {"x": np.ones((2, 8), np.float32)}
    )
    assert place("qnn", made, *ordinary_run(made, [feed])).is_whole


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return kept_cases(tmp_path_factory.mktemp("cases"), "tests/rules")


def ordinary_run(model, feeds):
    for feed in feeds:
        with contextlib.suppress(Exception):  # ONNX Runtime's errors have no common base
            if all(map(is_ordinary, [*feed.values(), *(wanted := session(model).run(None, feed))])):
                return feed, wanted
    return None


def pinned(model, feed):
    for value in (x for x in model.graph.input if x.name in feed):
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=False):
            dim.dim_value = size
    return onnx.shape_inference.infer_shapes(model)


def losses(place, target, cases):
    """The cases that run whole and right there, and after folder do not."""
    for path in cases:
        model, feeds, options = pickle.loads(path.read_bytes())
        if (
            options.keys() - {"target"}
            or ILL_CONDITIONED in path.name
            or not (run := ordinary_run(model, feeds))
        ):
            continue
        model = pinned(model, run[0]) if target == "qnn" else model
        if meets_assumptions(result := folder.optimize(model, target=target, strict=True), run[0]):
            after = place(target, result, *run)
            is_harmed = after.fault or (after.on_cpu and fitness(result, Options(target=target))["causes"])
            if (is_harmed or (after.on_cpu and target == "qnn")) and place(target, model, *run).is_whole:
                yield f"{path.name}: {after}"


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("target", TARGETS)
def test_no_case_of_the_rules_is_lost(place, target, cases, share):
    assert list(losses(place, target, cases[share::SHARES])) == []
