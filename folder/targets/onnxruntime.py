"""ONNX Runtime on its CPU provider."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir
from onnx_ir import DataType

from folder import files
from folder.errors import UsageError
from folder.facts.declared import UNKNOWN_PREFIX
from folder.facts.node import Node
from folder.facts.region import Region
from folder.ops.traits import RANDOM_OPS
from folder.ops.types import BOOL, DOUBLE, FLOAT, FLOAT16, FLOATS, INT32, INT64, STRING
from folder.symbolic.algebra import differ
from folder.symbolic.dims import low
from folder.targets import defects
from folder.targets.releases import Release, Releases
from folder.targets.target import Form, Target

_HALF_OR_SINGLE = frozenset({FLOAT16, FLOAT})
_REAL = _HALF_OR_SINGLE | {DOUBLE}
_NUMBERS = _REAL | {INT32, INT64}
_PLAIN = _NUMBERS | {BOOL, STRING, DataType.INT8, DataType.UINT8}
_MOVABLE = _PLAIN | {DataType.INT16, DataType.UINT16, DataType.UINT32, DataType.UINT64, DataType.BFLOAT16}

_KERNELS = {
    "Cast Concat Flatten Gather Identity Reshape Shape Slice Split Squeeze Transpose Unsqueeze": _MOVABLE,
    "Size": _MOVABLE - {DataType.BFLOAT16},
    "Expand Tile": _PLAIN - {STRING},
    "Abs Add Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Sub": _NUMBERS,
    "MatMul Pad ReduceMax ReduceMin ReduceProd ReduceSum": _NUMBERS,
    "Equal": _NUMBERS | {BOOL},
    "Where": _NUMBERS | {STRING, DataType.UINT8},
    "Range": {FLOAT, DOUBLE, INT32, INT64},
    "Exp Gemm LayerNormalization Log Reciprocal Relu Sigmoid Softmax Sqrt Sum Tanh": _REAL,
    "And Not Or Xor": {BOOL},
    "ConstantOfShape": {INT64},
}
_TYPES = {op: frozenset(types) for ops, types in _KERNELS.items() for op in ops.split()}
_TYPE_AGNOSTIC = ("If", "Loop", "Scan", "Optional", "Sequence", "SplitToSequence", "ConcatFromSequence")
_FIRST_WITHOUT_KERNEL = {
    **dict.fromkeys((*RANDOM_OPS, "GlobalLpPool", "MaxRoiPool", "RoiAlign"), 22),
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), 28),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), 28),
}
_NORMALIZING_OPS = ("LayerNormalization", "ReduceMean")
PICKY_OPS = ("Div", "Mod", "Resize", "Upsample")
_SUPPORTED = Releases(first=(1, 20, 0))
_NEWEST_OPSETS = {(1, 20): 21, (1, 22): 22, (1, 23): 23, (1, 24): 25, (1, 31): 26}  # up to each release
_FIRST_OPSETS = {("Clip", DOUBLE): 12, ("Max", DOUBLE): 8, ("Min", DOUBLE): 8}


def has_kernel(op_type: str, dtype: DataType | None, opset: int) -> bool:
    """Ops that the table does not name are trusted for float32 and float16."""
    if opset >= _FIRST_WITHOUT_KERNEL.get(op_type, math.inf):
        return False
    if op_type.startswith(_TYPE_AGNOSTIC) or (dtype is None and _TYPES.get(op_type, frozenset()) >= _PLAIN):
        return True
    return dtype in _TYPES.get(op_type, _HALF_OR_SINGLE) and opset >= _FIRST_OPSETS.get((op_type, dtype), 0)


def kernel_refuses(node: ir.Node, constants: Sequence[ir.TensorProtocol | None]) -> bool:
    """The kernels of `PICKY_OPS` check two kinds of constant as they are made: divisors and scales."""
    if node.op_type in ("Div", "Mod") and (divisor := constants[-1] if constants else None) is not None:
        return divisor.dtype.is_integer() and not files.read_array(divisor).all()
    if node.op_type in ("Resize", "Upsample") and len(constants) > 1:
        scales = [] if (given := constants[:3][-1]) is None else files.read_array(given).ravel().tolist()
        ranks = {"linear": (2, 3, 4, 5), "cubic": (2, 4)}.get(node.attributes.get_string("mode") or "")
        is_spatial = len(scales) < 4 or (scales[0] == 1 and 1 in (scales[1], len(scales) == 4 and scales[3]))
        is_in_range = all(scale >= 1 if node.op_type == "Upsample" else scale > 0 for scale in scales)
        return bool(scales) and not (is_in_range and (not ranks or (len(scales) in ranks and is_spatial)))
    return False


def _may_split_nothing(split: Node) -> bool:
    return split.has("num_outputs") and low(split.result.shape[split.int("axis")]) <= 0


def _ends_gelu(node: Node) -> bool:
    products = (each for x in node.operands if (each := x.producer) and each.op == "Mul")
    sums = (each for p in products for x in p.operands if (each := x.producer) and each.op == "Add")
    return any(x.producer and x.producer.op in ("Erf", "Tanh") for each in sums for x in each.operands)


def _is_skip(add: Node) -> bool:
    """Whether it may go into a SkipLayerNormalization, which takes four times as long as its parts."""
    shape, *others = {value.fact.shape for value in add.operands}
    readers = {each.op for each in add.result.readers()} - {"Sub"}
    return not others and len(shape or ()) == 3 and bool(readers) and readers.issubset(_NORMALIZING_OPS)


def _hidden(region: Region) -> Iterator[ir.Value]:
    """An operand of each skip that the runtime did not fuse, and would once shapes show equal names.

    Behind a Shape it loses track of names, unless the model declares them. So does the inference that a
    quantizer runs, until the shape code has been folded.
    """
    obscure, given = set[ir.Value](), region.scope.analysis.declarations.named
    for raw in region.raw if region.nodes_of(*_NORMALIZING_OPS) else ():
        if is_obscure := raw.op_type == "Shape" or not obscure.isdisjoint(raw.inputs):
            obscure.update(raw.outputs)
        if raw.op_type == "Add" and _is_skip(add := region.scope.node(raw)):
            declared = (size for x in add.operands for size in x.declared_shape or [ir.SymbolicDim(None)])
            names = [size.value for size in declared if isinstance(size, ir.SymbolicDim)]
            if any(
                name.startswith(UNKNOWN_PREFIX) and name not in given if name else is_obscure
                for name in names
            ):
                yield min(add.operands, key=lambda x: x.read_count).raw


def _may_have_one_row(product: Node) -> bool:
    """The kernel for a single row packs no operand, and so is twice as fast, but takes no factor."""
    return not differ(product[0].shape[-2], 1)


def _is_real(node: Node) -> bool:
    return node.result.dtype in FLOATS


# ONNX Runtime judges what folder writes, so every target starts from this.
PLAIN = Target(
    name="onnxruntime",
    tried="ONNX Runtime 1.20 to 1.32",
    has_kernel=has_kernel,
    avoids=(
        Form("Split", "by num_outputs of an axis that may be empty", _may_split_nothing),
        *defects.OF_ONNX_RUNTIME,
    ),
    recognizes=(Form("Mul", "by the half that ends a Gelu", _ends_gelu),),
    unstable_bits=(
        *(
            Form(op, "picks the sign of a zero by how it broadcasts", _is_real)
            for op in ("Where", "Min", "Max")
        ),
        Form(
            "Pow",
            "has a path for a scalar exponent, and takes int64 through float64",
            lambda n: n[0].dtype is not INT32,
        ),
    ),
    hidden=_hidden,
    safe_rank=6,
)
TARGET = replace(
    PLAIN,
    avoids=(
        *PLAIN.avoids,
        *defects.OF_ITS_OWN_OPS,
        # On a long cache that stands by heads already, its Attention takes longer than plain ops.
        Form("Attention", "of four axes", lambda node: node[0].rank == 4),
    ),
    slow_fusions=(
        Form("Add", "that only a layer normalization reads", _is_skip),
        Form("MatMul", "of one row, with the factors around it", _may_have_one_row),
    ),
    skips_quantizer=True,
    extras=frozenset(
        f"com.microsoft::{op}" for op in ("FusedMatMul", "MultiHeadAttention", "RotaryEmbedding")
    ),
)


def newest_opset(release: Release) -> float:
    return next((opset for last, opset in _NEWEST_OPSETS.items() if release[:2] <= last), math.inf)


def of_releases(named: Releases, opset: int | None) -> Target:
    """The target, without regard for what only other releases get wrong."""
    if (releases := named.shared_with(_SUPPORTED)) is None:
        raise UsageError("folder knows the releases of ONNX Runtime from 1.20 on")
    if opset and opset > (newest := newest_opset(releases.last)):
        raise UsageError(f"that release of ONNX Runtime loads no opset above {newest}, so not {opset}")
    avoids = (form for form in TARGET.avoids if releases.shared_with(form.releases or releases))
    return replace(TARGET, avoids=tuple(avoids))
