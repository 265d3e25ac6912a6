"""`--inputs`: makes inputs of inner values, with the types and shapes that the whole model gives them."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from folder import files
from folder.engine.opening import open_graph
from folder.errors import UsageError
from folder.facts.analysis import Analysis
from folder.facts.fact import Kind
from folder.ops.schemas import Operators
from folder.options import Options
from folder.run import baked_sizes, cutting, pins, surgery
from folder.run.conversion import FIRST_IR_WITH_CONSTANTS
from folder.symbolic.dims import Dim


def cut_inputs(model: ir.Model, options: Options, note: Callable[[str], None]) -> Options:
    """Returns the options that are left, once those that speak of what has gone have done their work."""
    graph = model.graph
    if model.ir_version < FIRST_IR_WITH_CONSTANTS:
        pins.freeze_inputs(graph)
        model.ir_version = FIRST_IR_WITH_CONSTANTS
    names, old = cutting.named_values(graph, options.inputs), {value.name: value for value in graph.inputs}
    replaced = {value.name for value, _ in baked_sizes.replacements(graph, options)}
    early = Options(
        input_shapes={k: shape for k, shape in options.input_shapes.items() if k in old.keys() - replaced},
        dims={name: size for name, size in options.dims.items() if name in pins.dim_names(graph)},
    )
    pinned = pins.pin_shapes(graph, early, note)
    if inner := [value for value in cutting.own_values(graph, names, "input") if not value.is_graph_input()]:
        declared = _declarations(model, [value.name or "" for value in inner], options)
        cutting.make_inputs(graph, declared)
        surgery.record(model, "inputs", declared)
    cutting.cut_model(model, options, note)
    graph.meta[pins.DIMS_KEY] |= pinned
    shapes = {k: shape for k, shape in options.input_shapes.items() if k not in early.input_shapes}
    return dataclasses.replace(options, inputs=names, input_shapes=shapes)


def _declarations(model: ir.Model, names: list[str], options: Options) -> dict[str, Any]:
    """Each value's type and shape. A size that no input's dim names is named after where it first stands."""
    graph = (copy := files.working_copy(model)).graph
    operators = Operators(copy, graph, options.assert_domains)
    cutting.cut(graph, names, ())
    open_graph(graph, operators)
    analysis = Analysis(graph, operators, options)
    inputs = [analysis.declarations.read(value, with_shape=True) for value in graph.inputs]
    pins.assume(analysis, pins.read_assumptions(copy, (), {}), {})
    analysis.run(inputs)
    named = reversed(analysis.declarations.named.items())
    labels: dict[Dim, str] = {analysis.root.knowledge.refine(dim): name for name, dim in named}
    declared = {}
    for value, result in zip(cutting.own_values(model.graph, names, "input"), graph.outputs, strict=True):
        name, fact = value.name or "", analysis.root.value(result).fact
        if fact.kind is not Kind.TENSOR or fact.dtype is None:
            raise UsageError(f"{name!r} is not known to be a tensor of some type, so it cannot be an input")
        stem = re.sub(r"\W+", "_", name).strip("_")
        stem = stem if stem[:1].isalpha() else f"dim_{stem}"
        shape = fact.shape and [
            size if isinstance(size, int) else labels.setdefault(size, f"{stem}_{axis}")
            for axis, size in enumerate(fact.shape)
        ]
        if shape is None and value.shape is not None:  # a stated rank is seldom stale, as sizes are
            shape = [f"{stem}_{axis}" for axis in range(len(value.shape))]
        declared[name] = [int(fact.dtype), shape]
    return declared
