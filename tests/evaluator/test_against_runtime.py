"""Whatever the evaluator folds, ONNX Runtime runs, with the same result."""

from contextlib import suppress

import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from folder.evaluator.trusted import TRUSTED
from tests.evaluator.cases import as_op, is_one_tensor_op, modes, variations
from tests.evaluator.runtime import Unsupported
from tests.evaluator.samples import DTYPES, LAST_OPSET, SAMPLERS, SCHEMAS, samples
from tests.installed import IS_OLD
from tests.node_cases import node_cases


def in_the_runtime(names):
    return [name for name in names if any(s.since_version <= LAST_OPSET for s in SCHEMAS.get(name, ()))]


IN_THE_RUNTIME = in_the_runtime(TRUSTED)


def count_agreements(ops, excused=(Unsupported,)):
    count = 0
    for op in ops:
        if (results := op.evaluate()) is not None:
            with suppress(*excused):
                op.assert_agrees(results)
                count += 1
    return count


@pytest.mark.parametrize("op_type", in_the_runtime(SAMPLERS))
def test_kernel(op_type):
    assert count_agreements(samples(op_type, 30)) >= 5


def examples(op_type):
    cases = [case for case in node_cases() if case.model.graph.node[0].op_type == op_type]
    ops = [as_op(case) for case in cases if is_one_tensor_op(case)]
    ops = [op for op in ops if all(array is None or array.dtype in DTYPES.values() for array in op.inputs)]
    if IS_OLD and all(op.evaluate() is None for op in ops):
        pytest.skip("this onnx has no example of the op that folder would fold")
    return ops


@pytest.mark.parametrize("op_type", IN_THE_RUNTIME)
def test_reference(op_type):
    assert count_agreements(variations(examples(op_type), 12))


@pytest.mark.parametrize("op_type", IN_THE_RUNTIME)
def test_reference_in_every_mode(op_type):
    """Settings drawn at random need not make a node that runs."""
    calls = modes(examples(op_type), 300 if op_type == "Attention" else 30)
    assert count_agreements(calls, (Unsupported, Fail, InvalidArgument, RuntimeException))
