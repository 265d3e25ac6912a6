"""Keeps ONNX Runtime from fusing a residual Add into a SkipLayerNormalization, where that is the slower."""

from collections.abc import Iterator

import onnx_ir as ir

from folder.facts.declared import UNKNOWN_PREFIX
from folder.facts.region import Region
from folder.targets.forms import NORMALIZING_OPS, is_skip


def skips_to_hide(region: Region) -> Iterator[ir.Value]:
    """An operand of each skip that the runtime did not fuse, and would once shapes show equal names.

    Behind a Shape it loses track of names, unless the model declares them. So does the inference that a
    quantizer runs, until the shape code has been folded.
    """
    obscure, given = set[ir.Value](), region.scope.analysis.declarations.named
    for raw in region.raw if region.nodes_of(*NORMALIZING_OPS) else ():
        if is_obscure := raw.op_type == "Shape" or not obscure.isdisjoint(raw.inputs):
            obscure.update(raw.outputs)
        if raw.op_type == "Add" and is_skip(add := region.scope.node(raw)):
            declared = (size for x in add.operands for size in x.declared_shape or [ir.SymbolicDim(None)])
            names = [size.value for size in declared if isinstance(size, ir.SymbolicDim)]
            if any(
                name.startswith(UNKNOWN_PREFIX) and name not in given if name else is_obscure
                for name in names
            ):
                yield min(add.operands, key=lambda x: x.read_count).raw
