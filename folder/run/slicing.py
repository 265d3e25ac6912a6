"""`--slice`: narrows outputs, and records that in the model. The rules then compute no more than is left."""

import contextlib
import json
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from folder import files
from folder.errors import UsageError
from folder.options.slices import Index, read_index, spelled
from folder.options.suggestions import no_such
from folder.run.cutting import all_values, fresh_name

SLICES_KEY = "folder.slices"  # in a model's metadata: the slices that each output has been through, in order

_FIRST_WITH_SLICE_INPUTS, _END = 10, 2**63 - 1


def recorded_slices(model: ir.Model) -> dict[str, list[Index]]:
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError, UsageError):
        stored = json.loads(model.metadata_props.get(SLICES_KEY, "{}"))
        return {name: list(map(read_index, texts)) for name, texts in stored.items()}
    return {}  # any tool may write there


def slice_outputs(model: ir.Model, slices: Mapping[str, Index]) -> None:
    """An output that has just been through the same slice stays, so that a run can be repeated."""
    record = recorded_slices(model)
    for given, index in slices.items():
        outputs = {value.name or "": value for value in model.graph.outputs}
        name = given or (next(iter(outputs)) if len(outputs) == 1 else "")
        if name not in outputs:
            raise no_such("output", name, outputs)
        if record.get(name, [])[-1:] != [index]:
            _slice(model.graph, outputs[name], index)
            record.setdefault(name, []).append(index)
            texts = {name: list(map(spelled, indices)) for name, indices in record.items()}
            model.metadata_props[SLICES_KEY] = json.dumps(texts, sort_keys=True)


def _slice(graph: ir.Graph, whole: ir.Value, index: Index) -> None:
    name, rank = whole.name, None if whole.shape is None else len(whole.shape)
    if whole.producer() is None or not isinstance(whole.type, ir.TensorType):
        raise UsageError(f"output {name!r} is no tensor that the model computes, so it cannot be sliced")
    items = [item for item in index if item is not ...]
    if rank is not None and len(items) > rank:
        raise UsageError(f"output {name!r} has {rank} axes, but its slice names {len(items)}")
    if rank is None and ... in index[:-1]:
        raise UsageError(f"output {name!r} declares no rank, so its slice needs a `:` for each axis")
    front = index.index(...) if ... in index else len(items)
    axes = [at if at < front else at + (rank or 0) - len(items) for at in range(len(items))]
    taken, part = {value.name for value in all_values(graph)}, whole
    dims: list[int | ir.SymbolicDim | None] = list(whole.shape or ())

    def fresh() -> str:
        return fresh_name(name, taken)

    def add(op: str, *numbers: object, **attributes: object) -> ir.Value:
        tensors = (files.tensor_of(np.array(each, np.int64)) for each in numbers)
        constants = [ir.Value(name=fresh(), const_value=tensor) for tensor in tensors]
        for constant in constants:
            graph.initializers.add(constant)
        graph.append(node := ir.node(op, [part, *constants], attributes))  # type: ignore[arg-type]
        node.outputs[0].name = node.name = fresh()
        return node.outputs[0]

    for axis, item in reversed(list(zip(axes, items, strict=True))):  # an axis that goes moves the later ones
        if not isinstance(item, slice):
            part, dims[axis : axis + 1] = add("Gather", item, axis=axis), [None] * isinstance(item, list)
        elif item != slice(None):
            step = item.step or 1
            start = item.start if item.start is not None else 0 if step > 0 else -1
            stop = item.stop if item.stop is not None else _END if step > 0 else -_END
            dims[axis : axis + 1] = [None]
            if graph.opset_imports.get("", 0) >= _FIRST_WITH_SLICE_INPUTS:
                part = add("Slice", [start], [stop], [axis], [step])
            elif step == 1:
                part = add("Slice", starts=[start], ends=[stop], axes=[axis])
            else:
                raise UsageError(f"a slice with a step needs opset {_FIRST_WITH_SLICE_INPUTS}")
    if part is not whole:
        whole.name, part.name = fresh(), name
        part.type, part.shape, part.doc_string = whole.type, whole.shape and ir.Shape(dims), whole.doc_string
        for position in [at for at, value in enumerate(graph.outputs) if value is whole]:
            graph.outputs[position] = part
