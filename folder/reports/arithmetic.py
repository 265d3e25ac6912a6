"""The multiply-adds of one run, as a formula of the inputs' dims."""

import onnx_ir as ir

from folder.analyses.cost import MULTIPLY_ADDS
from folder.engine.opening import open_graph
from folder.facts.analysis import Analysis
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
            if factors := MULTIPLY_ADDS.get(node.op.removeprefix("com.microsoft::")):
                counts.append(_of_inputs(product(factors(node))))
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
