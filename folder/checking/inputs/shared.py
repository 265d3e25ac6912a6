"""The inputs that suit both models: their types, their free sizes and what is assumed of those."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Array
from folder.checking.inputs.geometry import Geometry, widths_of
from folder.checking.inputs.hints import Hints, read_hints
from folder.checking.running.staging import fed_type
from folder.options.assumptions import METADATA_KEY, SEPARATOR, parse_assumption
from folder.options.values import recorded
from folder.run.surgery import new_names

Sizes = dict[str, int]
Axis = int | str  # a fixed size, or the name of a free one

MAX_GUESSED_RANK = 4
_PLACEHOLDERS = ("", "?", "None", "-1")  # what exporters write for a dim with no name


@dataclass(frozen=True)
class Input:
    name: str
    dtype: ir.DataType
    axes: tuple[Axis, ...]
    has_rank: bool  # if not, the last few of the axes are used
    length: str | None  # the name of a sequence's length
    presence: tuple[bool, ...]  # both, for an optional that is still one
    default: ir.TensorProtocol | None
    hints: Hints
    widths: Mapping[int, int]  # the sizes that weights fix, by axis from the end
    elements: list[object] | None = None  # that the optimized model was made for; a lone one fills the shape

    def fixed(self, shape: Sequence[int]) -> Array:
        return np.resize(np.array(self.elements, fed_type(self.dtype)), shape)

    def size_names(self) -> Iterator[str]:
        if self.default is None and True in self.presence:
            yield from (axis for axis in (self.length, *self.axes) if isinstance(axis, str))


class SharedInputs:
    def __init__(self, original: ir.Model, optimized: ir.Model) -> None:
        self._meanings: dict[str, Axis] = {}  # sizes that the optimized model pins, or ties to another
        self.replaced: dict[
            tuple[str, int], int
        ] = {}  # sizes that only the original fixes, by input and axis
        self.geometry, self.new_names = Geometry(original), new_names(optimized)
        theirs = {value.name: value for value in optimized.graph.inputs}
        self._pins = recorded(optimized.metadata_props)
        for name, pin in self._pins.items():
            theirs.setdefault(
                name, ir.Value(name=name, shape=None if pin.shape is None else ir.Shape(pin.shape))
            )
        inputs = [
            self._describe(original, value, theirs.get(value.name))
            for value in original.graph.inputs
            if value.const_value is None or (original.ir_version >= 4 and value.name in theirs)
        ]
        self.inputs = [replace(each, axes=tuple(map(self._resolve, each.axes))) for each in inputs]
        self.size_names = list(dict.fromkeys(name for each in self.inputs for name in each.size_names()))
        known = {*self.size_names, *self._meanings}
        texts = [model.metadata_props.get(METADATA_KEY, "") for model in (original, optimized)]
        parsed = {
            text: parse_assumption(text, known) for text in SEPARATOR.join(texts).split(SEPARATOR) if text
        }
        self.assumptions = {text: each for text, each in parsed.items() if known.issuperset(each.names)}

    def fixed_by_original(self) -> Sizes:
        """The free sizes that have replaced a number, with that number."""
        axes = {spec.name: spec.axes for spec in self.inputs}
        pairs = ((axes[name][axis], old) for (name, axis), old in self.replaced.items())
        return {new: old for new, old in pairs if isinstance(new, str) and new in self.size_names}

    def broken_assumptions(self, sizes: Mapping[str, int]) -> list[str]:
        meanings = {name: self._resolve(name) for name in self._meanings}
        known = {name: sizes.get(axis) if isinstance(axis, str) else axis for name, axis in meanings.items()}
        every = {name: size for name, size in known.items() if size is not None} | dict(sizes)
        return [
            text
            for text, assumption in self.assumptions.items()
            if every.keys() >= assumption.names and not assumption.holds(every)
        ]

    def sizes_in(self, assumption: str) -> list[str]:
        axes = {self._resolve(name) for name in self.assumptions[assumption].names}
        return [name for name in self.size_names if name in axes]

    def _describe(self, model: ir.Model, value: ir.Value, theirs: ir.Value | None) -> Input:
        name, kind = value.name or "", value.type
        presence: tuple[bool, ...] = (True,)
        if isinstance(kind, ir.OptionalType):
            kind = kind.elem_type
            if theirs is None:
                presence = (False,)
            elif isinstance(theirs.type, ir.OptionalType):
                presence = (True, False)
        our_axes, their_axes = _axes(value), _axes(theirs)
        if our_axes is not None and their_axes is not None:
            merged = list(our_axes)
            for axis, (old, new) in enumerate(zip(our_axes, their_axes, strict=False)):
                if isinstance(old, int) and old != new and value.const_value is None:
                    self.replaced[name, axis], merged[axis] = old, new
                else:
                    self._tie(old, new)
            our_axes = tuple(merged)
        axes = their_axes if our_axes is None else our_axes
        guessed = tuple(f"{name}[{axis}]" for axis in range(-MAX_GUESSED_RANK, 0))
        return Input(
            name=name,
            dtype=value.dtype or ir.DataType.UNDEFINED,
            axes=guessed if axes is None else axes,
            has_rank=axes is not None,
            length=f"len({name})" if isinstance(kind, ir.SequenceType) else None,
            presence=presence,
            default=None if name in self._pins else value.const_value,
            hints=read_hints(model, value),
            widths=widths_of(value),
            elements=self._pins[name].elements if name in self._pins else None,
        )

    def _tie(self, ours: Axis, theirs: Axis) -> None:
        ours, theirs = self._resolve(ours), self._resolve(theirs)
        if isinstance(theirs, str) and theirs != ours:
            self._meanings[theirs] = ours
        elif isinstance(ours, str) and isinstance(theirs, int):
            self._meanings[ours] = theirs

    def _resolve(self, axis: Axis) -> Axis:
        while isinstance(axis, str) and axis in self._meanings:
            axis = self._meanings[axis]
        return axis


def _axes(value: ir.Value | None) -> tuple[Axis, ...] | None:
    """A dim with no name, or with one that its shape repeats, is a size of its own."""
    if value is None or value.shape is None:
        return None
    dims = [dim if isinstance(dim, int) else dim.value for dim in value.shape]
    return tuple(
        dim
        if (isinstance(dim, int) and dim >= 0)
        or (isinstance(dim, str) and dim not in _PLACEHOLDERS and dims.count(dim) == 1)
        else f"{value.name}[{axis}]"
        for axis, dim in enumerate(dims)
    )
