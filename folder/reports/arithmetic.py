"""The multiply-adds of one run, as a formula of the inputs' dims."""

from collections.abc import Callable

import onnx_ir as ir

from folder.engine.opening import open_graph
from folder.facts.analysis import Analysis
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known, require
from folder.facts.region import Region
from folder.ops.schemas import Operators
from folder.options import Options
from folder.run.functions import inline_functions
from folder.symbolic.algebra import maximum
from folder.symbolic.dims import Dim, product, spell, symbols, total


def multiply_adds(model: ir.Model) -> tuple[int | str, int]:
    """Also gives the number of nodes that are left out, as their sizes are unknown. Takes the model apart."""
    inline_functions(model)
    graph = model.graph
    open_graph(graph, operators := Operators(model, graph, ()))
    analysis = Analysis(graph, operators, Options())
    analysis.root.is_certain = False  # a faulty model is described too
    analysis.run(inputs := [analysis.declarations.read(value, with_shape=True) for value in graph.inputs])
    count, uncounted = _of_region(analysis.root.region)
    if isinstance(count, int):
        return count, uncounted
    places = {
        symbol.serial: f"{value.name}[{axis}]"
        for value, fact in zip(graph.inputs, inputs, strict=True)
        for axis, dim in enumerate(fact.shape or ())
        for symbol in symbols(dim)
    }
    return spell(count, lambda symbol: symbol.name or places.get(symbol.serial, "?")), uncounted


def _of_region(region: Region) -> tuple[Dim, int]:
    counts, uncounted = [], 0
    for node in region.nodes:
        inner = [(body, *_of_region(body)) for body in node.regions if body]
        uncounted += sum(left for *_, left in inner)
        try:
            if cost := _COSTS.get(node.op.removeprefix("com.microsoft::")):
                counts.append(_of_inputs(cost(node)))
            elif node.op == "If":
                counts.append(maximum(0, *(count for _, count, _ in inner)))
            else:
                counts += [_of_inputs(count * known(body.trips)) for body, count, _ in inner if count != 0]
        except (Undecided, LookupError):
            uncounted += 1
    return total(counts), uncounted


def _of_inputs(count: Dim) -> Dim:
    require(all(symbol.name is not None for symbol in symbols(count)))
    return count


def _gemm(node: Node) -> Dim:
    return node.result.size * node[0].shape[0 if node.int("transA", 0) else -1]


def _matmul(node: Node) -> Dim:
    return node.result.size * node[0].shape[-2 if node.int("transA", 0) else -1]


def _conv(node: Node) -> Dim:
    weight = node[3 if node.op == "QLinearConv" else 1]
    return (node[0] if node.op == "ConvTranspose" else node.result).size * product(weight.shape[1:])


def _recurrent(node: Node) -> Dim:
    return product(node[0].shape[:2]) * (node[1].size + node[2].size)


def _einsum(node: Node) -> Dim:
    """The result's size, times that of each axis that is summed over."""
    terms, arrow, result = node.text("equation").replace(" ", "").partition("->")
    if len(node.operands) < 2:
        return 0
    require(len(node.operands) == len(terms.split(",")) == 2)
    sizes: dict[str, Dim] = {}
    for term, x in zip(terms.split(","), node.operands, strict=True):
        before, _, after = term.partition("...")
        sizes |= dict([*zip(before, x.shape, strict=False), *zip(after[::-1], x.shape[::-1], strict=False)])
    summed = (
        size for name, size in sizes.items() if (name not in result if arrow else terms.count(name) > 1)
    )
    return node.result.size * product(summed)


def _attention(node: Node) -> Dim:
    """Each number of the query, and each of the result, meets every position once."""
    op = node.op.removeprefix("com.microsoft::")
    is_projecting = node.op != op and op in ("Attention", "QAttention")
    position = {"QAttention": 8, "MultiHeadAttention": 6, "GroupQueryAttention": 3}.get(op, 4)
    past = node.inputs[position] if position < len(node.inputs) else None
    keys = node[0] if is_projecting else node.inputs[1] or node[0]
    length = keys.shape[-2] + (past.shape[-2] if past else 0)
    if is_projecting:
        return product(node[0].shape[:2]) * node[1].size + 2 * node.result.size * length
    return ((node[0] if node.inputs[1] else node.result).size + node.result.size) * length


_COSTS: dict[str, Callable[[Node], Dim]] = {
    op: cost
    for ops, cost in {
        "Gemm FusedGemm QGemm": _gemm,
        "MatMul MatMulInteger QLinearMatMul FusedMatMul MatMulNBits MatMulBnb4": _matmul,
        "DynamicQuantizeMatMul MatMulIntegerToFloat": _matmul,
        "Conv ConvInteger QLinearConv FusedConv ConvTranspose": _conv,
        "RNN GRU LSTM DynamicQuantizeLSTM": _recurrent,
        "Einsum": _einsum,
        "Attention QAttention MultiHeadAttention GroupQueryAttention": _attention,
    }.items()
    for op in ops.split()
}
