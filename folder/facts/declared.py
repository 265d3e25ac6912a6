"""Facts from the types that a model declares."""

from collections import Counter

import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.fact import UNKNOWN, Fact, Kind
from folder.symbolic.dims import Dim, Dims
from folder.symbolic.knowledge import Symbols

_PLACEHOLDERS = frozenset({"", "?", "None", "-1"})
UNKNOWN_PREFIX = "unk__"  # with a number, how ONNX's inference names a size that it cannot tell


def dim_name(dim: int | ir.SymbolicDim) -> str | None:
    """The name of a declared dim, unless it is a number or a placeholder."""
    return None if isinstance(dim, int) or dim.value in _PLACEHOLDERS else dim.value


def type_of(fact: Fact) -> ir.TypeProtocol | None:
    if fact.item is None:
        return None if fact.dtype is None else ir.TensorType(fact.dtype)
    element = type_of(fact.item)
    return element and (ir.SequenceType(element) if fact.kind is Kind.SEQUENCE else ir.OptionalType(element))


class Declarations:
    """Reads declared types, giving dims of one name one symbol."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.named: dict[str, Dim] = {}

    def read(self, value: ir.Value, *, with_shape: bool) -> Fact:
        return self.of_type(value.type, value.shape if with_shape else None)

    def of_type(self, declared: ir.TypeProtocol | None, shape: ir.Shape | None = None) -> Fact:
        if isinstance(declared, ir.TensorType):
            dtype = None if declared.dtype is ir.DataType.UNDEFINED else declared.dtype
            return facts.tensor(dtype, None if shape is None else self._dims(shape))
        if isinstance(declared, ir.SequenceType):
            # Runtimes do not hold a sequence's elements to the declared shape, and exporters know it.
            return facts.sequence(self.symbols.fresh(), self.of_type(declared.elem_type))
        if isinstance(declared, ir.OptionalType):
            return facts.optional(self.symbols.fresh(0, 1), self.of_type(declared.elem_type, shape))
        return UNKNOWN

    def _dims(self, shape: ir.Shape) -> Dims:
        repeats = Counter(map(dim_name, shape))
        dims: list[Dim] = []
        for dim in shape:
            name = dim_name(dim)
            if isinstance(dim, int) and dim >= 0:
                dims.append(dim)
            elif name is None or repeats[name] > 1:
                dims.append(self.symbols.fresh(name=""))
            else:
                if name not in self.named:
                    self.named[name] = self.symbols.fresh(name=name)
                dims.append(self.named[name])
        return tuple(dims)
