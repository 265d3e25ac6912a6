"""Specialises a model's inputs as the user asks, and states what the user assumes of their dims."""

import contextlib
import json
import operator
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from folder.errors import UsageError
from folder.facts.analysis import Analysis
from folder.facts.declared import dim_name
from folder.facts.infer.elementwise import COMPARISONS
from folder.options import Options
from folder.options.assumptions import METADATA_KEY, SEPARATOR, Assumption, formula_size, parse_assumption
from folder.options.suggestions import no_such
from folder.symbolic import algebra
from folder.symbolic.dims import Dim

DIMS_KEY = (
    "folder.dims"  # in a model's metadata: the dims that `--dim` has fixed, which have lost their names
)

# Options for another run on an optimized model, which already obeys or records what these said.
SETTLED: dict[str, object] = {
    **{name: {} for name in ("input_shapes", "dims", "values", "slices", "rename")},
    **dict.fromkeys(("assume", "present", "absent", "inputs", "outputs"), ()),
}

_ON_DIMS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": algebra.floordiv,
    "%": algebra.mod,
    "==": algebra.equal,
    "!=": lambda a, b: 1 - algebra.equal(a, b),
    ">=": COMPARISONS["GreaterOrEqual"],
    "<=": COMPARISONS["LessOrEqual"],
    ">": COMPARISONS["Greater"],
    "<": COMPARISONS["Less"],
}


def overridable_inputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if value.is_initializer()]


def freeze_inputs(graph: ir.Graph) -> None:
    """Inputs that have a default become constants."""
    required = [value for value in graph.inputs if not value.is_initializer()]
    graph.inputs.clear()
    graph.inputs.extend(required)


def dim_names(graph: ir.Graph) -> list[str]:
    names = (dim_name(dim) for value in graph.inputs for dim in value.shape or ())
    return list(dict.fromkeys(filter(None, names)))


def record_dims(model: ir.Model, dims: Mapping[str, int]) -> None:
    """Adds to the model's record. What an earlier run has fixed is kept in the graph, for `pin_shapes`."""
    earlier: dict[str, int] = {}
    with contextlib.suppress(
        ValueError, TypeError, AttributeError, RecursionError
    ):  # any tool may write there
        earlier = {
            k: operator.index(size) for k, size in json.loads(model.metadata_props.get(DIMS_KEY, "")).items()
        }
    model.graph.meta[DIMS_KEY] = earlier
    if dims:
        model.metadata_props[DIMS_KEY] = json.dumps(earlier | dict(dims), sort_keys=True)


def pin_shapes(
    graph: ir.Graph,
    options: Options,
    warn: Callable[[str], None],
    note: Callable[[str], None] = lambda _: None,
) -> dict[str, int]:
    """Writes the given shapes and dims into the inputs. Returns the size of each dim that is pinned."""
    names = dim_names(graph)
    earlier = graph.meta.get(DIMS_KEY, {})
    for name, wanted in options.dims.items():
        if name not in names and name not in earlier:
            raise no_such("dim", name, names)
        if name not in names and earlier[name] != wanted:
            raise UsageError(
                f"dim {name!r} cannot be {wanted}: an earlier run has fixed it at {earlier[name]}"
            )
    pins = dict(options.dims)
    for name, shape in options.input_shapes.items():
        value = input_named(graph, name)
        old = list(value.shape) if value.shape is not None else [ir.SymbolicDim(None)] * len(shape)
        if len(old) != len(shape):
            raise UsageError(
                f"input {value.name!r} has {len(old)} dims, but the shape given for it has {len(shape)}"
            )
        labels = [dim_name(dim) for dim in old]
        for stated, label, size in zip(old, labels, shape, strict=True):
            if (
                isinstance(size, int)
                and size >= 0
                and label
                and (labels.count(label) == 1 or label in options.dims)
            ):
                if pins.setdefault(label, size) != size:
                    raise UsageError(f"dim {label!r} is given as both {pins[label]} and {size}")
            elif isinstance(stated, int) and stated >= 0 and not _is_open(size) and size != stated:
                warn(f"input {value.name!r} declares a size of {stated}, which is replaced by {size!r}")
        if old[:1] == [1] and _is_open(shape[0]):
            note(f"the first size of {value.name!r} stays 1; a name in its place, such as batch, frees it")
        _resize(value, [None if _is_open(size) else size for size in shape])
    for name in names if pins else ():
        if (implied := formula_size(name, pins)) is not None:
            if name not in pins:
                note(f"dim {name!r} is pinned to {implied}, as its name says")
            if implied < 0 or pins.setdefault(name, implied) != implied:
                raise UsageError(f"dim {name!r} is {implied} by its name, which contradicts the given sizes")
    for value in graph.inputs if pins else ():
        if value.shape is not None:
            labels = [dim_name(dim) for dim in value.shape]
            sizes = {k: size for k, size in pins.items() if k in options.dims or labels.count(k) == 1}
            _resize(value, [sizes.get(label or "") for label in labels])
    return pins


