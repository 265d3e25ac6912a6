"""What is known of one value."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from folder.facts.constant import Array, Constant
from folder.ops.types import DOUBLE, FLOAT, RANGES, STRING
from folder.symbolic.dims import Dim, Dims, Poly

MAX_ELEMENTS = 64  # tensors up to this size are tracked element by element
_MOST_INDEXED = 2**58  # elements in the largest array that numpy can describe, whatever the type


class Kind(enum.Enum):
    UNKNOWN = "value"
    TENSOR = "tensor"
    SEQUENCE = "sequence"
    OPTIONAL = "optional"


class Ramp(NamedTuple):
    """Integers laid out evenly: the element at an index is `start + sum(step * i)`, a step per axis."""

    start: Dim
    steps: Dims


@dataclass(slots=True, eq=False)
class Fact:
    """None means unknown. A fact is never changed once made; use the functions below to make one."""

    kind: Kind = Kind.UNKNOWN
    # Tensors
    dtype: ir.DataType | None = None
    shape: Dims | None = None
    constant: Constant | None = None
    filler: Array | None = None
    elements: Dims | None = None  # flat; of floats, only where all are whole numbers
    bounds: tuple[Dim, Dim] | None = None  # of every element, so they say nothing of an empty tensor
    ramp: Ramp | None = None
    # Sequences and optionals
    count: Dim = 0  # a sequence's length; 1 or 0 for an optional that is present or absent
    item: Fact | None = None  # holds of every element
    items: tuple[Fact, ...] | None = None
    is_symbolic: bool = False
    enclosure: tuple[Array, ...] | None = None  # of a brittle value: see `enclosures`

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return as_ints(self.shape)

    @property
    def fill(self) -> Array | None:
        """The number that every element equals, as a 0-d array."""
        if self.filler is None and self.constant is not None:
            return self.constant.fill()
        return self.filler

    def like(self, dtype: ir.DataType | None = None) -> Fact:
        """A tensor of this shape, of unknown contents."""
        return tensor(dtype or self.dtype, self.shape)

    def dims(self) -> list[Dim]:
        """Every dim that the fact mentions."""
        found = [*(self.shape or ()), *(self.elements or ()), *(self.bounds or ()), self.count]
        if self.ramp:
            found += (self.ramp.start, *self.ramp.steps)
        for inner in (*(self.items or ()), self.item) if self.item else ():
            found += inner.dims()
        return found

    def map_dims(self, image: Callable[[Dims], Dims]) -> Fact:
        """`image` maps several dims at once, and gives the very same tuple back if none changes."""
        if not self.is_symbolic:
            return self
        if self.item is not None:
            items = self.items and tuple(item.map_dims(image) for item in self.items)
            return _container(self.kind, image((self.count,))[0], self.item.map_dims(image), items)
        shape, elements = self.shape and image(self.shape), self.elements and image(self.elements)
        bounds, ramp = self.bounds and image(self.bounds), self.ramp
        if shape is self.shape and elements is self.elements and bounds is self.bounds and ramp is None:
            return self
        return tensor(
            self.dtype,
            shape,
            constant=self.constant,
            fill=self.filler,
            elements=elements,
            bounds=(bounds[0], bounds[1]) if bounds else None,
            ramp=ramp and Ramp(image((ramp.start,))[0], image(ramp.steps)),
        )


UNKNOWN = Fact()


def as_ints(dims: Dims | None) -> tuple[int, ...] | None:
    return None if dims is None or Poly in map(type, dims) else dims  # type: ignore[return-value]


def tensor(
    dtype: ir.DataType | None,
    shape: Iterable[Dim] | None,
    *,
    constant: Constant | None = None,
    fill: Array | None = None,
    elements: Iterable[Dim] | None = None,
    bounds: tuple[Dim, Dim] | None = None,
    ramp: Ramp | None = None,
) -> Fact:
    """A tensor's fact, with all that follows from its parts: known elements make a constant, and so on."""
    dims = None if shape is None else tuple(shape)
    for dim in dims or ():
        if isinstance(dim, int) and dim >= 2**63:  # no run gets here, and no file could state the size
            return Fact(Kind.TENSOR, dtype)
    sizes = as_ints(dims)
    if sizes is None and fill is None and not (constant or elements or bounds or ramp):
        return Fact(Kind.TENSOR, dtype, dims, is_symbolic=dims is not None)
    listed = None if elements is None else tuple(elements)
    if fill is None and dtype in RANGES and bounds and isinstance(bounds[0], int) and bounds[0] == bounds[1]:
        fill = _array(dtype, (), bounds[:1])
    if sizes is not None and dtype is not None:
        size = math.prod(sizes)
        if listed is None and size <= MAX_ELEMENTS and dtype in RANGES and (fill is not None or not size):
            listed = (0 if fill is None else int(fill),) * size
        constant = constant or _implied_constant(dtype, sizes, fill, as_ints(listed))
    parts = (*(listed or ()), *(bounds or ()), *((ramp.start, *ramp.steps) if ramp else ()))
    is_symbolic = (dims is not None and sizes is None) or Poly in map(type, parts)
    return Fact(Kind.TENSOR, dtype, dims, constant, fill, listed, bounds, ramp, is_symbolic=is_symbolic)


