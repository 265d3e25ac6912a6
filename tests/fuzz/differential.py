"""Holds an optimizer against the original model in ONNX Runtime."""

import json
from collections import Counter

import numpy as np
import onnx

from folder import files
from folder.checking.differences import measure
from folder.checking.running.guards import ASSERTION, COPIED_DIM, guard_reshapes
from folder.checking.running.runtime import Failure
from folder.checking.running.worker import open_session
from folder.errors import FolderError
from folder.ops.traits import RANDOM_OPS
from folder.options import Options
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from folder.targets import chosen
from tests.facts.audit import FalseFact, audit, lowered
from tests.fuzz.excuses import has_short_window, spoiled_outputs
from tests.fuzz.specialising import options_of, without_aim
from tests.harness import meets_assumptions, nodes

EXACT = "exact"  # the doc string of a model that is to be optimized with `exact=True`
TALLY = Counter()  # of this process: the rules that fired, and what was compared
_LAST_WITH_RANDOM_KERNELS = 21
_SHARES = {onnx.TensorProto.FLOAT16: 2e-2, onnx.TensorProto.FLOAT: 1e-4}


def optimize_strictly(model):
    options = Options(strict=True, exact=model.doc_string == EXACT, **options_of(model))
    pipeline = Pipeline(model, Settings.of(options))
    TALLY.update(pipeline.run().rules_fired.keys())
    return files.to_proto(pipeline.model)


def compare(model, feeds, optimize):
    """The optimizer's fault on this model as "kind: details", or None.

    Outputs must agree bit for bit. Where they are only close, they must agree so with `exact=True`.
    A model that asks for another float type is judged without that first, and then loosely with it.
    """
    if "dtype" not in options_of(model):
        return _fault(model, feeds, optimize)
    return _fault(without_aim(model, "dtype"), feeds, optimize) or _fault(model, feeds, optimize)


def _fault(model, feeds, optimize):
    wanted = outcomes(model, feeds)
    cases = [(feed, each) for feed, each in zip(feeds, wanted, strict=True) if runs(each) or trips(each)]
    if not cases:
        return None
    TALLY.update({"models that run": 1, "runs compared": len(cases)})
    TALLY["models with options"] += any(options_of(model)[k] for k in ("dims", "assume", "input_shapes"))
    TALLY["models with aims"] += _has_aim(model)
    try:
        result = optimize(_copy(model))
    except FolderError as error:
        if _is_declined_aim(model, error):
            is_basic = any(f"though {op} is not allowed" in str(error) for op in _BASIC_OPS)
            TALLY["basic ops refused" if is_basic else "aims refused"] += 1
            return None
        if "cannot replace the size" in str(error) and options_of(model)["input_shapes"]:
            TALLY["sizes refused"] += 1
            return None
        # A model that is sure to fail may be refused.
        return f"refused: {error}" if any(map(runs, wanted)) else None
    except Exception as error:
        return f"raised {type(error).__name__}: {error}"
    if "dtype" in options_of(model):
        return (
            _interface_fault(model, result)
            or _checker_fault(model, result)
            or _retyped_fault(model, result, cases)
            or _fixpoint_fault(result, optimize)
        )
    return (
        _interface_fault(model, result)
        or _checker_fault(model, result)
        or _output_fault(model, result, cases, optimize)
        or _fixpoint_fault(result, optimize)
        or _fact_fault(model, [feed for feed, each in cases if runs(each)])
    )


def runner_of(model):
    """A function from a feed to the outputs by name, or to a Failure."""
    try:
        runnable = open_session(lowered(model).SerializeToString(), threads=1)
    except Exception as error:
        failure = Failure(str(error))
        return lambda _: failure
    return lambda feed: _run(runnable, feed)


def outcomes(model, feeds):
    return list(map(runner_of(model), feeds))


def runs(outcome):
    return not isinstance(outcome, Failure)


def trips(outcome):
    return isinstance(outcome, Failure) and ASSERTION in outcome.message


def checker_complaint(model):
    try:
        onnx.checker.check_model(lowered(model), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, FolderError) as error:
        return " ".join(str(error).split())
    return None


def _run(runnable, feed):
    names = [output.name for output in runnable.get_outputs()]
    try:
        return dict(
            zip(names, runnable.run(names, {k: v for k, v in feed.items() if v is not None}), strict=True)
        )
    except Exception as error:
        return Failure(str(error))


def _copy(model):
    return onnx.load_from_string(model.SerializeToString())


def _interface_fault(model, result):
    def kind(type_):
        field = type_.WhichOneof("value")
        if field in ("sequence_type", "optional_type"):
            return field, kind(getattr(type_, field).elem_type)
        return field, type_.tensor_type.elem_type

    def interface(proto):
        weights = {tensor.name for tensor in proto.graph.initializer} if model.ir_version < 4 else ()
        inputs = [value for value in proto.graph.input if value.name not in weights]
        sides = [[(value.name, kind(value.type)) for value in side] for side in (inputs, proto.graph.output)]
        asked = options_of(model).get("opset") if proto is model else None
        if asked and RANDOM_OPS.intersection(node.op_type for node in nodes(result.graph)):
            asked = min(asked, max(_LAST_WITH_RANDOM_KERNELS, model.opset_import[0].version))
        return sides, [asked or entry.version for entry in proto.opset_import if not entry.domain]

    before, after = interface(model), interface(result)
    return None if before == after else f"interface changed: {before} became {after}"


