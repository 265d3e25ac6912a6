"""ONNX Runtime's ops on weights that are quantized in blocks, and packed into bytes. They stay as small."""

import numpy as np
from onnx_ir import DataType

from folder.rewriting import Array, Builder, Node, Value, as_ints, known, lowering, op, require
from folder.rules.lower.tensors import plus
from folder.rules.shapes.spellings import reshaped

_BYTE = 8  # bits
_FIRST_WITH_BLOCKS = 21
_TYPES = {
    4: (DataType.UINT4, DataType.INT4),
    8: (DataType.UINT8, DataType.INT8),
}  # with zero points, and without


@lowering(op("com.microsoft::MatMulNBits")("x", "w", "scales", "zeros", "groups", "bias"), inexact=True)
def spell_packed_matmul(
    build: Builder,
    node: Node,
    x: Value,
    w: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
) -> Value:
    """A MatMulNBits is a MatMul by a DequantizeLinear in blocks or, where that is lacked, its arithmetic."""
    inner, columns, bits, block = node.int("K"), node.int("N"), node.int("bits", 4), node.int("block_size")
    blocks = -(-inner // block)
    require(
        groups is None
        and not node.int("weight_prepacked", 0)
        and w.size == columns * blocks * block * bits // _BYTE
    )
    scales, weights = build.Reshape(scales, [columns, blocks]), None
    with build.tentatively():
        require(build.opset >= _FIRST_WITH_BLOCKS)
        require(w.is_stored and (zeros is None or (zeros.is_stored and zeros.dtype is w.dtype)))
        dtype, offset = known(_TYPES.get(bits))[zeros is None], (1 << bits - 1) * (zeros is None)

        def by_columns(packed: Value, count: int) -> Value:
            def compute() -> Array:
                numbers = _fields(packed.array.reshape(columns, -1), bits)[:, :count].T
                numbers -= np.uint8(offset)
                return np.ascontiguousarray(numbers.view(np.int8), dtype.numpy())

            return build.deferred(dtype, (count, columns), compute)

        operands = by_columns(w, inner), build.Transpose(scales), zeros and by_columns(zeros, blocks)
        weights = build.DequantizeLinear(*operands, axis=0, block_size=block)
    if weights is None:
        rows, zeros = build.Reshape(w, [columns, -1]), zeros and build.Reshape(zeros, [columns, -1])
        weights = build.Transpose(_dequantized(build, rows, zeros, scales, bits, block, inner))
    return plus(build, build.MatMul(x, weights), bias)


@lowering(op("com.microsoft::GatherBlockQuantized")("table", "indices", "scales", "zeros"), inexact=True)
def spell_packed_gather(
    build: Builder, node: Node, table: Value, indices: Value, scales: Value, zeros: Value | None
) -> Value:
    """A GatherBlockQuantized gathers rows of bytes, and dequantizes only those. One out of range is 0."""
    require(
        table.rank == 2
        and (table.axis(node.int("gather_axis", 0)), table.axis(node.int("quantize_axis", 1))) == (0, 1)
    )
    (count, width), bits = known(as_ints((table.shape[0], node.result.shape[-1]))), node.int("bits", 4)
    is_inside = build.And(build.Greater(indices, -count - 1), build.Less(indices, count))
    indices = build.Where(is_inside, indices, 0)
    scales = build.Where(build.Unsqueeze(is_inside, axes=[indices.rank]), build.Gather(scales, indices), 0)
    middle = None
    if table.dtype is not DataType.UINT8:  # a Gather takes no type of four bits
        require(table.dtype in _TYPES[4])
        bits, middle = 4, 8 * (table.dtype is DataType.INT4)
        table, zeros = _as_bytes(build, table, middle), zeros and _as_bytes(build, zeros, middle)
    rows, zeros = build.Gather(table, indices), zeros and build.Gather(zeros, indices)
    return _dequantized(build, rows, zeros, scales, bits, node.int("block_size", 128), width, middle)


def _fields(packed: Array, bits: int) -> Array:
    """Each row's numbers, from the low bits of a byte to the high ones."""
    fields: Array = packed[..., None] >> np.arange(0, _BYTE, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.reshape(len(packed), -1)


def _as_bytes(build: Builder, x: Value, offset: int) -> Value:
    rows, width = known(as_ints(x.shape))

    def compute() -> Array:
        numbers = np.pad((x.array.astype(np.int8) + offset).view(np.uint8), ((0, 0), (0, width % 2)))
        packed: Array = numbers[:, ::2] | numbers[:, 1::2] << 4
        return packed

    return build.deferred(DataType.UINT8, (rows, -(-width // 2)), compute)


def _dequantized(
    build: Builder,
    packed: Value,
    zeros: Value | None,
    scales: Value,
    bits: int,
    block: int,
    width: int,
    middle: int | None = None,
) -> Value:
    """Rows of `width` numbers. The first op widens the bytes, so that nothing folds them into floats."""
    (blocks,), outer, last = known(as_ints(scales.shape[-1:])), scales.shape[:-1], scales.rank - 1
    require(_BYTE % bits == 0)

    def resized(x: Value, length: int) -> Value:
        (gap,) = known(as_ints((length - x.shape[-1],)))
        if gap > 0:
            return build.Pad(x, pads=[0] * (2 * last + 1) + [gap])
        return build.Slice(x, starts=[0], ends=[length], axes=[last]) if gap else x

    def numbers(x: Value, size: int) -> Value:
        """In blocks of this size."""
        if x.dtype is not scales.dtype:
            fields = build.Unsqueeze(build.Cast(x, to=scales.dtype.value), axes=[last + 1])
            if bits < _BYTE:
                shifted = build.Floor(build.Mul(fields, 0.5 ** np.arange(0, _BYTE, bits)))
                fields = build.Sub(shifted, build.Mul(build.Floor(build.Mul(shifted, 0.5**bits)), 1 << bits))
            x = reshaped(build, fields, (*outer, x.shape[-1] * (_BYTE // bits)), [scales])
        return reshaped(build, resized(x, blocks * size), (*outer, blocks, size), [scales])

    middle = 1 << bits - 1 if middle is None else middle
    centred = build.Sub(numbers(packed, block), middle if zeros is None else numbers(zeros, 1))
    scaled = build.Mul(centred, build.Unsqueeze(scales, axes=[last + 1]))
    return resized(reshaped(build, scaled, (*outer, blocks * block), [scales]), width)
