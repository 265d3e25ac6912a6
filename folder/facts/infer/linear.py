"""Matrix products and recurrent layers."""

from onnx_ir import DataType

from folder.facts import fact as facts
from folder.facts.fact import Fact
from folder.facts.infer.elementwise import broadcast_shapes
from folder.facts.node import Node
from folder.facts.outcomes import known, require
from folder.facts.registry import infers
from folder.facts.value import Value
from folder.ops.einsum import Equation, parse_equation
from folder.ops.types import INT32
from folder.symbolic import algebra
from folder.symbolic.dims import Dim, Dims

_FIRST_WITH_BATCHED_GEMM = 29


def matmul_shape(node: Node, a: Dims, b: Dims) -> Dims:
    require(a and b)
    node.teach_equal(a[-1], b[-min(len(b), 2)])
    return (*broadcast_shapes([a[:-2], b[:-2]], node), *a[-2:-1], *b[1:][-1:])


def layer_parts(node: Node) -> tuple[Value, Value, DataType | None]:
    """The data, the weight and the result's type of a product or a convolution, quantized or not."""
    if node.op.startswith("QLinear"):
        return node[0], node[3], node[7].dtype
    dtype = INT32 if node.op.endswith("Integer") else node[0].fact.dtype or node[1].fact.dtype
    return node[0], node[1], dtype


@infers("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(node: Node) -> Fact:
    a, b, dtype = layer_parts(node)
    is_ranked = a.fact.shape is not None and b.fact.shape is not None
    return facts.tensor(dtype, matmul_shape(node, a.shape, b.shape) if is_ranked else None)


def gemm_shape(node: Node, a: Value, b: Value) -> Dims:
    require(node.opset < _FIRST_WITH_BATCHED_GEMM or a.rank == 2)

    def matrix(value: Value, is_transposed: int) -> Dims:
        shape = (node.fresh(), node.fresh()) if value.fact.shape is None else value.shape
        require(len(shape) == 2)
        return shape[::-1] if is_transposed else shape

    return matmul_shape(node, matrix(a, node.int("transA", 0)), matrix(b, node.int("transB", 0)))


@infers("Gemm")
def gemm(node: Node) -> Fact:
    return facts.tensor(node[0].fact.dtype or node[1].fact.dtype, gemm_shape(node, node[0], node[1]))


def equation_of(einsum: Node) -> Equation:
    return known(parse_equation(einsum.text("equation"), [x.rank for x in einsum.operands]))


@infers("Einsum")
def einsum(node: Node) -> Fact:
    equation, sizes = equation_of(node), dict[str, Dim]()
    for term, value in zip(equation.terms, node.operands, strict=True):
        for label, size in zip(term, value.shape, strict=True):
            sizes[label] = algebra.broadcast(size, sizes.get(label, 1))
    return facts.tensor(node[0].fact.dtype, [sizes[label] for label in equation.result])


def recurrent_shapes(node: Node, hidden: Dim) -> list[Dims]:
    x, batch_first = node[0].fact.shape or (node.fresh(), node.fresh(), node.fresh()), node.int("layout", 0)
    require(len(x) == 3)
    steps, batch = x[1::-1] if batch_first else x[:2]
    directions = 2 if node.text("direction", "forward") == "bidirectional" else 1
    if batch_first:
        return [(batch, steps, directions, hidden), *[(batch, directions, hidden)] * 2]
    return [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


@infers("RNN", "GRU", "LSTM")
def recurrent(node: Node) -> list[Fact]:
    hidden = node.int("hidden_size") if node.has("hidden_size") else node[2].shape[-1]
    shapes = recurrent_shapes(node, hidden)
    for state in filter(None, map(node.input, ("initial_h", "initial_c"))):
        if state.fact.shape is not None and state.rank == 3:
            for given, needed in zip(state.shape, shapes[1], strict=True):
                node.teach_equal(given, needed)
    return [facts.tensor(node[0].fact.dtype, shape) for shape in shapes]
