"""What the scopes of one graph share: its setting, its symbols, and what was found of each node."""

import abc
import math
from typing import Any, Generic, TypeVar

import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.brittleness import Brittleness
from folder.facts.declared import Declarations
from folder.facts.fact import Fact, Kind
from folder.facts.outcomes import Obstacle
from folder.graph import links, walks
from folder.ops.schemas import Operators
from folder.ops.types import RANGES
from folder.options import Options
from folder.symbolic.dims import Dim, Poly, high, low
from folder.symbolic.knowledge import Symbols

ScopeT = TypeVar("ScopeT")

_LONGEST_FORMULA = 160  # characters of a dim's key; past it the dim becomes a symbol
_MOST_FRESH_ELEMENTS = 8


class Findings(abc.ABC, Generic[ScopeT]):
    """The part of an `Analysis` that views, inference and rules read."""

    def __init__(
        self,
        graph: ir.Graph,
        operators: Operators,
        options: Options,
        kept_nodes: frozenset[ir.Node] = frozenset(),
        constants: dict[ir.Value, Fact] | None = None,
    ) -> None:
        self.graph, self.operators, self.options, self.kept_nodes = graph, operators, options, kept_nodes
        self.constants = {} if constants is None else constants  # may outlive this analysis
        nodes = walks.walk(graph)
        samples = dict(zip(map(links.op_key, nodes), nodes, strict=True)).values()  # one node of each op
        self.brittle = Brittleness(graph, operators.functions, graph is not operators.main_graph, samples)
        self.symbols = Symbols()
        self.declarations = Declarations(self.symbols)
        self.scopes: dict[ir.Graph | None, ScopeT] = {}
        self.other_scopes: dict[ir.Node, list[ScopeT]] = {}  # those that view a node of another scope
        self.listings: dict[ScopeT, list[Any]] = {}  # the views of each graph's nodes, until the next rewrite
        self.faults: dict[ir.Node, str] = {}
        self.obstacles: dict[ir.Node, Obstacle] = {}
        self.op_types: set[str] = set()  # of every node that has been inferred
        self.proved: set[ir.Node] = set()  # assertions
        self.steps = self.steps_in_loops = 0  # nodes inferred: in all, and in running loops over constants
        is_standard = all(walks.is_port(node) or operators.signature(node) for node in samples)
        suspects = () if is_standard and not operators.functions else graph
        self.may_assert = any(map(operators.has_effects, suspects))  # or has had a node built that may
        self.highest_rank = 1  # of the graph as it was analysed, in which a shape is a vector
        self.is_teaching = False
        self.has_run = False

    @abc.abstractmethod
    def infer(self, scope: ScopeT, raw: ir.Node) -> None:
        """Gives the node's outputs their facts in the scope."""

    def named(self, fact: Fact) -> Fact:
        """The fact, with symbols for its long formulas and for a few unknown integers."""
        if fact.shape and len(fact.shape) > self.highest_rank and not self.has_run:
            self.highest_rank = len(fact.shape)
        for dim in fact.dims() if fact.is_symbolic else ():
            if type(dim) is Poly and len(dim.key) > _LONGEST_FORMULA:
                fact = fact.map_dims(lambda dims: tuple(map(self._abbreviate, dims)))
                break
        if fact.elements is None and fact.constant is None and fact.dtype in RANGES:
            fact = self._with_fresh_elements(fact)
        return fact

    def _abbreviate(self, dim: Dim) -> Dim:
        """Keeps formulas short, so that dims which nest deeper in each layer cost no more each time."""
        is_short = isinstance(dim, int) or len(dim.key) <= _LONGEST_FORMULA
        return dim if is_short else self.symbols.fresh(low(dim), high(dim))

    def _with_fresh_elements(self, fact: Fact) -> Fact:
        """Names the elements of a scalar or short vector, so that inference can carry on from them."""
        shape = fact.static_shape
        if fact.kind is not Kind.TENSOR or shape is None:
            return fact
        if (size := math.prod(shape)) > (_MOST_FRESH_ELEMENTS if len(shape) == 1 else 1):
            return fact
        least, most = RANGES[fact.dtype]
        bounds = (max(least, low(fact.bounds[0])), min(most, high(fact.bounds[1]))) if fact.bounds else None
        elements = [self.symbols.fresh(*(bounds or (least, most))) for _ in range(size)]
        return facts.tensor(fact.dtype, shape, elements=elements, bounds=fact.bounds, ramp=fact.ramp)
