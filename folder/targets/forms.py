"""The named tests by which a target's file picks some nodes of an op, as in "Gemm with transA"."""

import enum
import functools
from collections.abc import Callable
from typing import TypeAlias

from folder.facts.infer.linear import equation_of
from folder.facts.node import Node
from folder.facts.outcomes import known
from folder.facts.value import Value
from folder.ops.traits import MEASURING_OPS
from folder.ops.types import FLOAT, FLOAT16, FLOATS, INT32, INT64, INTEGERS
from folder.symbolic.algebra import differ, mod
from folder.symbolic.dims import Dim, all_terms, high, low, product

Test: TypeAlias = Callable[[Node], object]

NORMALIZING_OPS = ("LayerNormalization", "ReduceMean")
_MULTI_HEAD = "com.microsoft::MultiHeadAttention"


class EdgeCase(enum.Enum):
    """What an op meets only in some runs. No test of a node can tell, so the rule that writes the op asks."""

    SHUT_ROW = "Attention", "that must give zeros where a mask hides every key"
    NAN_ROW = "Attention", "that must give NaN where a mask does"
    EMPTY_MULTI_HEAD = _MULTI_HEAD, "without a batch or queries"


def only_counts(node: Node) -> bool:
    """Whether its operands come from sizes, constants and integer inputs, through no float."""
    pending, seen = node.operands * (node.op not in MEASURING_OPS), set[Value]()
    while pending:
        if (x := pending.pop()) not in seen and not x.is_constant:
            if x.fact.dtype in FLOATS:
                return False
            seen.add(x)
            pending += maker.operands if (maker := x.maker) and maker.op not in MEASURING_OPS else []
    return True


# Layers


def _has_rows(gemm: Node) -> bool:
    return gemm[2].shape[:-1] not in ((), (1,))


def _is_no_plain_dense_layer(gemm: Node) -> bool:
    is_odd = gemm.has("C") and (not gemm[2].is_constant or _has_rows(gemm))
    is_scaled = (gemm.number("alpha"), gemm.number("beta")) != (1, 1)
    return not gemm[1].is_constant or bool(gemm.int("transA")) or is_odd or is_scaled


def _is_odd_dense_layer(gemm: Node) -> bool:
    has_rows = gemm.has("C") and gemm[2].is_constant and _has_rows(gemm)
    return gemm[1].is_constant and bool(gemm.int("transA") or has_rows)


def _broadcasts_a_constant(matmul: Node) -> bool:
    a, b = matmul.operands
    return b.is_constant and b.rank > 2 and b.shape[:-2] != a.shape[:-2]


def _multiplies_matrices(einsum: Node) -> bool:
    equation = equation_of(einsum)
    left, right, result = (*equation.terms, equation.result) if len(equation.terms) == 2 else ("", "", "")
    is_stacked = len(left) > 1 and left[:-1] == result[:-1] and not equation.has_diagonal
    return is_stacked and right == result[:-2] + left[-1] + result[-1]


