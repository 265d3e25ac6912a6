"""The evaluator against the expected outputs of ONNX's node tests."""

import numpy as np

from tests.evaluator.cases import as_op, is_one_tensor_op
from tests.node_cases import as_array, is_deterministic, node_cases


def evaluate_case(case):
    results = as_op(case).evaluate()
    outputs = case.model.graph.node[0].output
    return results and [result for name, result in zip(outputs, results, strict=True) if name]


def matches(result, expected, case):
    if (type(result), result.dtype, result.shape) != (np.ndarray, expected.dtype, expected.shape):
        return False
    if "float" not in result.dtype.name:
        return np.array_equal(result, expected)
    rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(result.dtype.name, 0))
    return np.allclose(
        result.astype(float), expected.astype(float), rtol, max(case.atol, 1e-6), equal_nan=True
    )


def test_no_result_is_wrong_and_few_are_declined():
    cases = [case for case in node_cases() if is_one_tensor_op(case) and is_deterministic(case)]
    declined, wrong = [], []
    for case in cases:
        results = evaluate_case(case)
        if results is None:
            declined.append(case.name)
        elif not all(
            matches(got, as_array(want), case)
            for got, want in zip(results, case.data_sets[0][1], strict=True)
        ):
            wrong.append(case.name)
    assert not wrong
    assert len(declined) <= 0.03 * len(cases), declined


def test_random_cases_are_declined():
    cases = [case for case in node_cases() if is_one_tensor_op(case) and not is_deterministic(case)]
    assert cases
    assert [case.name for case in cases if evaluate_case(case) is not None] == []
