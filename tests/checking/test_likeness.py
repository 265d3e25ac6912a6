"""The check as a gate: cosines, top classes, JSON and progress."""

import json

import numpy as np
import onnx
import pytest

from folder import UsageError
from folder.checking import check
from folder.checking.differences import measure
from folder.cli import main
from tests.checking.models import parse, scaled

PLAIN = "g (float[n,8] x) => (float[n,8] y) { y = Tanh(x) }"
QUANTIZED = """g (float[n,8] x) => (float[n,8] y) <float step = {0.05}, int8 zero = {0}> {
    q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) y = Tanh(d) }"""


def test_the_cosine_and_the_top_classes_are_measured():
    found = measure("y", np.array([[3.0, 4], [0, 0]]), np.array([[4.0, 3], [0, 0]]), 1e-4)
    assert (found.difference, found.top_class) == (1, 0.5) and found.cosine == pytest.approx(24 / 25)
    assert str(found).endswith("cosine 0.960000, same top class in 1 of 2 rows")


def test_a_fill_does_not_lift_the_cosine():
    assert measure("y", np.array([1, 0, -1e9]), np.array([0, 1, -16384.0]), 1e-4).cosine == 0


def test_classes_lie_along_the_last_axis_with_a_choice():
    scores = np.eye(3).reshape(3, 3, 1, 1)
    assert measure("y", scores, scores[::-1], 1e-4).top_class == pytest.approx(1 / 3)
    assert measure("y", np.ones((3, 1)), np.ones((3, 1)), 1e-4).top_class is None


@pytest.mark.parametrize(
    ("wanted", "found", "passes"),
    [
        ([1.0, 2], [1.1, 2], True),
        ([1.0, 2], [2.0, 1], False),
        ([1.0, 2], [0.0, 0], False),
        ([0.0, 0], [0.0, 0], True),
        ([1.0, 2], [np.nan, 2], False),
        ([1.0, 2], [1.0, 2, 0], False),
        ([1] * 10, [1] * 9 + [2], True),
        ([1] * 10, [1] * 8 + [2, 2], False),
    ],
)
def test_what_a_least_cosine_lets_pass(wanted, found, passes):
    assert measure("y", np.array(wanted), np.array(found), np.inf, min_cosine=0.9).is_tolerated == passes


def test_a_quantized_copy_passes_by_its_cosine():
    a, b = parse(PLAIN), parse(QUANTIZED)
    assert check(a, b).reason.endswith("pass --min-cosine")
    result = check(a, b, min_cosine=0.9)
    assert result and 0.9 < result.differences[0].cosine < 1
    assert "less alike than 0.999999" in check(a, b, min_cosine="0.999999").reason


def test_a_tolerance_holds_beside_the_cosine():
    assert check(scaled(1), scaled(2), min_cosine=0.99)
    assert not check(scaled(1), scaled(2), min_cosine=0.99, tolerance=0.5)


@pytest.mark.parametrize(
    "options", [{"min_cosine": 99}, {"min_cosine": "nan"}, {"min_cosine": 1, "exact": True}]
)
def test_a_cosine_that_makes_no_sense_is_refused(options):
    with pytest.raises(UsageError, match="cosine"):
        check(scaled(1), scaled(1), **options)


@pytest.mark.parametrize(
    ("arguments", "code", "status"),
    [("b.onnx --min-cosine 0.9", 0, "passed"), ("b.onnx", 1, "mismatch"), ("none.onnx", 1, "error")],
)
def test_json_has_a_status_whatever_happens(tmp_path, monkeypatch, capsys, arguments, code, status):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(PLAIN), "a.onnx")
    onnx.save(parse(QUANTIZED), "b.onnx")
    assert main(["check", "a.onnx", *arguments.split(), "--json"]) == code
    found = json.loads(capsys.readouterr().out)
    assert found["status"] == status and bool(found["reason"]) == bool(code)
    assert [each["cosine"] > 0.9 for each in found["outputs"]] == [True] * (status != "error")


def test_progress_is_told_of_each_run():
    told = []
    result = check(scaled(1), scaled(1), progress=told.append)
    assert told[0] == "loading the original"
    assert told[-1] == f"running the optimized model: input {len(result.sizes)}"
