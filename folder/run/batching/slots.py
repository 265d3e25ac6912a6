"""Where the samples of a batch stand among the elements of a tensor, and how to put them elsewhere.

A value keeps the shape that it has in the original. The batch is a factor of one of its axes, so that the
elements are ordered as `(before, batch, after)`. No view changes that order, and so a view costs nothing.
"""

from typing import NamedTuple

import numpy as np

from folder.engine.builder import Builder
from folder.facts import fact as facts
from folder.facts.outcomes import known, require
from folder.facts.value import Value
from folder.rules.shapes.planner import Planner, Want, built, vector
from folder.symbolic.algebra import exact_quotient
from folder.symbolic.dims import Dim, Dims, low, product

_FIRST_WITH_ALLOWZERO = 14


class Slot(NamedTuple):
    """An axis that holds the batch, as `(outer, batch, inner)`. `shape` may have gained axes of size 1."""

    shape: Dims
    axis: int
    outer: Dim = 1

    @property
    def size(self) -> Dim:
        return self.shape[self.axis]

    @property
    def before(self) -> Dim:
        return product(self.shape[: self.axis]) * self.outer

    def inner(self, batch: int) -> Dim | None:
        return exact_quotient(self.size, self.outer * batch)

    def fitted(self, before: Dim, batch: int) -> "Slot | None":
        """With the factor that has so many elements before it, if the axis has that."""
        outer = exact_quotient(before, product(self.shape[: self.axis]))
        return None if outer is None or (slot := self._replace(outer=outer)).inner(batch) is None else slot

    def with_sizes(self, *sizes: Dim) -> Dims:
        """The shape with these in place of the axis."""
        return (*self.shape[: self.axis], *sizes, *self.shape[self.axis + 1 :])


class Batched(NamedTuple):
    """`data` has the elements of all samples, under any shape."""

    data: Value
    before: Dim
    slot: Slot | None = None  # that it was made with
    is_sure: bool = False  # that axis is the model's own batch axis, and no other of size 1
    is_squeezed: bool = False  # the model has dropped that axis, and the slot brings it back

    def own_axes(self, shape: Dims, batch: int) -> list[Slot]:
        """Those that could hold the batch alone, without a move."""
        slots = (Slot(shape, axis) for axis, size in enumerate(shape) if size == batch)
        return [slot for slot in slots if slot.before == self.before]


