"""Holds an optimized model against the original and against a float64 run of it, element by element."""

import numpy as np
import onnx

from folder import files
from folder.options import Options
from folder.run.pipeline import Pipeline
from tests.accuracy.oracle import Oracle
from tests.fuzz import attention
from tests.fuzz.differential import outcomes, runs
from tests.fuzz.specialising import options_of
from tests.harness import session

# How many times the original's error the result's may be: about a quarter of the type's digits.
_MARGINS = {np.dtype(np.float32): 64, np.dtype(np.float16): 8}
_ROUNDINGS = ("Floor", "Ceil", "Round")


def _optimized(model, fired, **options):
    pipeline = Pipeline(lambda: files.from_proto(model), Options(strict=True, **options))
    fired.update(pipeline.run().rules_fired.keys())
    return files.to_proto(pipeline.model)


def fault(model, feeds, fired):
    """What is wrong with the optimized model, or None. The rules that fire are counted in `fired`."""
    before, after = session(model), session(_optimized(model, fired, target="onnxruntime"))
    dtype = feeds[0]["x0"].dtype
    oracle = None if model.graph.node[-1].op_type in _ROUNDINGS else Oracle(model, dtype)
    for feed in feeds:
        old, new = (each.run(None, feed)[0].astype(float) for each in (before, after))
        if oracle is None:
            true, allowed = old, 0
        else:
            true, error = oracle(feed)
            with np.errstate(all="ignore"):
                allowed = _MARGINS[dtype] * (abs(old - true) + error)
        with np.errstate(all="ignore"):
            is_wrong = np.isfinite(old) & np.isfinite(allowed) & ~(abs(new - true) <= allowed)
        if is_wrong.any():
            at = tuple(np.argwhere(is_wrong)[0])
            return f"{new[at]} for {old[at]} (in float64 {true[at]}) where x0 is {feed['x0'][at]}"
    return None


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
