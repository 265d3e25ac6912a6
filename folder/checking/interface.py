"""Relates the interface of an optimized model, which may be cut or specialised, to the original's."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from folder.checking.differences import TOLERANCES
from folder.checking.graphs import all_nodes, stored_tensors
from folder.checking.running.samples import BY_SAMPLE
from folder.checking.running.staging import Edit
from folder.ops.types import FLOAT, FLOATS
from folder.options import DTYPE_KEY
from folder.run import cutting, surgery
from folder.run.renaming import rename
from folder.run.slicing import recorded_slices, slice_outputs

CONVERTED_SHARE = 2e-2  # every weight and every value of one of the models is rounded to float16


def is_converted(original: ir.Model, optimized: ir.Model) -> bool:
    return original.metadata_props.get(DTYPE_KEY) != optimized.metadata_props.get(DTYPE_KEY)


def surgery_to_match(optimized: ir.Model) -> Edit:
    """Does to an original's interface what only the optimized model records: cuts, new names and slices."""

    def edit(original: ir.Model) -> bool:
        for kind, detail in (done := surgery.operations(optimized)[len(surgery.operations(original)) :]):
            values = _values(original.graph)
            if kind == "rename":
                rename(original, detail, values.values())
                if batch := original.meta.get(BY_SAMPLE):
                    inputs, outputs = ({detail.get(k, k): at for k, at in side.items()} for side in batch[2:])
                    original.meta[BY_SAMPLE] = batch._replace(inputs=inputs, outputs=outputs)
            elif kind == "batch":
                original.meta.setdefault(BY_SAMPLE, surgery.Batch(**detail))
            elif kind == "inputs" and values.keys() >= detail.keys():
                cutting.make_inputs(original.graph, detail)
        if any(kind == "inputs" for kind, _ in done):
            _cut_like(optimized, original)
        if batch := original.meta.get(BY_SAMPLE):
            for output in optimized.graph.outputs:
                batch.outputs.setdefault(output.name, _batch_axis(output, batch, optimized))
        had, values = recorded_slices(original), _values(original.graph)
        lacking = [
            (name, index)
            for name, indices in recorded_slices(optimized).items()
            for index in indices[len(had.get(name, ())) :]
            if name in values
        ]
        for name, index in lacking:
            if all(value.name != name for value in original.graph.outputs):  # the model was cut there
                values[name].type = values[name].type or _values(optimized.graph)[name].type
                original.graph.outputs.append(values[name])
            slice_outputs(original, {name: index})
        return bool(lacking or done)

    return edit


def _batch_axis(output: ir.Value, batch: surgery.Batch, optimized: ir.Model) -> int:
    """Of an output that the record lacks: the axis that is declared as the inputs' batch is, or the first."""
    inputs = (x for x in optimized.graph.inputs if x.name in batch.inputs and x.shape is not None)
    sizes = [list(x.shape or ())[batch.inputs[x.name or ""]] for x in inputs]
    return next((axis for axis, size in enumerate(output.shape or ()) if size in sizes), 0)


def _cut_like(optimized: ir.Model, original: ir.Model) -> None:
    """What comes before the new inputs must not run, or its own inputs would have to be found too."""
    names = [value.name or "" for value in optimized.graph.outputs]
    if _values(original.graph).keys() >= set(names):
        expose_outputs(optimized, original)
        cutting.cut(original.graph, names, [value.name or "" for value in optimized.graph.inputs])


def interface_fault(original: ir.Model, optimized: ir.Model) -> str | None:
    if not optimized.graph.outputs:
        return "the optimized model has no outputs"
    inputs = {value.name: value for value in original.graph.inputs}
    sides = [
        ("input", [value for value in optimized.graph.inputs if value.const_value is None], inputs),
        ("output", list(optimized.graph.outputs), _values(original.graph)),
    ]
    for side, values, known in sides:
        for value in values:
            if value.name not in known:
                return f"the original has no counterpart of {side} {value.name!r}"
            ours = known[value.name]
            is_declared = ours.is_graph_input() or ours.is_graph_output()
            if is_converted(original, optimized) and {ours.dtype, value.dtype} <= FLOATS:
                continue
            if is_declared and ours.dtype and value.dtype and ours.dtype != value.dtype:
                return f"{side} {value.name!r} is {value.dtype.name.lower()}, not {ours.dtype.name.lower()}"
    return None


def expose_outputs(optimized: ir.Model, original: ir.Model) -> bool:
    """Make outputs of the inner values at which the optimized model was cut; say whether there were any."""
    values = _values(original.graph)
    cuts = [output for output in optimized.graph.outputs if not values[output.name].is_graph_output()]
    for cut in cuts:
        value = values[cut.name]
        is_retyped = is_converted(original, optimized) and cut.dtype in FLOATS
        value.type, value.shape = value.type or (None if is_retyped else cut.type), None
        original.graph.outputs.append(value)
    return bool(cuts)


def free_sizes(replaced: Mapping[tuple[str, int], int], original: ir.Model) -> bool:
    """Lets the original take the sizes that have replaced its own, with no declared shape in the way."""
    if not replaced:
        return False
    for value in original.graph.inputs:
        if value.shape is not None:
            sizes = [None if (value.name, axis) in replaced else dim for axis, dim in enumerate(value.shape)]
            value.shape = ir.Shape(sizes)
    inner = [value for graph in original.graphs() if graph is not original.graph for value in graph.inputs]
    for value in (*inner, *(value for node in all_nodes(original) for value in node.outputs)):
        if value.shape is not None and set(value.shape) != {1}:  # a Loop's condition stays as it is
            value.shape = ir.Shape([None] * len(value.shape))
    return True


def merged_samples(
    original: ir.Model,
    replaced: Mapping[tuple[str, int], int],
    feed: Mapping[str, Any],
    outputs: Mapping[str, Any],
) -> str | None:
    """An output that keeps the original's batch size for another batch, and grows along another axis."""
    batches = {
        old for (name, axis), old in replaced.items() if axis == 0 and name in feed and len(feed[name]) != old
    }
    for value in original.graph.outputs if all(axis == 0 for _, axis in replaced) else ():
        pairs = list(zip(value.shape or (), getattr(outputs[value.name or ""], "shape", ()), strict=False))
        is_kept = pairs and pairs[0][0] == pairs[0][1] in batches
        if is_kept and any(isinstance(old, int) and 0 <= old != new for old, new in pairs):
            return f"at another batch size, the original merges the samples in output {value.name!r}"
    return None


def tolerated_shares(original: ir.Model, optimized: ir.Model) -> dict[str, float]:
    """An output is no more precise than its own type, nor than the type that most weights have."""
    counts = dict.fromkeys(TOLERANCES, 0)
    for tensor in stored_tensors(original):
        if tensor.dtype in counts:
            counts[tensor.dtype] += tensor.size
    of_weights = TOLERANCES[max(counts, key=counts.__getitem__)]
    of_weights = max(of_weights, CONVERTED_SHARE * is_converted(original, optimized))
    dtypes = {value.name or "": value.dtype or FLOAT for value in optimized.graph.outputs}
    return {name: max(of_weights, TOLERANCES.get(dtype, TOLERANCES[FLOAT])) for name, dtype in dtypes.items()}


def _values(graph: ir.Graph) -> dict[str | None, ir.Value]:
    computed = [value for node in graph for value in node.outputs]
    return {value.name: value for value in (*graph.inputs, *graph.initializers.values(), *computed)}
