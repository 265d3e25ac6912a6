"""ONNX's node tests in every opset, and without their own op, on inputs that are not constant.

`python -m tests.node_case_conversions [PREFIX...]` runs them all, and lists what is refused.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from onnx.reference import ReferenceEvaluator

from folder import ModelError, files
from folder.checking.differences import measure
from folder.ops.schemas import OLDEST_OPSET
from folder.ops.traits import UNARY_OPS
from folder.options import Options
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from tests.fuzz.differential import checker_complaint, outcomes, runs
from tests.harness import ops
from tests.installed import NEWEST_OPSET
from tests.node_case_runs import closed, inputs_of, outputs_of, settings_of, symbolic
from tests.node_cases import is_deterministic, node_cases

OPSETS = range(OLDEST_OPSET, NEWEST_OPSET + 1)
_SHARES = {"float16": 4e-3}
# Where a formula may overflow or cancel though the op does not.
_OVERFLOWING = {*UNARY_OPS, "LogSoftmax", "ReduceLogSumExp", "Softmax", "SoftmaxCrossEntropyLoss"}


@dataclass
class Tally:
    verdicts: Counter = field(default_factory=Counter)  # by flag, op and verdict
    fired: set = field(default_factory=set)
    faults: list = field(default_factory=list)


@cache
def lone_nodes():
    """The cases of one standard op. The others are mostly the same ones, spelled by the op's function."""
    cases = (case for case in node_cases() if len(case.model.graph.node) == 1 and is_deterministic(case))
    return sorted(
        (case for case in cases if not case.model.graph.node[0].domain and "expanded" not in case.name),
        key=lambda case: case.name,
    )


def _opset_of(model):
    return model.opset_import[0].version


def _op_of(model):
    return model.graph.node[-1].op_type


def _forms(case):
    """The model as it is, with constant settings as in real models, and with named dims as well."""
    feed, settings = inputs_of(case), settings_of(case)
    data = {name: each for name, each in feed.items() if name not in settings}
    settled = closed(case.model, settings)
    return [*[(closed(case.model, {}), feed)] * bool(settings), (settled, data), (symbolic(settled), data)]


def _differs(wanted, found):
    if not runs(found):
        return f"result fails: {found}"
    for name, each in wanted.items():
        share = _SHARES.get(str(getattr(each, "dtype", "")), 1e-4)
        if not (difference := measure(name, each, found[name], share, floor=1e-6)).is_tolerated:
            return f"outputs differ: {difference}"
    return None


def _runs_of(case, model, feed):
    """Feeds, each with what ONNX Runtime gives. For an opset that it does not load, the case has the word."""
    if _opset_of(model) > NEWEST_OPSET:
        return [(feed, outputs_of(case))]
    if not runs(wanted := outcomes(model, [feed])[0]):
        return []
    if _op_of(model) not in _OVERFLOWING or (x := feed[name := next(iter(feed))]).dtype.kind != "f":
        return [(feed, wanted)]
    with np.errstate(over="ignore"):
        large = [feed | {name: np.asarray(x * factor, x.dtype)} for factor in (200, -200)]
    pairs = zip(large, outcomes(model, large), strict=True)
    return [(feed, wanted), *(pair for pair in pairs if all(np.isfinite(y).all() for y in pair[1].values()))]


def _converted(model, options, tally):
    """None if it is refused, or comes with the warning that ONNX Runtime has no kernel in that opset."""
    pipeline = Pipeline(model, Settings.of(Options(strict=True, **options)))
    try:
        report = pipeline.run()
    except ModelError as error:
        assert "must stay" in str(error), error
        return None
    if any(warning.startswith("ONNX Runtime cannot run") for warning in report.warnings):
        return None
    tally.fired.update(report.rules_fired)
    result = files.to_proto(pipeline.model)
    assert options.get("without") not in ops(result), "the op is still there"
    assert not (complaint := checker_complaint(result)) or checker_complaint(model), complaint
    stops_short = any(warning.startswith("the opset is") for warning in report.warnings)
    assert stops_short or _opset_of(result) == options.get("opset", _opset_of(model)), "another opset"
    return result


def _hold(result, known_runs, is_new):
    """ONNX Runtime need not have the kernels of other float types for an op that is newer than it is."""
    feeds = [feed for feed, _ in known_runs]
    if is_new and any(x.dtype.name in ("bfloat16", "float64") for x in feeds[0].values()):
        names = [value.name for value in result.graph.output]
        founds = [dict(zip(names, ReferenceEvaluator(result).run(None, feed), strict=True)) for feed in feeds]
    else:
        founds = outcomes(result, feeds)
    for (_, wanted), found in zip(known_runs, founds, strict=True):
        assert not (fault := _differs(wanted, found)), fault


def _judge(case, model, known_runs, options, tally):
    """The cases are of each op's last version, so the way back up is what tries the older ones."""
    if (result := _converted(model, options, tally)) is None:
        return "refused"
    _hold(result, known_runs, is_new := _opset_of(model) > NEWEST_OPSET)
    if _opset_of(result) < _opset_of(model) and "without" not in options:
        back = _converted(result, {"opset": min(_opset_of(model), NEWEST_OPSET)}, tally)
        assert back is not None, "the way back is refused"
        _hold(back, known_runs, is_new)
    if known_runs:
        return "right"
    feed, wanted = inputs_of(case), outputs_of(case)  # another opset may have the kernel that this one lacks
    [found] = outcomes(result, [{value.name: feed[value.name] for value in result.graph.input}])
    if not runs(found) or not all(
        getattr(each, "dtype", np.dtype(object)).isbuiltin == 1 for each in wanted.values()
    ):
        return "valid, but not run"
    assert not (fault := _differs(wanted, found)), fault
    return "right"


def tally_of(cases, opsets=OPSETS, drawn=None):
    """Each model goes to all the `opsets`, or to so many that are `drawn` from them."""
    tally = Tally()
    for case in cases:
        rng = random.Random(case.name)
        for number, (model, feed) in enumerate(_forms(case)):
            own = model.opset_import[0].version = max(_opset_of(model), OLDEST_OPSET)
            known_runs = _runs_of(case, model, feed)
            lacking = {"without": _op_of(model)} | ({"opset": NEWEST_OPSET} if own > NEWEST_OPSET else {})
            chosen = rng.sample(opsets, drawn) if drawn else opsets
            for options in (lacking, *({"opset": opset} for opset in chosen)):
                try:
                    verdict = _judge(case, model, known_runs, options, tally)
                    tally.verdicts[next(iter(options)), _op_of(model), verdict] += 1
                except Exception as error:
                    tally.faults.append(f"{case.name}, form {number}, {options}: {error!r}")
    return tally


def main(prefixes):
    tally = tally_of([case for case in lone_nodes() if case.name.startswith(tuple(prefixes) or "")])
    totals = Counter((flag, verdict) for flag, _, verdict in tally.verdicts.elements())
    refused = Counter((flag, op) for flag, op, verdict in tally.verdicts.elements() if verdict == "refused")
    print(dict(totals), f"refused: {dict(refused.most_common())}", *tally.faults, sep="\n")
    return int(bool(tally.faults))


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
