"""ONNX's node tests through the whole optimizer. `python -m tests.node_case_runs [TRIAL...]` runs them all.

Each trial gives a verdict in a word or two, and raises AssertionError where folder is wrong.
"""

import sys
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter
from onnx.reference import ReferenceEvaluator

import folder
from tests.facts.audit import hold, infer
from tests.fuzz.differential import compare, optimize_strictly, outcomes, runs
from tests.harness import ops
from tests.node_cases import as_array, is_deterministic, node_cases

_CONTAINER_OPS = {"SequenceConstruct", "SequenceEmpty", "Optional", "Identity"}
_COARSE = {"float16": 2**-9, "bfloat16": 2**-6}


def _copy(model):
    return onnx.load_from_string(model.SerializeToString())


def _named(values, given):
    return {value.name: as_array(each) for value, each in zip(values, given, strict=True)}


def inputs_of(case):
    return _named(case.model.graph.input, case.data_sets[0][0])


def outputs_of(case):
    return _named(case.model.graph.output, case.data_sets[0][1])


def _define(graph, name, declared, value):
    """Makes a value a constant of the graph, and returns the nodes that this takes."""
    if declared.HasField("optional_type"):
        inner = declared.optional_type.elem_type
        if value is None:
            return [helper.make_node("Optional", [], [name], type=inner)]
        return [*_define(graph, f"{name}?", inner, value), helper.make_node("Optional", [f"{name}?"], [name])]
    if declared.HasField("sequence_type"):
        inner, names = declared.sequence_type.elem_type, [f"{name}[{i}]" for i in range(len(value))]
        if not value:
            return [helper.make_node("SequenceEmpty", [], [name], dtype=inner.tensor_type.elem_type)]
        nodes = [
            node
            for pair in zip(names, value, strict=True)
            for node in _define(graph, pair[0], inner, pair[1])
        ]
        return [*nodes, helper.make_node("SequenceConstruct", names, [name])]
    graph.initializer.append(numpy_helper.from_array(as_array(value), name))
    return []


def closed(model, inputs):
    """The model with these inputs made constants."""
    model = _copy(model)
    graph, kept = model.graph, [value for value in model.graph.input if value.name not in inputs]
    nodes = [
        n for v in graph.input if v.name in inputs for n in _define(graph, v.name, v.type, inputs[v.name])
    ]
    nodes += graph.node
    for field, items in ((graph.node, nodes), (graph.input, kept)):
        del field[:]
        field.extend(items)
    model.ir_version = max(model.ir_version, 4)
    return model


def _stored_outputs(model):
    """The outputs of a model that computes nothing, or None."""
    if not _CONTAINER_OPS.issuperset(ops(model)):
        return None
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        inputs = [values[name] for name in node.input if name]
        if node.op_type == "Constant":
            inputs = [numpy_helper.to_array(node.attribute[0].t)]
        values[node.output[0]] = inputs if "Sequence" in node.op_type else next(iter(inputs), None)
    return {value.name: values[value.name] for value in model.graph.output}


