"""`--rename`: other names for inputs, outputs and dims, wherever the model speaks of them."""

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir

from folder.closing.annotation import redeclare
from folder.errors import UsageError
from folder.facts.declared import dim_name
from folder.options import Options, assumptions, values
from folder.options.suggestions import no_such
from folder.run import cutting, surgery
from folder.run.pins import DIMS_KEY
from folder.run.slicing import SLICES_KEY

_FORMULA = re.compile(r"[+*/(]| - ")


def dim_names(declared: Iterable[ir.Value]) -> list[str]:
    return list(dict.fromkeys(name for x in declared for dim in x.shape or () if (name := dim_name(dim))))


def in_old_names(model: ir.Model, options: Options) -> Options:
    """Renaming comes last, but the other flags may use the new names too. One that is repeated is dropped."""
    if not options.rename:
        return options
    everything = list(cutting.all_values(model.graph))
    taken = {*(value.name for value in everything), *dim_names(everything)}
    if ("rename", options.rename) in surgery.operations(model) and taken.isdisjoint(options.rename):
        return dataclasses.replace(options, rename={})
    old = {new: name for name, new in options.rename.items() if new not in taken}
    keyed = {
        flag: {old.get(name, name): each for name, each in getattr(options, flag).items()}
        for flag in ("input_shapes", "dims", "values", "slices")
    }
    return dataclasses.replace(options, assume=[respelled(text, old) for text in options.assume], **keyed)  # type: ignore[arg-type]


def vet(graph: ir.Graph, options: Options) -> None:
    """Refuses a name that the interface lacks, and one that two of its values would have."""
    interface, names = [*graph.inputs, *graph.outputs], options.rename
    outputs = cutting.named_values(graph, options.outputs) or [value.name or "" for value in graph.outputs]
    ends = list(dict.fromkeys([*(value.name or "" for value in graph.inputs), *outputs]))
    given = [size for shape in options.input_shapes.values() for size in shape if isinstance(size, str)]
    dims = [*dim_names(interface), *given]
    for old, new in names.items():
        if old not in ends and old not in dims:
            raise no_such("input, output or dim", old, dict.fromkeys([*ends, *dims]))
        if old in dims and not re.fullmatch(r"[^\W\d][^;]*", new):
            raise UsageError(f"{new!r} is no name for dim {old!r}; --dim fixes a dim's size")
        if old in ends and [names.get(name, name) for name in ends].count(new) > 1:
            raise UsageError(f"{old!r} cannot be renamed {new!r}: another input or output has that name")
    for value in graph.inputs:
        for first, second in itertools.combinations(dim_names([value]), 2):
            if (new := names.get(first, first)) == names.get(second, second):
                raise UsageError(
                    f"dims {first!r} and {second!r} of {value.name!r} cannot both be named {new!r}"
                )


def rename(model: ir.Model, names: Mapping[str, str], ends: Collection[ir.Value]) -> None:
    """Renames the dims, and those of `ends` that are named. An inner value gives way."""
    everything = list(dict.fromkeys(cutting.all_values(model.graph)))
    wanted = {value: names[value.name or ""] for value in ends if value.name in names}
    taken, claimed = {*(value.name for value in everything), *wanted.values()}, set(wanted.values())
    for value in everything:
        if value in wanted or value.name in claimed:
            value.name = cutting.fresh_name(value.name, taken)
        if any(_dim(dim, names) != dim for dim in value.shape or ()):
            redeclare(value, ir.Shape(_dim(dim, names) for dim in value.shape or ()))
    for value, name in wanted.items():
        value.name = name
    _follow(model.metadata_props, names)
    surgery.record(model, "rename", dict(names))


def respelled(text: str, names: Mapping[str, str]) -> str:
    """A formula or an assumption, with other words for its dims."""
    words = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])(?:{words})(?![\w.])", lambda found: names[found[0]], text) if names else text


def _name(name: str, names: Mapping[str, str]) -> str:
    return names.get(name) or (respelled(name, names) if _FORMULA.search(name) else name)


def _dim(dim: int | ir.SymbolicDim, names: Mapping[str, str]) -> int | ir.SymbolicDim:
    return ir.SymbolicDim(_name(name, names)) if (name := dim_name(dim)) else dim


def _follow(metadata: dict[str, str], names: Mapping[str, str]) -> None:
    """What earlier runs have recorded."""
    if assumptions.METADATA_KEY in metadata:
        metadata[assumptions.METADATA_KEY] = respelled(metadata[assumptions.METADATA_KEY], names)
    for key in metadata.keys() & {DIMS_KEY, SLICES_KEY}:
        with contextlib.suppress(ValueError, AttributeError, RecursionError):  # any tool may write there
            entries = json.loads(metadata[key]).items()
            metadata[key] = json.dumps({_name(name, names): each for name, each in entries}, sort_keys=True)
    pins = {
        names.get(name, name): pin._replace(
            shape=pin.shape and [_name(size, names) if isinstance(size, str) else size for size in pin.shape]
        )
        for name, pin in values.recorded(metadata).items()
    }
    if pins:
        metadata[values.METADATA_KEY] = values.spelled(pins)
