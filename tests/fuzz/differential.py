"""Holds an optimizer against the original model in ONNX Runtime."""

import numpy as np
import onnx

from folder import files
from folder.checking import lower_assertions, session
from folder.checking.differences import measure
from folder.checking.guards import ASSERTION, COPIED_DIM, guard_reshapes
from folder.checking.interface import tolerated_shares
from folder.checking.runtime import Failure
from folder.errors import FolderError


def compare(model, feeds, optimize):
    """The optimizer's fault on this model as "kind: details", or None."""
    wanted = outcomes(model, feeds)
    cases = [(feed, each) for feed, each in zip(feeds, wanted, strict=True) if runs(each) or trips(each)]
    if not cases:
        return None
    try:
        result = optimize(_copy(model))
    except FolderError as error:
        # A model that is sure to fail may be refused.
        return f"refused: {error}" if any(map(runs, wanted)) else None
    except Exception as error:
        return f"raised {type(error).__name__}: {error}"
    return (
        _interface_fault(model, result)
        or _checker_fault(model, result)
        or _output_fault(model, result, cases)
        or _fixpoint_fault(result, optimize)
    )


def outcomes(model, feeds):
    """For each feed, the outputs by name or a Failure."""
    try:
        runnable = session(model)
    except Exception as error:
        return [Failure(str(error))] * len(feeds)
    return [_run(runnable, feed) for feed in feeds]


def runs(outcome):
    return not isinstance(outcome, Failure)


def trips(outcome):
    return isinstance(outcome, Failure) and ASSERTION in outcome.message


def checker_complaint(model):
    try:
        onnx.checker.check_model(lower_assertions(model), full_check=True)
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
        return sides, [entry.version for entry in proto.opset_import if not entry.domain]

    before, after = interface(model), interface(result)
    return None if before == after else f"interface changed: {before} became {after}"


def _checker_fault(model, result):
    complaint = checker_complaint(result)
    return f"checker fails: {complaint}" if complaint and not checker_complaint(model) else None


def _output_fault(model, result, cases):
    found = outcomes(result, [feed for feed, _ in cases])
    shares = tolerated_shares(files.from_proto(model), files.from_proto(result))
    for (feed, wanted), outcome in zip(cases, found, strict=True):
        if (fault := _disagreement(wanted, outcome, shares)) and _keeps_contract(model, feed):
            return f"{fault}; on {_describe(feed)}"
    return None


def _disagreement(wanted, found, shares):
    if trips(wanted):
        return "assertion lost: the result runs" if runs(found) else None
    if not runs(found):
        return f"result fails: {found}"
    differences = [measure(name, wanted[name], found[name], share) for name, share in shares.items()]
    return next((f"outputs differ: {each}" for each in differences if not each.is_tolerated), None)


def _keeps_contract(model, feed):
    guarded = files.from_proto(model)
    guard_reshapes(guarded)
    [outcome] = outcomes(files.to_proto(guarded), [feed])
    return runs(outcome) or COPIED_DIM not in outcome.message


def _describe(feed):
    def brief(value):
        if isinstance(value, list):
            return f"[{', '.join(map(brief, value))}]"
        return f"{value.dtype}{list(value.shape)}" if np.ndim(value) else str(value)

    return ", ".join(f"{name}={brief(value)}" for name, value in feed.items())


def _fixpoint_fault(result, optimize):
    try:
        again = optimize(_copy(result))
    except Exception as error:
        return f"second run raised {type(error).__name__}: {error}"
    return (
        None
        if again.SerializeToString() == result.SerializeToString()
        else "no fixpoint: a second run changes the bytes"
    )
