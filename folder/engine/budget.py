"""What ends a run whose rules undo each other."""

import onnx_ir as ir

from folder.engine.proposal import Proposal
from folder.errors import FolderError
from folder.files.structure import MAX_NESTING
from folder.graph import walks

_ROUNDS, _SPARE_REWRITES, _REWRITES_PER_NODE = 100, 1000, 30
_WATCHED_ROUNDS, _WATCHED_REWRITES = 20, 100  # what fires this near the end is part of the cycle


class Budget:
    """The rounds and rewrites that one graph may take, in all the stages of a run together.

    Every loop of a run analyses the graph or rewrites it each time round, so none escapes.
    """

    def __init__(self, nodes: int) -> None:
        self._rounds, self._rewrites = _ROUNDS, _SPARE_REWRITES + _REWRITES_PER_NODE * nodes
        self._expansions: dict[ir.Node | None, int] = {}  # how many, one inside another, made each node
        self._suspects: set[str] = set()

    def begin_round(self) -> None:
        self._rounds -= 1
        self._enforce()

    def spend(self, name: str) -> None:
        """One change of the graph, by a rule or a flag."""
        self._rewrites -= 1
        if self._rounds < _WATCHED_ROUNDS or self._rewrites < _WATCHED_REWRITES:
            self._suspects.add(name)
        self._enforce()

    def allow_for(self, proposal: Proposal, root: ir.Node | None, expanded: int) -> None:
        """The nodes that an inlined body or a lowering brings in get rewrites too, but not for ever."""
        inherited = max(self._expansions.get(node, 0) for node in (root, *proposal.removed))
        if depth := inherited + bool(expanded):
            self._expansions |= dict.fromkeys(walks.walk(proposal.added), depth)
            self._rewrites += _REWRITES_PER_NODE * expanded * (depth <= MAX_NESTING)

    def _enforce(self) -> None:
        if min(self._rounds, self._rewrites) < 0:
            names = ", ".join(sorted(self._suspects))
            raise FolderError(f"these rules keep undoing each other: {names}; skip one of them")
