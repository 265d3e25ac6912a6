"""A target: the ops, types and forms that a rewrite may bring in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from onnx_ir import DataType

from folder.facts.outcomes import Undecided
from folder.facts.views import Node


class Form(NamedTuple):
    """Some of the nodes of an op, such as a Gemm "with transA". A node that may be one counts."""

    op: str
    words: str
    test: Callable[[Node], object] = bool

    def covers(self, node: Node) -> bool:
        try:
            return node.op == self.op and bool(self.test(node))
        except Undecided:
            return True


@dataclass(frozen=True, kw_only=True)
class Target:
    """An op of another domain is spelled `domain::Name`."""

    name: str
    has_kernel: Callable[[str, DataType | None, int], bool]  # for an op, the type of its data, and an opset
    avoids: tuple[Form, ...] = ()
    recognizes: tuple[Form, ...] = ()  # parts of what the runtime fuses by itself, which stay as they are
    erratic: tuple[Form, ...] = ()  # their bits change with what should not matter, which `--exact` heeds
    highest_transposed_rank: int
    shortest_gathered_row: int  # elements that a Gather must copy at a time to keep up with Slice and Concat

    def objection(self, node: Node) -> str | None:
        """What keeps such a node from being brought in."""
        data = next(iter(node.operands[node.op == "Where" :]), None)
        dtype = None if data is None else data.fact.dtype
        if node.signature is not None and not self.has_kernel(node.op, dtype, node.opset):
            return f"{node.op} of {dtype.name.lower() if dtype else 'an unknown type'}"
        return next((f"{form.op} {form.words}" for form in self.avoids if form.covers(node)), None)

    def is_recognized(self, node: Node) -> bool:
        return any(form.covers(node) for form in self.recognizes)

    def is_erratic(self, node: Node) -> bool:
        return node.options.exact and any(form.covers(node) for form in self.erratic)
