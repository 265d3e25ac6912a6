"""Keeps the dim names that folder adds from making a transformer slower.

ONNX Runtime turns a residual Add and the normalization after it into a SkipLayerNormalization if it sees
equal dim names on both operands, and on its CPU that kernel is slower than the two ops. Where only folder's
names would show it the equality, one operand gets another spelling, so it fuses just what it fused before.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from folder.facts.declared import dim_name
from folder.facts.fact import as_ints
from folder.facts.views import Node, Region, Value
from folder.graph import walks

OTHER_SPELLING = " + 0"
_NORMALIZING_OPS = ("LayerNormalization", "ReduceMean")


def residuals_to_respell(region: Region) -> Iterator[Value]:
    """Reads the declared shapes, so it must run before these are overwritten."""
    obscure: set[ir.Value] = set()  # computed from a Shape, which is where a runtime loses track of names
    for raw in region.raw:
        if raw.op_type == "Shape" or not obscure.isdisjoint(walks.operands(raw)):
            obscure.update(raw.outputs)
            if raw.op_type == "Add" and (operand := _operand_to_respell(Node(raw, region.scope))):
                yield operand


def _operand_to_respell(add: Node) -> Value | None:
    shape, *others = {value.fact.shape for value in add.operands}
    if others or len(shape or ()) != 3 or as_ints(shape) is not None:
        return None
    private = [value for value in add.operands if value.read_count == 1 and value.producer]
    if not private or all(reader.op not in _NORMALIZING_OPS for reader in add.result.readers()):
        return None
    was_respelled = any((dim_name(dim) or "").endswith(OTHER_SPELLING) for dim in private[0].raw.shape or ())
    return private[0] if was_respelled or all(value.raw.shape is None for value in add.operands) else None
