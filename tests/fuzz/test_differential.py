"""The fuzzer must be able to fail: each of these optimizers is wrong in its own way."""

import json
import os

import numpy as np
import onnx
import pytest

from folder import files
from folder.checking.graphs import all_nodes
from tests.fuzz import programs
from tests.fuzz.differential import compare, keeps_contract, outcomes
from tests.fuzz.excuses import spoiled_outputs
from tests.fuzz.runner import faults, main
from tests.fuzz.shrinking import shrink
from tests.harness import parse


def program(seed):
    """Without options, which the optimizers here do not read."""
    model, feeds = programs.program(seed)
    model.graph.ClearField("doc_string")
    return model, feeds


def unchanged(model):
    return model


def retyping(old, new):
    def optimize(proto):
        model = files.from_proto(proto)
        for node in all_nodes(model):
            if node.op_type == old:
                node.op_type = new
        return files.to_proto(model)

    return optimize


def dropping_an_output(model):
    model.graph.output.pop()
    return model


def never_settling(model):
    model.doc_string += "again"
    return model


def stale_shapes(model):
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.shape.dim.add()
    return model


def dropping_assertions(proto):
    model = files.from_proto(proto)
    for node in all_nodes(model):
        if node.op_type == "Assert" and not node.outputs[0].uses():
            node.graph.remove(node)
    return files.to_proto(model)


def raising(model):
    raise KeyError("oops")


def crashing(model):
    if model == program(1)[0]:
        os._exit(1)
    return raising(model)


def first_fault(optimize):
    return next((seed, fault) for seed in range(100) if (fault := compare(*program(seed), optimize)))


def test_a_right_optimizer_has_no_fault():
    assert [compare(*program(seed), unchanged) for seed in range(20)] == [None] * 20


@pytest.mark.parametrize(
    ("optimize", "kind"),
    [
        (retyping("Sub", "Add"), "outputs differ"),
        (dropping_an_output, "interface changed"),
        (never_settling, "no fixpoint"),
        (stale_shapes, "checker fails"),
        (dropping_assertions, "assertion lost"),
        (raising, "raised KeyError"),
    ],
)
def test_a_wrong_optimizer_is_caught(optimize, kind):
    assert first_fault(optimize)[1].startswith(kind)


def test_a_failure_shrinks_to_a_few_nodes():
    optimize = retyping("Sub", "Add")
    model, feeds, fault = shrink(*program(first_fault(optimize)[0]), optimize)
    assert fault.startswith("outputs differ") and len(feeds) == 1
    assert "Sub" in onnx.printer.to_text(model) and len(all_nodes(files.from_proto(model))) <= 8


def test_the_runner_goes_on_after_a_crash():
    found = dict(faults(program, range(1, 3), crashing))
    assert found[1] == "crash: the process died" and found[2].startswith("raised")


def test_the_command_prints_failing_seeds(capsys):
    assert main(["programs", "--seeds", "3:5"], never_settling) == 1
    assert capsys.readouterr().out.splitlines()[1:] == [
        "seed 4: no fixpoint: a second run changes the bytes",
        "2 of 2 seeds fail",
    ]


def test_garbage_from_a_concat_excuses_only_the_outputs_behind_it():
    model = parse("""g (float[a,b] x, float[2,2] z) => (float[?,?] y, float[2,2] beside) {
        joined = Concat<axis = 0>(z, x) y = Abs(joined) beside = Sub(z, z) }""")
    feed = {"x": np.ones((1, 0), np.float32), "z": np.ones((2, 2), np.float32)}
    assert spoiled_outputs(model, feed, outcomes) == {"y"}
    assert compare(model, [feed], retyping("Sub", "Add")).startswith("outputs differ")


def test_an_average_is_excused_only_where_its_input_is_shorter_than_the_window():
    model = parse(
        "g (float[1,1,n] x) => (float[1,1,?] y) { y = AveragePool<kernel_shape = [3], strides = [2]>(x) }"
    )
    model.graph.doc_string = json.dumps({"aims": {"opset": 19}})
    assert [keeps_contract(model, {"x": np.ones((1, 1, n), np.float32)}) for n in (2, 3)] == [False, True]
