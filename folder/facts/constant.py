"""The contents of a constant tensor: stored, computed, or still to be computed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from folder import evaluator, files

Array: TypeAlias = NDArray[Any]
Recipe: TypeAlias = Callable[[list[Array]], Array | None]

SMALL_BYTES = 8192  # arrays up to this size are kept in memory
_GLANCE = 16


class Constant:
    """Holds a large array only while somebody uses it, so memory follows the graph."""

    __slots__ = (
        "_array",
        "_fill",
        "_fill_is_known",
        "_ingredients",
        "_recipe",
        "_text_bytes",
        "scans",
        "tensor",
    )

    def __init__(self, source: Array | ir.TensorProtocol | None = None) -> None:
        self._array = source if isinstance(source, np.ndarray) else None
        self.tensor = None if isinstance(source, np.ndarray) else source
        self._recipe: Recipe | None = None
        self._ingredients: Sequence[Constant] = ()
        self._fill: Array | None = None
        self._fill_is_known = False
        self._text_bytes: int | None = None
        self.scans: dict[Hashable, Any] = {}  # what rules have read off the contents

    @classmethod
    def deferred(cls, recipe: Recipe, ingredients: Sequence[Constant] = ()) -> Constant:
        constant = cls()
        constant._recipe, constant._ingredients = recipe, ingredients
        return constant

    def array(self) -> Array | None:
        """None where the evaluator declines."""
        if self._array is not None:
            return self._array
        if self.tensor is not None:
            return self._remember(files.read_array(self.tensor))
        return self._compute()

    def store(self) -> ir.TensorProtocol | None:
        """The contents as a tensor for the model. From here on a large one is read from there."""
        if self.tensor is None and (array := self.array()) is not None:
            self.tensor, self._array = files.tensor_of(array), None
            self._recipe, self._ingredients = None, ()
            self._remember(array)
        return self.tensor

    def fill(self) -> Array | None:
        """The one element that a stored or computed tensor repeats, bit for bit."""
        if not self._fill_is_known and self._recipe is None:
            self._fill_is_known = True
            unread = self.tensor if self._array is None else None
            if unread is None or _repeated(files.head(unread, _GLANCE)) is not None:
                self._fill = _repeated(self.array())
        return self._fill

    def text_bytes(self) -> int:
        """What a tensor of strings takes in a file."""
        if self._text_bytes is None:
            if self.tensor is not None:
                self._text_bytes = files.stored_bytes(self.tensor)
            else:
                self._text_bytes = 0 if (array := self.array()) is None else evaluator.text_bytes(array)
        return self._text_bytes

    def _remember(self, array: Array | None) -> Array | None:
        if array is None or array.nbytes <= SMALL_BYTES:
            self._array, self._recipe, self._ingredients = array, None, ()
        return array

    def _compute(self) -> Array | None:
        """Runs the recipes below this one, ingredients first, and drops each result after its last use."""
        order: list[Constant] = []
        waiting: Counter[Constant] = Counter()
        stack = [(self, iter(self._ingredients))]
        while stack:
            if (ingredient := next(stack[-1][1], None)) is None:
                order.append(stack.pop()[0])
                continue
            waiting[ingredient] += 1
            if waiting[ingredient] == 1 and ingredient._recipe is not None:
                stack.append((ingredient, iter(ingredient._ingredients)))
        made: dict[Constant, Array | None] = {}
        for step in order:
            ingredients = step._ingredients
            found = [made[each] if each in made else each.array() for each in ingredients]
            arrays = [array for array in found if array is not None]
            can_run = step._recipe is not None and len(arrays) == len(found)
            made[step] = step._remember(step._recipe(arrays) if step._recipe and can_run else None)
            for each in ingredients:
                waiting[each] -= 1
                if not waiting[each]:
                    made.pop(each, None)
        return made[self]


def _repeated(array: Array | None) -> Array | None:
    if array is None or not array.size or array.dtype == object:
        return None
    first = np.array(array[(0,) * array.ndim], array.dtype)
    if array.size == 1:
        return first
    if array.itemsize > 8:
        return None
    bits = np.dtype(f"u{array.itemsize}")
    return first if (array.view(bits) == first.view(bits)).all() else None
