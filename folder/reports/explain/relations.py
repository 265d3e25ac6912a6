"""How the inputs' dims seem to be related: which may be sums of others, and which grow from step to step."""

from collections.abc import Iterator

from folder.facts.analysis import Analysis
from folder.facts.node import Node
from folder.options.assumptions import formula_size
from folder.symbolic.algebra import Broadcast, Min
from folder.symbolic.dims import Atom, Dim, Symbol, all_terms, as_atom, atoms, symbols


def all_atoms(analysis: Analysis) -> list[Atom]:
    values = (value for scope in analysis.scopes.values() for value in scope.values.values() if value)
    dims = dict.fromkeys(dim for value in values for dim in value.fact.dims())
    return list(dict.fromkeys(atom for dim in dims for atom in atoms(dim)))


def likely_equations(analysis: Analysis) -> Iterator[tuple[Symbol, Dim]]:
    """A dim that meets a sum of others, as a mask meets the past and the new tokens, may well equal it."""
    for atom in all_atoms(analysis):
        if isinstance(atom, Broadcast | Min) and len(atom.args) == 2:
            yield from list(_equation(*atom.args)) or _equation(*reversed(atom.args))
    for node in _nodes(analysis):
        if node.op.startswith("Gather"):  # it reads an axis whole, perhaps, and leaves no trace of that size
            before, after = node[0].fact.shape or (), node.result.fact.shape or ()
            sums = [dim for dim in after if dim not in before and len(list(all_terms(dim))) > 1]
            yield from (
                each for dim in before if dim not in after for new in sums for each in _equation(dim, new)
            )


def _equation(one: Dim, other: Dim) -> Iterator[tuple[Symbol, Dim]]:
    factors = [factor for monomial, _ in all_terms(other) for factor in monomial]
    is_plain = factors and all(isinstance(each, Symbol) and each.name for each in factors)
    symbol = None if isinstance(one, int) else as_atom(one)
    if isinstance(symbol, Symbol) and symbol.name and is_plain and symbol not in factors:
        yield symbol, other


def growing_symbols(analysis: Analysis) -> set[int]:
    """The serials of a cache's length, of what is added to it, and of the dims that follow from those."""
    found = {each.serial for node in _nodes(analysis) for dim in _grown(node) for each in symbols(dim)}
    for symbol, other in likely_equations(analysis) if found else ():
        if any(each.serial in found for each in symbols(other)):
            found.add(symbol.serial)
    named = {name: each.serial for name, dim in analysis.declarations.named.items() for each in symbols(dim)}
    small, grown = dict.fromkeys(named, 1), {name: 1 + 1000 * (named[name] in found) for name in named}
    return found | {named[name] for name in named if formula_size(name, small) != formula_size(name, grown)}


def _grown(node: Node) -> Iterator[Dim]:
    """The old and the new size, where the node makes an output that is an input, longer along one axis."""
    is_joining = node.op == "Concat" or "Attention" in node.op
    pasts = [x.shape for x in node.operands if x.raw.is_graph_input() and x.fact.shape] if is_joining else []
    for present in (x for x in node.outs if pasts and any(reader.is_port for reader in x.readers())):
        for past in (shape for shape in pasts if len(shape) == len(present.fact.shape or ())):
            changes = [(old, new) for old, new in zip(past, present.shape, strict=True) if old != new]
            yield from changes[0] if len(changes) == 1 else ()


def _nodes(analysis: Analysis) -> Iterator[Node]:
    return (scope.node(raw) for scope in analysis.scopes.values() for raw in scope.graph)
