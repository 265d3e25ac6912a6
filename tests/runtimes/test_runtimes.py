"""The cases of all the rules' tests, in other runtimes: what one gets right, it gets right after folder."""

import contextlib
import pickle

import numpy as np
import onnx
import pytest

import folder
from tests.fuzz.runner import Child
from tests.harness import kept_cases, ops, session
from tests.runtimes.engines import ENGINES, complaint

pytestmark = pytest.mark.runtimes
# An engine that corrupts its memory dies only now and then, and perhaps in a later case.
TRIES = 30


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return kept_cases(tmp_path_factory.mktemp("cases"), "tests/rules")


def _is_ordinary(array):
    """These runtimes make no promise about empty tensors, infinities and NaN."""
    return (
        isinstance(array, np.ndarray)
        and array.dtype.kind in "fiub"
        and array.size
        and np.isfinite(array).all()
    )


def _runs(model, feeds):
    runner = session(model)
    for feed in feeds:
        with contextlib.suppress(Exception):  # ONNX Runtime's errors have no common base
            if all(map(_is_ordinary, [*feed.values(), *(outputs := runner.run(None, feed))])):
                yield feed, outputs


def judged(engine, target, cases, scratch):
    """How many cases the engine gets right after folder, and the options of those that it did only before."""
    right, lost = 0, {}

    def tried(model, name, runs):
        graph = (model := onnx.load_from_string(model.SerializeToString())).graph
        for tensor in graph.initializer:  # as exporters write them
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
        for index, node in enumerate(graph.node):
            node.name = node.name or f"node{index}"
        onnx.save(model, path := str(scratch / f"{name}.onnx"))
        try:
            return child.call(complaint, engine, path, *zip(*runs, strict=True), seconds=30)
        except ChildProcessError as error:
            return str(error)

    def ever_fails(model, name, runs):
        return any(tried(model, name, runs) for _ in range(TRIES))

    with Child() as child:
        for path in cases:
            model, feeds, options = pickle.loads(path.read_bytes())
            # Who asks for a type and names no runtime gets it wherever ONNX Runtime has it.
            conversions = {"opset", "without", "outputs", *["dtype"] * (target == "portable")}
            if options.keys() & conversions or not (runs := list(_runs(model, feeds))[:2]):
                continue
            try:
                result = folder.optimize(model, **options | {"target": target})
                fault = tried(result, f"{path.name}_after", runs) if ops(result) else None
            except folder.ModelError as error:
                result, fault = model, str(error)
            right += not fault and bool(ops(result))
            if not fault or ever_fails(model, path.name, runs):
                continue
            if result is model or ever_fails(result, f"{path.name}_after", runs):
                lost[f"{path.name}: {' '.join(set(ops(result)) - set(ops(model)))}: {fault}"] = options
    return right, lost


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("own_target", [False, True])
def test_no_case_is_lost(engine, own_target, cases, tmp_path):
    right, lost = judged(engine, engine if own_target else "portable", cases, tmp_path)
    assert right > len(cases) / 3  # an engine that runs nothing loses nothing
    # To merge dynamic axes takes arithmetic on sizes, and these runtimes cannot follow all of it.
    excused = [case for case, options in lost.items() if "max_rank" in options]
    assert list(lost) == excused[:1]