def _matches(found, wanted, case):
    if not isinstance(wanted := as_array(wanted), np.ndarray):
        if wanted is None or not isinstance(found, list):
            return found is wanted
        return len(found) == len(wanted) and all(_matches(*p, case) for p in zip(found, wanted, strict=True))
    if not isinstance(found, np.ndarray) or (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        return False
    if "float" not in found.dtype.name:
        return np.array_equal(found, wanted)
    rtol, atol = max(case.rtol, _COARSE.get(found.dtype.name, 0)), max(case.atol, 1e-6)
    return np.allclose(found.astype(float), wanted.astype(float), rtol, atol, equal_nan=True)


def _all_match(found, wanted, case):
    return runs(found) and all(_matches(found[name], wanted[name], case) for name in wanted)


def _fold(model, wanted, case):
    result = folder.optimize(model, strict=True)
    assert folder.optimize(result, strict=True) == result, "a second run changes the model"
    if (stored := _stored_outputs(result)) is not None:
        if _all_match(stored, wanted, case):
            return "folded"
        # The body of a function may lose in float16 what its expected output keeps.
        assert "float16" in case.name and "expanded" in case.name, "a folded output is wrong"
        stepwise = dict(zip(wanted, ReferenceEvaluator(model).run(None, {}), strict=True))
        assert _all_match(stored, stepwise, case), "a folded output is wrong"
        return "folded to what onnx.reference gives, which rounds each step to float16"
    if not _all_match(outcomes(model, [{}])[0], wanted, case):
        return "not folded, and ONNX Runtime fails the original"
    assert _all_match(outcomes(result, [{}])[0], wanted, case), "an output is wrong"
    return "not folded"


def constant_inputs(case):
    model = closed(case.model, inputs_of(case))
    if is_deterministic(case):
        yield _fold(model, outputs_of(case), case)
    else:
        assert _stored_outputs(folder.optimize(model, strict=True)) is None, "a random op is folded"
        yield "random, and kept"


def _converted(case):
    """A case of one op, at the older versions of that op where ONNX Runtime runs it."""
    if len(types := ops(case.model)) != 1 or case.model.graph.node[0].domain or not is_deterministic(case):
        return
    if case.name.startswith("test_scatter") and "mean" in case.name:
        return  # older versions lack this reduction, and ONNX Runtime takes it for "none"
    own = case.model.opset_import[0].version
    versions = {
        onnx.defs.get_schema(types[0], n).since_version: n
        for n in range(7, own + 1)
        if onnx.defs.has(types[0], n)
    }
    for opset in (opset for opset in versions.values() if opset != own):
        try:
            model = version_converter.convert_version(case.model, opset)
        except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
            model = _copy(case.model)  # the node is often valid there too, though it may mean another thing
            model.opset_import[0].version = opset
        if runs(wanted := outcomes(model, [inputs_of(case)])[0]):
            yield model, {name: _as_typed(wanted[name], like) for name, like in outputs_of(case).items()}


def _as_typed(found, like):
    """ONNX Runtime hands float8 back as bytes."""
    return found.view(like.dtype) if "float8" in str(getattr(like, "dtype", "")) else found


def old_opsets(case):
    """What is right at an old opset is what ONNX Runtime gives."""
    for model, wanted in _converted(case):
        yield _fold(closed(model, inputs_of(case)), wanted, case)
        _compare(symbolic(model), inputs_of(case))


def _compare(model, feed):
    fault = compare(model, [feed], optimize_strictly)
    assert not fault, fault


def symbolic(model, inputs=slice(None)):
    """Each dim of these inputs gets a name of its own, and the outputs declare no sizes."""
    model = _copy(model)
    for value in (*model.graph.input[inputs], *model.graph.output):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"{value.name}_{axis}"
    del model.graph.value_info[:]
    return model


def _audit(case, model, feed):
    """The facts of inputs and outputs against the case's own data; all facts, and the result, in a run."""
    if is_deterministic(case):
        hold(infer(model), feed | outputs_of(case))
    else:
        hold(infer(model), feed | {name: np.zeros_like(each) for name, each in outputs_of(case).items()})
    if not is_deterministic(case) or not _all_match(outcomes(model, [feed])[0], outputs_of(case), case):
        folder.optimize(model, strict=True)
        return "facts hold"
    _compare(model, feed)
    return "facts hold, and the result runs alike"


def settings_of(case):
    """The inputs after the first that are short, such as axes, sizes and scales."""
    later = list(inputs_of(case).items())[1:]
    return {name: x for name, x in later if isinstance(x, np.ndarray) and x.ndim < 2 and x.size <= 8}


def pinned_inputs(case):
    yield _audit(case, case.model, inputs_of(case))


def symbolic_inputs(case):
    yield _audit(case, symbolic(case.model), inputs_of(case))


def symbolic_data(case):
    """As in real models: the data's dims are symbols, and the settings are constants."""
    if settings := settings_of(case):
        feed = {name: each for name, each in inputs_of(case).items() if name not in settings}
        yield _audit(case, symbolic(closed(case.model, settings)), feed)


def one_open_input(case):
    """Facts alone, where one input has symbolic dims or no known rank."""
    count = len(case.model.graph.input)
    for index in range(count if count > 1 and is_deterministic(case) and len(ops(case.model)) == 1 else 0):
        model, values = symbolic(case.model, slice(index, index + 1)), inputs_of(case) | outputs_of(case)
        hold(infer(model), values)
        if (declared := model.graph.input[index].type).HasField("tensor_type"):
            declared.tensor_type.ClearField("shape")
            hold(infer(model), values)
        yield "facts hold"


TRIALS = (constant_inputs, pinned_inputs, symbolic_inputs, symbolic_data, one_open_input, old_opsets)


def verdicts(trial, cases):
    """How often each verdict came, and the faults."""
    counts, faults = Counter(), []
    for case in cases:
        try:
            counts.update(trial(case))
        except Exception as error:
            faults.append(f"{case.name}: {error!r}")
    return counts, faults


def main(words):
    is_sound = True
    for trial in (trial for trial in TRIALS if not words or trial.__name__ in words):
        counts, faults = verdicts(trial, node_cases())
        print(
            f"{trial.__name__}: {dict(counts.most_common())}, {len(faults)} faults",
            *faults,
            sep="\n  ",
            flush=True,
        )
        is_sound &= not faults
    return int(not is_sound)


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