def _counts_uneven_pads(pool: Node) -> bool:
    pads = pool.ints("pads", ())
    return bool(pool.int("count_include_pad")) and pads[: len(pads) // 2] != pads[len(pads) // 2 :]


def _lacks_a_state(layer: Node) -> bool:
    states = ("initial_h", "initial_c")[: 1 + (layer.op == "LSTM")]
    return not all(map(layer.has, states)) and not isinstance(layer[0].shape[1 - layer.int("layout", 0)], int)


def _ends_gelu(node: Node) -> bool:
    products = (each for x in node.operands if (each := x.producer) and each.op == "Mul")
    sums = (each for p in products for x in p.operands if (each := x.producer) and each.op == "Add")
    return any(x.producer and x.producer.op in ("Erf", "Tanh") for each in sums for x in each.operands)


def is_skip(add: Node) -> bool:
    """Whether it may go into a SkipLayerNormalization."""
    shape, *others = {value.fact.shape for value in add.operands}
    readers = {each.op for each in add.result.readers()} - {"Sub"}
    return not others and len(shape or ()) == 3 and bool(readers) and readers.issubset(NORMALIZING_OPS)


def _is_outside_gelu(erf: Node) -> bool:
    scaling = known(erf[0].maker)
    gates = (each.result for each in erf.result.readers() if each.op == "Add")
    is_gate = any(each.op == "Mul" for gate in gates for each in gate.readers())
    return not (is_gate and scaling.op in ("Div", "Mul") and any(x.is_constant for x in scaling.operands))


def _has_odd_windows(pool: Node) -> bool:
    sizes, pads = pool.ints("kernel_shape") * 2, pool.ints("pads", ())
    is_wide = any(2 * pad > size for pad, size in zip(pads, sizes, strict=False))
    is_wide |= max(pads, default=0) > 1 and bool(pool.int("count_include_pad") or pool[0].dtype is FLOAT16)
    return is_wide or pool.text("auto_pad").startswith("SAME")


def _hangs_over(pool: Node) -> bool:
    """Whether `ceil_mode` makes a difference."""
    count = len(kernel := pool.ints("kernel_shape"))
    pads, strides = pool.ints("pads", (0,) * 2 * count), pool.ints("strides", (1,) * count)
    spans = (pool[0].shape[2 + axis] + sum(pads[axis::count]) - kernel[axis] for axis in range(count))
    return bool(pool.int("ceil_mode", 0)) and any(
        mod(*pair) != 0 for pair in zip(spans, strides, strict=True)
    )


def _does_more_than_repeat(resize: Node) -> bool:
    pairs = zip(resize[0].shape, resize.result.shape, strict=True)
    places = resize.text("coordinate_transformation_mode", "asymmetric")
    rounding = resize.text("nearest_mode", "floor")
    repeats = (
        rounding == "floor" if places == "asymmetric" else "half_pixel" in places and "round" in rounding
    )
    is_uneven = any(mod(new, old) != 0 for old, new in pairs if old != new)
    return resize.text("mode") == "nearest" and (is_uneven or not repeats)


# Moves


def _may_split_nothing(split: Node) -> bool:
    return split.has("num_outputs") and low(split.result.shape[split.int("axis")]) <= 0


def _picks_from_an_open_shape(gather: Node) -> bool:
    return gather[1].rank == 0 and (gather[0].fact.static_shape is None or gather[0].rank > 4)


def _divides_by_a_sum(reshape: Node) -> bool:
    entries, shape = reshape[1].fact.elements or (), reshape.result.fact.shape or ()
    pairs = zip(entries, shape, strict=False)
    return -1 in entries and any(len(list(all_terms(size))) > 1 for entry, size in pairs if entry != -1)


# Attention


def _shares_keys(attention: Node) -> bool:
    if attention[0].rank == 3:
        return attention.int("q_num_heads") != attention.int("kv_num_heads")
    return attention[0].shape[1] != attention[1].shape[1]


def _is_half(node: Node) -> bool:
    """By the end of the run."""
    return node[0].dtype is FLOAT16 or node.options.dtype == "float16"


def _mask_heads(node: Node, position: int) -> Dim:
    return product(node[position].shape[-3:-2])


def _may_hide_keys_from_one_query(attention: Node) -> bool:
    queries, keys = (attention[index].shape[-2] for index in (0, 1))
    is_causal = attention.int("is_causal") and not attention.has("past_key")
    return bool(is_causal) and queries != keys and not differ(queries, 1)


# By the ops that they are for, and their words.
TESTS: dict[str, dict[str, Test]] = {
    "Add": {"that only a layer normalization reads": is_skip},
    "Attention": {
        "with shared keys": _shares_keys,
        "with a soft cap and a mask": lambda n: (
            n.number("softcap") and (n.has("attn_mask") or n.int("is_causal"))
        ),
        "with is_causal, one query and more keys": _may_hide_keys_from_one_query,
        "with shared keys and a mask for each head": lambda n: (
            _shares_keys(n) and n.has("attn_mask") and _mask_heads(n, 3) != 1
        ),
        "of three axes in float16, with shared keys and no cache": lambda n: (
            n[0].rank == 3 and _is_half(n) and _shares_keys(n) and not n.has("past_key")
        ),
    },
    "AveragePool": {
        "that counts uneven pads": _counts_uneven_pads,
        "with automatic or wide pads": _has_odd_windows,
    },
    "AveragePool MaxPool": {"with a window that hangs over": _hangs_over},
    "Cast": {
        "of floats or booleans into an int64 output": lambda n: (
            n.result.dtype is INT64
            and n[0].dtype not in INTEGERS
            and any(x.is_port for x in n.result.readers())
        ),
    },
    "DequantizeLinear": {
        "with a short last block": lambda n: (
            (block := n.int("block_size", 0)) and mod(n[0].shape[n.int("axis")], block) != 0
        ),
    },
    "Erf": {"outside a Gelu": _is_outside_gelu},
    "Clip": {"of other types than float32 in opset 11": lambda n: n.opset == 11 and n[0].dtype is not FLOAT},
    "Flatten": {"of two dynamic sizes": lambda n: sum(not isinstance(size, int) for size in n[0].shape) > 1},
    "Einsum": {
        "other than a product of stacked matrices": lambda n: not _multiplies_matrices(n),
        "with a diagonal": lambda n: equation_of(n).has_diagonal,
        "with capital letters": lambda n: not n.text("equation").islower(),
    },
    "Gather": {"by a scalar, from a dynamic shape or five axes": _picks_from_an_open_shape},
    "Gemm": {
        "in place of a MatMul": bool,
        "by a constant with transA or a bias for each row": _is_odd_dense_layer,
        "other than a constant matrix and a constant row": _is_no_plain_dense_layer,
    },
    "GRU LSTM RNN": {"of a dynamic batch with no initial state": _lacks_a_state},
    "LayerNormalization RMSNormalization": {
        "over several axes": lambda n: n[0].axis(n.int("axis")) < n[0].rank - 1,
        "with a scale that broadcasts": lambda n: n[1].size != product(n[0].shape[n.int("axis") :]),
    },
    "MatMul": {
        "by a constant stack of matrices that broadcasts": _broadcasts_a_constant,
        "that may have one row": lambda n: not differ(n[0].shape[-2], 1),
    },
    "Max Min Where": {"of floats": lambda n: n.result.dtype in FLOATS},
    "Mul": {"by the half that ends a Gelu": _ends_gelu},
    "Pow": {
        "of other types than int32": lambda n: n[0].dtype is not INT32,
        "of two types": lambda n: n[0].dtype is not n[1].dtype,
    },
    "Resize": {
        "of the nearest element, other than by repeating": _does_more_than_repeat,
        "that shrinks": lambda n: any(
            high(b) < low(a) for a, b in zip(n[0].shape, n.result.shape, strict=True)
        ),
    },
    "Reshape": {"with a -1 beside a sum of sizes": _divides_by_a_sum},
    "SpaceToDepth": {"in the order CRD": lambda n: n.get("mode") == "CRD"},
    "Split": {"by num_outputs of an axis that may be empty": _may_split_nothing},
    _MULTI_HEAD: {
        "with a cache, and more queries than new keys": lambda n: (
            len(n.inputs) > 6 and n[0].shape[1] != n[1].shape[1]
        ),
        "with one mask for all heads of each item of a batch": lambda n: (
            len(n.inputs) > 5 and n[5].shape[0] != 1 and _mask_heads(n, 5) != n.int("num_heads")
        ),
    },
}


@functools.cache
def tests_of(op: str) -> dict[str, Test]:
    found = {
        words: test for ops, tests in TESTS.items() if op in ops.split() for words, test in tests.items()
    }
    return found | {case.value[1]: lambda _: False for case in EdgeCase if case.value[0] == op}
