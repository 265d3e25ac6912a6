"""Facts, spelled for people."""

import math
from collections.abc import Iterable

from folder.facts.fact import Fact, Kind
from folder.symbolic.dims import Dim, spell

_MOST_ELEMENTS = 8


def spell_dim(dim: Dim) -> str:
    return spell(dim, lambda symbol: symbol.name or "?")


def _listed(dims: Iterable[Dim]) -> str:
    return f"[{', '.join(map(spell_dim, dims))}]"


def spell_type(fact: Fact) -> str:
    """As in `float[batch, 3]`."""
    if fact.item is not None:
        length = f" of length {spell_dim(fact.count)}" if fact.kind is Kind.SEQUENCE else ""
        return f"{fact.kind.value}({spell_type(fact.item)}){length}"
    element = fact.dtype.name.lower() if fact.dtype else "unknown"
    return element + ("[...]" if fact.shape is None else _listed(fact.shape))


def spell_contents(fact: Fact) -> str | None:
    """None if nothing is known of the elements, or if there are too many to show."""
    if fact.elements is not None and len(fact.elements) <= _MOST_ELEMENTS:
        return _listed(fact.elements) if fact.shape else spell_dim(fact.elements[0])
    shape = fact.static_shape
    is_small = shape is not None and math.prod(shape) <= _MOST_ELEMENTS
    if fact.constant is not None and is_small and (array := fact.constant.array()) is not None:
        items = ", ".join(
            f"{item:g}" if isinstance(item, float) else repr(item) for item in array.ravel().tolist()
        )
        return f"[{items}]" if shape else items
    if fact.filler is not None:
        return f"{fact.filler} throughout"
    if fact.bounds is not None:
        return f"between {spell_dim(fact.bounds[0])} and {spell_dim(fact.bounds[1])}"
    return None
