"""The nodes that stay in float32 in any case: the user names them, or real data needs them."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from folder.graph import walks
from folder.ops.schemas import standard_ops
from folder.options.suggestions import no_such
from folder.precision.groups import OWN_OPS


@dataclass(frozen=True)
class Spared:
    # Each pattern, with the nodes of the original that it matched. A layer keeps its name through a fusion.
    patterns: Mapping[str, Collection[str]] = field(default_factory=dict)
    makers_of: Collection[str] = ()  # names of values

    @staticmethod
    def of(original: ir.Model, patterns: Sequence[str]) -> Spared:
        nodes = walks.walk(original.graph) if patterns else []
        return Spared(
            {each: {node.name or "" for node in nodes if _matches(node, each)} for each in patterns}
        )

    def __contains__(self, node: ir.Node) -> bool:
        is_needed = any(value.name in self.makers_of for value in node.outputs)
        return not walks.is_port(node) and (
            is_needed or any(self._spares(node, each) for each in self.patterns)
        )

    def vet(self, graph: ir.Graph, warn: Callable[[str], None]) -> None:
        """One list of op types often serves many models, so a real op that this one lacks is no error."""
        nodes = [node for node in walks.walk(graph) if not walks.is_port(node)] if self.patterns else []
        for pattern, matched in self.patterns.items():
            if any(self._spares(node, pattern) for node in nodes):
                continue
            if matched:
                warn(
                    f"--keep-float32 {pattern!r} keeps nothing, as its nodes were folded or fused into others"
                )
                continue
            names = [*(node.op_type for node in nodes), *(node.name for node in nodes if node.name)]
            error = no_such("op type or node", pattern, dict.fromkeys(names))
            if not is_op_type(pattern):
                raise error
            warn(f"--keep-float32 keeps nothing: {error}")

    def _spares(self, node: ir.Node, pattern: str) -> bool:
        return _matches(node, pattern) or bool(node.name and node.name in self.patterns[pattern])


def _matches(node: ir.Node, pattern: str) -> bool:
    """A node without a name goes by its results."""
    names = [node.name] if node.name else [value.name for value in node.outputs if value.name]
    types = (node.op_type.lower(), walks.op_name(node).lower())
    return _fits(names, pattern) or _fits(types, pattern.lower())


def _fits(labels: Collection[str], pattern: str) -> bool:
    return pattern in labels or any(fnmatch.fnmatchcase(label, pattern) for label in labels)


def is_op_type(text: str) -> bool:
    known = (*standard_ops(), *OWN_OPS, *(op.rpartition("::")[2] for op in OWN_OPS))
    return text.lower() in map(str.lower, known)
