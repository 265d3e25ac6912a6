"""Which ops a rewrite may bring in: those that the opset defines, and ONNX Runtime implements, for a type."""

from __future__ import annotations

from onnx_ir import DataType

from folder.facts.types import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT64, STRING

_HALF_OR_SINGLE = frozenset({FLOAT16, FLOAT})
_REAL = _HALF_OR_SINGLE | {DOUBLE}
_NUMBERS = _REAL | {INT32, INT64}
_PLAIN = _NUMBERS | {BOOL, STRING, DataType.INT8, DataType.UINT8}
_MOVABLE = _PLAIN | {DataType.INT16, DataType.UINT16, DataType.UINT32, DataType.UINT64, DataType.BFLOAT16}

_FAMILIES = {
    "Cast Concat Gather Identity Shape Slice Split Transpose": _MOVABLE,
    "Size": _MOVABLE - {DataType.BFLOAT16},
    "Flatten Reshape Squeeze Unsqueeze": _MOVABLE,
    "Expand Tile": _PLAIN - {STRING},
    "Abs Add Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Sub": _NUMBERS,
    "MatMul Pad ReduceMax ReduceMin ReduceProd ReduceSum": _NUMBERS,
    "Equal": _NUMBERS | {BOOL},
    "Where": _NUMBERS | {STRING, DataType.UINT8},
    "Range": {FLOAT, DOUBLE, INT32, INT64},
    "Exp Gemm LayerNormalization Log Reciprocal Relu Sigmoid Softmax Sqrt Sum Tanh": _REAL,
    "Gelu HardSigmoid HardSwish LeakyRelu Mish RMSNormalization": _HALF_OR_SINGLE,
    "And Not Or Xor": {BOOL},
    "ConstantOfShape": {INT64},
}
_TYPES = {op: frozenset(types) for ops, types in _FAMILIES.items() for op in ops.split()}
_TYPE_AGNOSTIC = ("If", "Loop", "Scan", "Optional", "Sequence", "SplitToSequence", "ConcatFromSequence")

# Before these opsets ONNX Runtime has the op for fewer types than it does later.
_SINCE = {
    ("Clip", DOUBLE): 12,
    ("Max", DOUBLE): 8,
    ("Min", DOUBLE): 8,
}


def has_kernel(op_type: str, dtype: DataType | None, opset: int) -> bool:
    """`dtype` is that of the op's data. Ops that no family names are trusted for float32 and float16."""
    if op_type.startswith(_TYPE_AGNOSTIC) or (dtype is None and _TYPES.get(op_type, frozenset()) >= _PLAIN):
        return True
    return dtype in _TYPES.get(op_type, _HALF_OR_SINGLE) and opset >= _SINCE.get((op_type, dtype), 0)
