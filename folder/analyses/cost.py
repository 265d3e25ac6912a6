"""The work of a node: its multiply-adds, the bytes that it reads and writes, and its launch.

Sizes are formulas, so work is compared at a few points: with every open size small, with every one large,
and with a single one long, as the cache is in a step of decoding.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from folder.facts.infer.linear import equation_of
from folder.facts.infer.reshaping import permutation
from folder.facts.infer.slicing import sliced_axes
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known, require
from folder.facts.value import Value
from folder.ops.traits import MEASURING_OPS, VIEW_OPS
from folder.ops.types import STRING
from folder.results import Work
from folder.symbolic.dims import Atom, Dim, Dims, Poly, Symbol, product, symbols


class Point:
    """A size for every symbol, within its bounds."""

    def __init__(self, choose: Callable[[Symbol], int]) -> None:
        self._choose = choose

    def of(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        total = dim.offset
        for monomial, factor in dim.terms:
            total += factor * math.prod(map(self._of_atom, monomial))
        return total

    def _of_atom(self, atom: Atom) -> int:
        found = self._choose(atom) if isinstance(atom, Symbol) else type(atom).of(*map(self.of, atom.args))
        return int(min(max(1 if isinstance(found, Poly) else found, atom.low), atom.high))

    def count(self, shape: Dims) -> int:
        """The elements of a tensor. One that would be empty here is taken to have a size of 1 instead."""
        return math.prod([size if isinstance(size, int) else max(self.of(size), 1) for size in shape])

    def bytes(self, value: Value) -> int:
        fact = value.fact
        width = 4 if fact.dtype is None or fact.dtype is STRING else fact.dtype.itemsize
        return int(width * self.count(_UNKNOWN_SHAPE if fact.shape is None else fact.shape))


SMALL, LARGE = Point(lambda _: 1), Point(lambda _: 256)
_LONG = 4096
_NOISE = 1.02  # a smaller loss is no reason to block what later rules may build on
_UNKNOWN_SHAPE = (Poly((((Symbol(-1, None),), 1),), "?", 0, 0, math.inf),) * 2


def summed(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


@dataclass(frozen=True)
class Prices:
    """In multiply-adds of a matrix product. The defaults are rounded from ONNX Runtime on one core."""

    launch: float = 35_000
    view: float = 1  # as a share of a launch; a GPU starts no kernel for one
    byte: float = 2
    # What an op that copies piecewise pays for each piece.
    piece: Mapping[str, float] = field(
        default_factory=lambda: {
            "Gather": 800,
            "GatherND": 800,
            "Slice": 500,
            "Concat": 200,
            "Split": 200,
            "Transpose": 40,
        }
    )
    # How many times as long as a matrix product a kernel takes for one multiply-add.
    slowness: Mapping[str, float] = field(default_factory=lambda: {"DFT": 64, "STFT": 64})

    def of(self, node: Node, point: Point) -> float:
        work = work_of(node, point)
        price = work.multiply_adds * self.slowness.get(node.op, 1) + work.bytes * self.byte
        if work.bytes and node.op in self.piece:
            with contextlib.suppress(Undecided):
                price += _pieces(node, point) * self.piece[node.op]
        return price + work.launches * self.launch * (self.view if node.op in VIEW_OPS else 1)

    def total(self, nodes: Iterable[Node], point: Point) -> float:
        return sum(self.of(node, point) for node in nodes)

    def is_worse(self, new: Sequence[Node], old: Sequence[Node]) -> bool:
        """New shape code does not count, as it mostly merges with what is there, or is rebuilt."""
        new = [node for node in new if not node.is_shape_code]
        for point in _points(old):
            price, savings = self.total(new, point), (self.of(node, point) for node in old)
            if any(saved * _NOISE >= price for saved in itertools.accumulate(savings, initial=0)):
                return False
        return True

    def pays(self, new: Sequence[Node], old: Sequence[Node]) -> bool:
        return self.total((node for node in new if node.op not in MEASURING_OPS), LARGE) < self.total(
            old, LARGE
        )


def _points(nodes: Sequence[Node]) -> Iterator[Point]:
    yield from (SMALL, LARGE)
    sizes = (size for node in nodes for x in (*node.operands, *node.outs) for size in x.fact.shape or ())
    for long in {symbol for size in sizes for symbol in symbols(size)}:
        yield Point(lambda symbol, long=long: _LONG if symbol == long else 1)  # type: ignore[misc]


def work_of(node: Node, point: Point) -> Work:
    """Without that of its subgraphs. A node that is left to be folded is free."""
    if node.is_port or all(value.is_constant for value in node.outs):
        return Work()
    if node.op in VIEW_OPS or node.op in MEASURING_OPS:
        return Work(launches=1)
    written = sum(map(point.bytes, node.outs))
    read = written if node.op in _COPYING_OPS else sum(map(point.bytes, node.operands))
    if node.op == "Gemm" and node.has("C"):  # it is spread over the result first, as an Add would do after
        read += 2 * written
    if node.op == "MatMul" and len(shape := node[1].fact.shape or ()) > 2:  # read anew for each of the stack
        stack = (node.result.fact.shape or shape)[:-2]
        read += point.bytes(node[1]) * (point.count(stack) // max(point.count(shape[:-2]), 1) - 1)
    count = 0
    if (formula := MULTIPLY_ADDS.get(node.op.removeprefix("com.microsoft::"))) is not None:
        with contextlib.suppress(Undecided, LookupError):
            count = point.count(formula(node))
    if node.op == "Einsum":  # it transposes and reshapes each operand, and its result
        return Work(count, 3 * (read + written), 1 + 2 * (len(node.ins) + 1))
    return Work(count, read + written, 1)


_COPYING_OPS = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})  # they read just what they write


def _pieces(node: Node, point: Point) -> int:
    """How many runs of neighbouring elements the node copies."""
    if node.op == "Slice":
        return point.count(node.result.shape[: max(sliced_axes(node), default=0)])
    if node.op == "GatherND":
        return point.count(node[1].shape[:-1])
    if node.op == "Transpose":
        moved = [at for at, axis in enumerate(permutation(node)) if at != axis]
        return point.count(node.result.shape[: max(moved, default=-1) + 1])
    axis = node[0].axis(node.int("axis"))
    if node.op == "Gather":
        return point.count(node.result.shape[: axis + node[1].rank])
    return point.count(node.result.shape[:axis]) * len(node.ins if node.op == "Concat" else node.outs)


# Each of these gives the factors of a node's multiply-adds.


def _gemm(node: Node) -> Dims:
    return (*node.result.shape, node[0].shape[0 if node.int("transA", 0) else -1])


def _matmul(node: Node) -> Dims:
    return (*node.result.shape, node[0].shape[-2 if node.int("transA", 0) else -1])


def _conv(node: Node) -> Dims:
    weight = node[3 if node.op == "QLinearConv" else 1]
    return (*(node[0] if node.op == "ConvTranspose" else node.result).shape, *weight.shape[1:])


def _recurrent(node: Node) -> Dims:
    return (*node[0].shape[:2], node[1].size + node[2].size)


def _einsum(node: Node) -> Dims:
    """The result's size, times that of each axis that is summed over."""
    if len(node.operands) < 2:
        return (0,)
    require(len(node.operands) == 2)
    equation = equation_of(node)
    sizes = dict(zip("".join(equation.terms), node[0].shape + node[1].shape, strict=True))
    return (*node.result.shape, *(sizes[label] for label in equation.summed))


