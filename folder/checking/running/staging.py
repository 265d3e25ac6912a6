"""Makes a model ready for ONNX Runtime, leaving the caller's model as it is."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from folder import files
from folder.checking.graphs import Tape
from folder.checking.running.guards import lower
from folder.checking.running.runtime import Program
from folder.checking.running.samples import BY_SAMPLE
from folder.checking.running.seeds import Seeds
from folder.checking.running.transforms import widen_transforms

ModelSource = str | os.PathLike[str] | onnx.ModelProto | ir.Model
Edit = Callable[[ir.Model], bool]  # says whether it changed the model


class Subject:
    """One of the two models. `model` is for reading only."""

    def __init__(self, source: ModelSource) -> None:
        self._file: Path | None = None
        if isinstance(source, ir.Model):
            self.model = source
        elif isinstance(source, onnx.ModelProto):
            self.model = files.from_proto(source)
        else:
            self.model = files.load(source)
            self._file = Path(source).absolute() if Path(source).suffix == ".onnx" else None

    def edited(self, edit: Edit) -> "Subject":
        model = files.working_copy(self.model)
        return Subject(model) if edit(model) else self

    def stage(
        self, path: Path, assert_domains: Collection[str], seeds: Seeds, edits: Iterable[Edit]
    ) -> Program:
        """A file that needs no change runs as it is, which also puts folder's own reader to the test."""
        model = files.working_copy(self.model)
        edited = [edit(model) for edit in (*edits, widen_transforms)]
        is_random = seeds.apply(model)
        is_stateful = is_random and not seeds.are_tables
        inputs = frozenset(value.name or "" for value in model.graph.inputs)
        if (
            any([*edited, is_random, lower(model, assert_domains), cast_interface(model, _widened)])
            or not self._file
        ):
            files.save(model, path)
            return Program(path, inputs, is_stateful, path.stem, model.meta.get(BY_SAMPLE))
        return Program(self._file, inputs, is_stateful, path.stem)


def fed_type(dtype: ir.DataType) -> np.dtype[Any]:
    """The runtime exchanges only numpy's own types, so bfloat16, int4 and the like travel as float32."""
    return np.dtype(np.float32) if _is_exotic(dtype) else dtype.numpy()


def _is_exotic(dtype: ir.DataType) -> bool:
    return dtype != ir.DataType.UNDEFINED and dtype.numpy().isbuiltin != 1


def _widened(value: ir.Value) -> ir.DataType | None:
    return ir.DataType.FLOAT if value.dtype and _is_exotic(value.dtype) else None


def cast_interface(model: ir.Model, wanted: Callable[[ir.Value], ir.DataType | None]) -> bool:
    """Gives inputs and outputs the type that `wanted` names, if it names one."""
    graph, tape = model.graph, Tape("folder_cast")
    for side in (graph.outputs, graph.inputs):
        for position, value in enumerate(side):
            dtype = wanted(value)
            if not isinstance(value.type, ir.TensorType) or dtype is None or dtype == value.dtype:
                continue
            if side is graph.inputs and value.const_value is not None:
                continue
            wide = ir.Value(type=ir.TensorType(dtype), shape=value.shape)
            if side is graph.outputs:
                wide = tape.add("Cast", value, to=dtype)
                wide.type = ir.TensorType(dtype)
                graph.append(tape.nodes[-1])
                if not value.is_graph_input():
                    wide.name, value.name = value.name, wide.name
            else:
                wide.name = value.name
                value.replace_all_uses_with(tape.add("Cast", wide, to=value.type.dtype))
                graph.insert_before(graph[0], tape.nodes[-1])
            side[position] = wide
    return bool(tape.nodes)