def _array(dtype: ir.DataType | None, shape: tuple[int, ...], numbers: Sequence[Dim]) -> Array:
    assert dtype is not None
    return np.array(numbers, object if dtype is STRING else dtype.numpy()).reshape(shape)


def _implied_constant(
    dtype: ir.DataType, shape: tuple[int, ...], fill: Array | None, numbers: tuple[int, ...] | None
) -> Constant | None:
    if math.prod(filter(None, shape)) > _MOST_INDEXED:
        return None
    if 0 in shape:
        return Constant(_array(dtype, shape, ()))
    if fill is not None:
        return Constant.deferred(lambda _: np.broadcast_to(fill, shape))
    return None if numbers is None else Constant(_array(dtype, shape, numbers))


def _of_constant(constant: Constant, dtype: ir.DataType, shape: tuple[int, ...]) -> Fact:
    elements = None
    if dtype in RANGES and math.prod(shape) <= MAX_ELEMENTS and (array := constant.array()) is not None:
        elements = tuple(map(int, array.ravel().tolist()))
    return Fact(Kind.TENSOR, dtype, shape, constant, None, elements)


def of_array(array: Array) -> Fact:
    dtype = STRING if array.dtype == object else ir.DataType.from_numpy(array.dtype)
    return _of_constant(Constant(array), dtype, array.shape)


def of_tensor(stored: ir.TensorProtocol) -> Fact:
    return _of_constant(Constant(stored), stored.dtype, tuple(stored.shape.numpy()))


def whole_elements(fact: Fact) -> Dims | None:
    """The elements, those of a float constant too where all are whole and none is a negative zero."""
    if fact.elements is not None or fact.constant is None or fact.dtype not in (FLOAT, DOUBLE):
        return fact.elements
    if math.prod(fact.static_shape or ()) > MAX_ELEMENTS or (array := fact.constant.array()) is None:
        return None
    numbers = array.ravel().tolist()
    is_whole = all(n.is_integer() and abs(n) < 2**53 and repr(n) != "-0.0" for n in numbers)
    return tuple(map(int, numbers)) if is_whole else None


def _container(kind: Kind, count: Dim, item: Fact, items: tuple[Fact, ...] | None) -> Fact:
    is_symbolic = isinstance(count, Poly) or any(fact.is_symbolic for fact in (item, *(items or ())))
    return Fact(kind, count=count, item=item, items=items, is_symbolic=is_symbolic)


def sequence(length: Dim, item: Fact, items: Iterable[Fact] | None = None) -> Fact:
    """Every element has the dims that `item` states, so a size that varies must leave its shape unknown."""
    return _container(Kind.SEQUENCE, length, item, None if items is None else tuple(items))


def optional(presence: Dim, item: Fact) -> Fact:
    """`item` holds where the optional is present."""
    return _container(Kind.OPTIONAL, presence, item, None)