def _attention(node: Node) -> Dims:
    """Each number of the query, and each of the result, meets every position once."""
    op = node.op.removeprefix("com.microsoft::")
    is_projecting = node.op != op and op in ("Attention", "QAttention")
    position = {"QAttention": 8, "MultiHeadAttention": 6, "GroupQueryAttention": 3}.get(op, 4)
    past = node.inputs[position] if position < len(node.inputs) else None
    keys = node[0] if is_projecting else node.inputs[1] or node[0]
    length = keys.shape[-2] + (past.shape[-2] if past else 0)
    if is_projecting:
        return (product(node[0].shape[:2]) * node[1].size + 2 * node.result.size * length,)
    return ((node[0] if node.inputs[1] else node.result).size + node.result.size, length)


def transformed_axis(dft: Node) -> int:
    given = dft.get("axis")
    return dft[0].axis(-2 if given is None else dft.int("axis"))


def _fourier(node: Node) -> Dims:
    """A length that is no power of two takes three transforms of the next one above its double."""
    axis = 2 if node.op == "STFT" else transformed_axis(node)
    bins = node.result.shape[axis]
    length = known(bins if isinstance(bins, int) else None)
    length = 2 * (length - 1) if node.int("onesided") and not node.int("inverse", 0) else length
    return (*node.result.shape[:axis], *node.result.shape[axis + 1 :], _butterflies(length))


@functools.cache
def _butterflies(length: int) -> int:
    stages = max(length - 1, 0).bit_length()
    return length * stages if length == 1 << stages else 3 * _butterflies(2 << stages)


MULTIPLY_ADDS: dict[str, Callable[[Node], Dims]] = {
    op: formula
    for ops, formula in {
        "Gemm FusedGemm QGemm": _gemm,
        "MatMul MatMulInteger QLinearMatMul FusedMatMul MatMulNBits MatMulBnb4": _matmul,
        "DynamicQuantizeMatMul MatMulIntegerToFloat": _matmul,
        "Conv ConvInteger QLinearConv FusedConv ConvTranspose": _conv,
        "RNN GRU LSTM DynamicQuantizeLSTM": _recurrent,
        "Einsum": _einsum,
        "Attention QAttention MultiHeadAttention GroupQueryAttention": _attention,
        "DFT STFT": _fourier,
    }.items()
    for op in ops.split()
}
