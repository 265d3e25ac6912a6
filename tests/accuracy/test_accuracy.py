from collections import Counter

import numpy as np
import onnx
import pytest

import folder
from folder.rules import all_rules
from tests.accuracy.half import half_session
from tests.accuracy.judge import Judge, attention_fault, fault, share
from tests.accuracy.motifs import COMPOSITES, LAYERS, OTHERS, case
from tests.harness import parse, session
from tests.prices import without_launch_price


@pytest.mark.parametrize(
    ("seeds", "repeats"), [(range(300, 550), 3), pytest.param(range(3000), 20, marks=pytest.mark.slow)]
)
def test_every_inexact_rule_fires_and_keeps_the_accuracy(seeds, repeats):
    fired, tally = Counter(), Counter()
    each_motif = enumerate((*LAYERS, *COMPOSITES, *OTHERS) * repeats)
    faults = {chosen: fault(*case(*chosen), fired, tally) for chosen in (*zip(seeds), *each_motif)}
    for seed in range(50 * repeats):
        with without_launch_price(seed % 2):
            faults[f"attention {seed}"] = attention_fault(seed, fired)
    assert {seed: found for seed, found in faults.items() if found} == {}
    assert {rule.name for rule in all_rules() if rule.inexact and not rule.lowers} - fired.keys() == set()
    for dtype, least in (("float16", 0.95), ("float32", 0.98)):
        assert share(tally, dtype, "right") >= least
        assert share(tally, dtype, "excused") <= 0.001


def verdicts(body, x, old, new):
    kind = "float16" if x.dtype == np.float16 else "float"
    model = parse(f"g ({kind}[n] x) => ({kind}[n] y) {{ {body} }}", opset=23)
    return Judge(model, x.dtype)({"x": x}, np.array(old, float), np.array(new, float)).tolist()


@pytest.mark.parametrize(
    ("x", "old", "new", "verdict"),
    [
        (3, 9, 9.01, "right"),
        (3, 9, 10, "wrong"),
        (3, 9, np.inf, "wrong"),
        (3, 9, np.nan, "wrong"),
        (200, 40000, 40032, "right"),
        (200, 40000, np.inf, "excused"),
        (300, np.inf, np.inf, "right"),
        (300, np.inf, 7, "excused"),
        (np.inf, np.inf, 7, "unjudged"),
    ],
)
def test_the_verdicts_of_the_judge(x, old, new, verdict):
    assert verdicts("y = Mul(x, x)", np.array([x], np.float16), [old], [new]) == [verdict]


def test_a_softmax_may_flush_only_what_is_subnormal():
    body = "m = ReduceMax(x)  c = Sub(x, m)  e = Exp(c)  s = ReduceSum(e)  y = Div(e, s)"
    x = np.array([0, -80, -88, -100], np.float32)
    assert verdicts(body, x, np.exp(x), [1, 0, 0, 0]) == ["right", "wrong", "right", "right"]


def largest_result_of_a_layer(model, feed):
    model = folder.optimize(model)
    layers = [node.output[0] for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, layers))
    return max(abs(each).max() for each in session(model).run(layers, feed)) if layers else 0


def test_float16_keeps_ordinary_inputs_finite_among_hostile_constants():
    """Only data can show that a layer's result is too large, and calibration must then mend it."""
    calibrated = set()
    for seed in range(150):
        model, feeds = case(seed)
        before, after = session(model), half_session(folder.optimize(model, dtype="float16", strict=True))
        for feed in feeds[:2] if feeds[0]["x0"].dtype == np.float32 else ():
            old, new = (each.run(None, feed)[0] for each in (before, after))
            if not np.isfinite(new[np.isfinite(old)]).all():
                assert largest_result_of_a_layer(model, feed) > np.finfo(np.float16).max, seed
                new = half_session(folder.optimize(model, dtype="float16", calibrate=feed)).run(None, feed)[0]
                assert np.isfinite(new[np.isfinite(old)]).all(), seed
                calibrated.add(seed)
    assert len(calibrated) <= 2