def _checker_fault(model, result):
    complaint = checker_complaint(result)
    return f"checker fails: {complaint}" if complaint and not checker_complaint(model) else None


def _disagreements(model, result, cases):
    """Each with its feed and both outcomes, less the outputs that the contract says nothing of."""
    cases = [case for case in cases if meets_assumptions(result, case[0])]
    for (feed, wanted), found in zip(cases, outcomes(result, [feed for feed, _ in cases]), strict=True):
        if not _disagreement(wanted, found):
            continue
        spoiled = spoiled_outputs(model, feed, outcomes)
        if runs(wanted):
            wanted = {name: each for name, each in wanted.items() if name not in spoiled}
        fault = _disagreement(wanted, found)
        if fault and (runs(found) or not spoiled) and _meets_assumptions(model, feed):
            yield f"{fault}; on {_describe(feed)}", feed, wanted, found
        else:
            TALLY["runs excused"] += 1


def _retyped_fault(model, result, cases):
    """It must run, to the same types and sizes. Random graphs overflow and cancel, so a drift only counts."""
    drifts = False
    for fault, _, wanted, found in _disagreements(model, result, cases):
        if not (runs(wanted) and runs(found)) or any(_form(wanted[k]) != _form(found[k]) for k in wanted):
            return fault
        drifts |= not _is_close(wanted, found, onnx.TensorProto.FLOAT16)
    TALLY.update({"models retyped": 1, "models that drift": drifts})
    return None


def _form(value):
    return list(map(_form, value)) if isinstance(value, list) else (np.shape(value), np.asarray(value).dtype)


def _output_fault(model, result, cases, optimize):
    unequal, dtype = [], onnx.TensorProto.FLOAT16 if _has_float16(model) else onnx.TensorProto.FLOAT
    for fault, feed, wanted, found in _disagreements(model, result, cases):
        if not (runs(wanted) and runs(found) and _may_round(model) and _is_close(wanted, found, dtype)):
            return fault
        unequal.append((feed, wanted))
    if not unequal or model.doc_string == EXACT:
        return None
    TALLY["models that round"] += 1
    exact = _copy(model)
    exact.doc_string = EXACT
    try:
        return _output_fault(exact, optimize(_copy(exact)), unequal, optimize)
    except FolderError as error:
        return None if _is_declined_aim(model, error) else f"refused: {error}"


# All else is lowered to these, which are themselves lowered only for some types or operands.
_BASIC_OPS = ("Add", "Sub", "Mul", "Div", "Reshape")


def _is_declined_aim(model, error):
    """Not every op can be spelled out, or spelled in every opset."""
    return "must stay" in str(error) and (_has_aim(model) or bool(chosen(Options(**options_of(model))).lacks))


def _has_aim(model):
    options = options_of(model)
    return bool(options.get("opset") or options.get("without"))


def _disagreement(wanted, found):
    if trips(wanted):
        return "assertion lost: the result runs" if runs(found) else None
    if not runs(found):
        return f"result fails: {found}"
    differences = (measure(name, wanted[name], found[name], None) for name in wanted)
    return next((f"outputs differ: {each}" for each in differences if not each.is_tolerated), None)


def _may_round(model):
    """ONNX Runtime skips the rounding to float16 between some ops, so any rewrite may change that."""
    return model.doc_string != EXACT or _has_float16(model)


def _has_float16(model):
    text = onnx.printer.to_text(model)
    return "float16" in text or f"to: int = {onnx.TensorProto.FLOAT16}>" in text


def _is_close(wanted, found, dtype):
    """Within a share of the output's scale, or of 1, since terms of about that size may have cancelled."""
    share = _SHARES[dtype]
    differences = (measure(name, wanted[name], found[name], share) for name in wanted)
    return all(each.difference <= max(each.tolerance, share) for each in differences)


def keeps_contract(model, feed):
    return _meets_assumptions(model, feed) and not spoiled_outputs(model, feed, outcomes)


def _meets_assumptions(model, feed):
    guarded = files.from_proto(model)
    guard_reshapes(guarded)
    [outcome] = outcomes(files.to_proto(guarded), [feed])
    return not has_short_window(model, feed, outcomes) if runs(outcome) else COPIED_DIM not in outcome.message


def _fact_fault(model, feeds):
    if not feeds:
        return None
    try:
        found = audit(model, feeds, lambda feed: keeps_contract(model, feed), **options_of(model))
        TALLY.update({"claims audited": found.claims, "subgraph runs audited": found.subgraph_runs})
    except FalseFact as error:
        return f"false fact: {error}"
    return None


def _describe(feed):
    def brief(value):
        if isinstance(value, list):
            return f"[{', '.join(map(brief, value))}]"
        return f"{value.dtype}{list(value.shape)}" if np.ndim(value) else str(value)

    return ", ".join(f"{name}={brief(value)}" for name, value in feed.items())


def _fixpoint_fault(result, optimize):
    aims = json.loads(result.graph.doc_string or "{}").get("aims", {})
    result.graph.doc_string = json.dumps({"aims": aims})  # the model itself now holds what the others said
    try:
        again = optimize(_copy(result))
    except Exception as error:
        return f"second run raised {type(error).__name__}: {error}"
    return (
        None
        if again.SerializeToString() == result.SerializeToString()
        else "no fixpoint: a second run changes the bytes"
    )