def _resize(value: ir.Value, sizes: Sequence[int | str | None]) -> None:
    """None leaves a dim as it is. Denotations stay."""
    if value.const_value is not None:
        stored = list(value.const_value.shape.numpy())
        pairs = zip(sizes, stored, strict=False)
        if len(sizes) != len(stored) or any(isinstance(new, int) and new != old for new, old in pairs):
            raise UsageError(
                f"input {value.name!r} has a default of shape {stored}, which the given sizes contradict; "
                "--freeze-inputs makes it a constant"
            )
    shape = ir.Shape([None] * len(sizes)) if value.shape is None else value.shape.copy()
    for axis, size in enumerate(sizes):
        if size is not None:
            shape[axis] = size
    value.shape = shape


def _is_open(size: int | str | None) -> bool:
    return size is None or size == "?" or (isinstance(size, int) and size < 0)


def input_named(graph: ir.Graph, name: str) -> ir.Value:
    inputs = {value.name or "": value for value in graph.inputs}
    required = [value for value in graph.inputs if not value.is_initializer()]
    if not name and len(required) != 1:
        listed = ", ".join(repr(value.name) for value in required[:8])
        raise UsageError(f"say which input the shape is for, as NAME:1,2,3; the model has {listed or 'none'}")
    if name and name not in inputs:
        raise no_such("input", name, list(inputs))
    return inputs[name] if name else required[0]


def read_assumptions(model: ir.Model, texts: Sequence[str], pins: Mapping[str, int]) -> list[Assumption]:
    """The user's assumptions and those that an earlier run recorded. All are recorded in the model."""
    names = [*dim_names(model.graph), *pins]
    recorded = model.metadata_props.get(METADATA_KEY, "").split(SEPARATOR)
    given = [parse_assumption(text, names) for text in texts]
    for name in (name for assumption in given for name in sorted(assumption.names)):
        if name not in names:
            raise no_such("dim", name, names)
    record_assumptions(model, [assumption.text for assumption in given])
    earlier = [parse_assumption(text, names) for text in recorded if text]
    return [*(assumption for assumption in earlier if assumption.names <= set(names)), *given]


def record_assumptions(model: ir.Model, texts: Sequence[str]) -> list[Assumption]:
    """Gives those that still speak of the model's dims."""
    if not texts:
        return []
    recorded, names = model.metadata_props.get(METADATA_KEY, "").split(SEPARATOR), dim_names(model.graph)
    model.metadata_props[METADATA_KEY] = SEPARATOR.join(dict.fromkeys(filter(None, [*recorded, *texts])))
    return [each for text in texts if (each := parse_assumption(text, names)).names <= set(names)]


def assume(analysis: Analysis, assumptions: Sequence[Assumption], pins: Mapping[str, int]) -> None:
    knowledge, sizes = analysis.root.knowledge, {**pins, **analysis.declarations.named}
    for index, assumption in enumerate(assumptions):
        if missing := sorted(assumption.names - sizes.keys()):
            raise UsageError(
                f"dim {missing[0]!r} appears only twice in one shape, so it names no single size"
            )
        for condition in assumption.values(sizes, _ON_DIMS):
            knowledge.assume(condition)
        held = (c for each in assumptions[: index + 1] for c in each.values(sizes, _ON_DIMS))
        if knowledge.contradictory or any(knowledge.refine(condition) == 0 for condition in held):
            others = ", ".join(repr(other.text) for other in assumptions[:index])
            cause = f"contradicts {others}" if others else "cannot hold for the model's dims"
            raise UsageError(f"the assumption {assumption.text!r} {cause}")
