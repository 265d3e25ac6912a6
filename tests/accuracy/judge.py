"""Holds an optimized model against the original and against a float64 run of it, element by element."""

import numpy as np
import onnx

from folder import files
from folder.options import Options
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from tests.accuracy.half import half_session
from tests.accuracy.oracle import Oracle
from tests.fuzz import attention
from tests.fuzz.differential import outcomes, runs
from tests.fuzz.specialising import options_of

# How many times the original's error the result's may be: about a quarter of the type's digits.
_MARGINS = {np.dtype(np.float32): 64, np.dtype(np.float16): 8}
_ROUNDINGS = ("Floor", "Ceil", "Round")


def _optimized(model, fired, **options):
    pipeline = Pipeline(model, Settings.of(Options(strict=True, **options)))
    fired.update(pipeline.run().rules_fired.keys())
    return files.to_proto(pipeline.model)


def fault(model, feeds, fired, tally):
    """What is wrong with the optimized model, or None. Counts the rules that fire, and the verdicts."""
    before, after = half_session(model), half_session(_optimized(model, fired, target="onnxruntime"))
    judge = Judge(model, feeds[0]["x0"].dtype)
    for feed in feeds:
        old, new = (each.run(None, feed)[0].astype(float) for each in (before, after))
        verdicts = judge(feed, old, new)
        tally.update((judge.dtype.name, verdict) for verdict in verdicts.ravel().tolist())
        if (verdicts == "wrong").any():
            at = tuple(np.argwhere(verdicts == "wrong")[0])
            return f"{new[at]} for {old[at]} where x0 is {feed['x0'][at]}"
    return None


def share(tally, dtype, verdict):
    return tally[dtype, verdict] / max(1, sum(count for key, count in tally.items() if key[0] == dtype))


class Judge:
    """Calls each element right, wrong, excused by an overflow, or unjudged, where any number would pass."""

    def __init__(self, model, dtype):
        self.model, self.dtype, self.largest = model, dtype, float(np.finfo(dtype).max)
        self.oracle = None if model.graph.node[-1].op_type in _ROUNDINGS else Oracle(model, dtype)

    @np.errstate(all="ignore")
    def __call__(self, feed, old, new):
        is_same = (new == old) | (np.isnan(new) & np.isnan(old))
        if self.oracle is None:
            return np.where(is_same, "right", "wrong")
        true, error = self.oracle(feed)
        allowed = _MARGINS[self.dtype] * (np.where(np.isfinite(old), abs(old - true), 0) + error)
        # An infinity stands for any number from the largest on.
        least, found, most = np.clip([true - allowed, new, true + allowed], -self.largest, self.largest)
        is_open = ~(most - least < 2 * self.largest)
        is_right = is_same | ((least <= found) & (found <= most))
        verdicts = np.where(is_open, "unjudged", np.where(is_right, "right", "wrong")).astype(object)
        if (is_wrong := verdicts == "wrong").any():
            is_near_overflow = np.isinf(Oracle(self.model, self.dtype, self.largest / 4)(feed).error)
            verdicts[is_wrong & is_near_overflow] = "excused"
        return verdicts


def attention_fault(seed, fired):
    """The same for a generated attention block. Its error is that of the original, or else one rounding."""
    (model, feeds), (wide, wide_feeds) = attention.program(seed), attention.program(seed, is_wide=True)
    optimized = _optimized(model, fired, **options_of(model))
    results = [outcomes(*pair)[:4] for pair in ((model, feeds), (optimized, feeds), (wide, wide_feeds))]
    for before, after, exact in zip(*results, strict=True):
        for name, old in before.items() if runs(before) else ():
            new, true = after[name].astype(float), exact[name]
            is_kept = np.isfinite(old) & np.isfinite(true)
            errors = [abs(each - true)[is_kept].max(initial=0) for each in (old, new)]
            rounding = np.finfo(old.dtype).eps * abs(true[is_kept]).max(initial=1)
            if not errors[1] <= _MARGINS[old.dtype] * (errors[0] + rounding):
                return f"{name} is off by {errors[1]}, and in the original by {errors[0]}"
    return None


def spelled(model):
    constants = (f"{t.name} = {onnx.numpy_helper.to_array(t).ravel()}" for t in model.graph.initializer)
    return "\n".join([*map(onnx.printer.to_text, model.graph.node), *constants])