class Mover:
    """Gives values the shapes in which ops need them. A batch of `old` becomes one of `new`."""

    def __init__(self, build: Builder, old: int, new: Dim) -> None:
        self.build, self.old, self.new = build, old, new
        self._planner, self._sizes = Planner(build.opset, 0.5), dict[Want, Value]()
        self._views: dict[tuple[Value, Dims], Value] = {}
        self._moves: dict[tuple[Value, Dim], Value] = {}

    def offer(self, value: Value, *, is_input: bool = False) -> None:
        """Its sizes, and those that it holds, may serve from now on."""
        fact = value.fact
        if fact.is_symbolic and fact.elements is not None:
            self._planner.offer(Want(fact.elements, known(fact.static_shape), value.dtype), value)
        elif fact.is_symbolic and fact.shape:
            self._planner.offer_tensor(value, fact.shape, is_input=is_input, is_needed=True)

    def computed(self, want: Want) -> Value:
        return built(self.build, known(self._planner.choose([want]))[1], self._sizes)

    def grown(self, slot: Slot) -> Dims:
        return slot.with_sizes(slot.outer * self.new * known(slot.inner(self.old)))

    def known_as(self, value: Value, shape: Dims) -> Value:
        """Inference may fail to see a size that the original's facts know."""
        value.learn(facts.tensor(value.fact.dtype, shape))
        self.offer(value)
        return self._views.setdefault((value, shape), value)

    def placed(self, value: Batched, slot: Slot) -> Value:
        """A lone sample has the same elements wherever its batch axis is, so that may move."""
        data = value.data
        if slot.before != value.before:
            require(self.old == 1)
            if (key := (data, slot.before)) not in self._moves:
                self._moves[key] = self._moved(data, product(slot.shape), value.before, slot.before)
            data = self._moves[key]
        return self._viewed(data, self.grown(slot))

    def _moved(self, data: Value, count: Dim, source: Dim, goal: Dim) -> Value:
        for before, is_to_front in ((source, True), (goal, False)):
            if before != 1:
                pair = (before, self.new) if is_to_front else (self.new, before)
                data = self._viewed(data, (*pair, after := known(exact_quotient(count, before))))
                data = self.known_as(self.build.Transpose(data, perm=[1, 0, 2]), (*pair[::-1], after))
        return data

    def stretched(self, value: Batched, slot: Slot, size: Dim) -> Value:
        """Of a value that broadcasts along an axis of `size`, of which the batch is only a factor."""
        alone = slot._replace(outer=1)
        return self._expanded(
            self.placed(value, alone), slot._replace(shape=slot.with_sizes(size)), 1, self.new, 1
        )

    def repeated(self, shared: Value, slot: Slot) -> Value:
        """A copy for each sample, of a value that is the same for all."""
        sizes = slot.outer, self.old, known(slot.inner(self.old))
        if self.old > 1:
            require(_is_uniform(shared, slot, sizes))
            whole = self._viewed(shared, slot.with_sizes(*sizes))
            shared = self.build.Gather(whole, [0], axis=slot.axis + 1)
        return self._expanded(shared, slot, sizes[0], 1, sizes[2])

    def _expanded(self, data: Value, slot: Slot, *sizes: Dim) -> Value:
        """`sizes` are those that `data` has of the three factors of the axis."""
        full = slot.outer, self.new, known(slot.inner(self.old))
        pairs = [
            (has, gets)
            for at, (has, gets) in enumerate(zip(sizes, full, strict=True))
            if at == 1 or gets != 1
        ]
        counts = [1 if has == gets else gets for has, gets in pairs]
        data = self._viewed(data, slot.with_sizes(*(has for has, _ in pairs)))
        data = self.build.Expand(
            data, self.computed(vector(*counts, *[1] * (len(slot.shape) - slot.axis - 1)))
        )
        data = self.known_as(data, slot.with_sizes(*(gets for _, gets in pairs)))
        return self._viewed(data, self.grown(slot))

    def _viewed(self, data: Value, shape: Dims) -> Value:
        if data.shape != shape and (data, shape) not in self._views:
            self._views[data, shape] = self.known_as(self._reshaped(data, shape), shape)
        return self._views.get((data, shape), data)

    def _reshaped(self, data: Value, shape: Dims) -> Value:
        build, old = self.build, data.shape
        for op, longer, shorter in (("Squeeze", old, shape), ("Unsqueeze", shape, old)):
            if ones := _added_ones(shorter, longer):
                return build.make(op, data, axes=ones)[0]
        may_be_zero = any(low(size) == 0 and old[at : at + 1] != (size,) for at, size in enumerate(shape))
        if chosen := self._planner.choose([vector(*shape)]):
            allowzero = 1 if may_be_zero and build.opset >= _FIRST_WITH_ALLOWZERO else None
            return build.Reshape(data, built(build, chosen[1], self._sizes), allowzero=allowzero)
        spellings = (vector(*shape[:at], -1, *shape[at + 1 :]) for at in range(len(shape)))
        return build.Reshape(data, built(build, known(self._planner.choose(spellings))[1], self._sizes))


def _added_ones(shorter: Dims, longer: Dims) -> list[int]:
    """The axes of size 1 that make the one shape of the other, if any do."""
    added: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[axis - len(added) :][:1] != (size,):
            added.append(axis)
    return added if len(longer) - len(added) == len(shorter) and all(longer[at] == 1 for at in added) else []


def _is_uniform(shared: Value, slot: Slot, sizes: Dims) -> bool:
    """Whether a value that was made for a batch of several holds the same for each."""
    if shared.fill is not None:
        return True
    if (node := shared.producer) is not None and node.op == "Expand":
        return node[0].shape[::-1][len(slot.shape) - slot.axis - 1 :][:1] in ((), (1,))
    array = shared.array.reshape(known(facts.as_ints(slot.with_sizes(*sizes))))
    return bool(np.all(array == array.take([0], slot.axis + 1)))
