"""The benchmark that hands the algebra's decisions to Z3 proves true ones and refutes false ones."""

import numpy as np
import onnx
import pytest
import z3

from benchmarks.proofs import Claim, Formulas, Recorder, main, verdict
from folder.symbolic import algebra
from folder.symbolic.dims import within
from folder.symbolic.knowledge import Knowledge, Symbols
from tests.harness import parse

SYMBOLS = Symbols()
n, s = SYMBOLS.fresh(), SYMBOLS.fresh()


def verdicts(decide):
    recorder = Recorder()
    with recorder.recording():
        decide()
    return {(claim.name, verdict(claim)) for claim in recorder.claims.values()}


def learn():
    knowledge = Knowledge(SYMBOLS)
    knowledge.bound(algebra.floordiv(n, 4), 2)
    knowledge.refine(n)


def test_what_knowledge_decides_is_proved_from_its_lessons():
    assert verdicts(learn) == {("FloorDiv.of", "proved"), ("Knowledge.refine", "proved")}


def test_a_false_inference_from_a_lesson_is_refuted(monkeypatch):
    monkeypatch.setattr(algebra.FloorDiv, "implied_bounds", lambda self, *_: [(self.args[0], 9, 99)])
    assert ("Knowledge.refine", "refuted") in verdicts(learn)


@pytest.mark.parametrize(
    "claim",
    [
        Claim("is_nonnegative", (n - s,), True),
        Claim("differ", (n, s + 1), True),
        Claim("Zero.of", (algebra.floordiv(n, 2) * 2, n), 1),
        Claim("Broadcast.of", (n, s), algebra.maximum(n, s)),
        Claim("Float32.of", (n,), n),
        Claim("Min", (n, 5), within(algebra.minimum(n, 5), 1)),
    ],
    ids=lambda claim: claim.name,
)
def test_a_planted_claim_is_refuted(claim):
    assert verdict(claim) == "refuted"


@pytest.mark.parametrize("number", [2**24 + 1, 2**24 + 3, -(2**25) - 2, 2**25 + 6, 2**40 + 12345, 7])
def test_float32_is_defined_as_it_rounds(number):
    assert z3.simplify(Formulas().float32(z3.IntVal(number))).as_long() == int(np.float32(number))


def test_a_fault_in_the_algebra_fails_the_run_on_a_model(tmp_path, monkeypatch):
    text = "g (float[n] x) => (float[m] y) <int64[1] a = {0}, int64[1] b = {5}> { y = Slice(x, a, b) }"
    onnx.save(parse(text), path := tmp_path / "model.onnx")
    assert main([path]) == 0
    monkeypatch.setattr(algebra, "is_nonnegative", lambda dim: True)
    assert main([path]) == 1
