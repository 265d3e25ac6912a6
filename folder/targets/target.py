"""A target: the ops, types and forms that a rewrite may bring in, and those that must go."""

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir import DataType

from folder.analyses.cost import Prices
from folder.facts.node import Node
from folder.facts.outcomes import Undecided
from folder.facts.region import Region
from folder.facts.value import Value
from folder.ops.schemas import find_signature
from folder.targets.opsets import carries_over
from folder.targets.releases import Releases

_VARIADIC_OPS = frozenset({"Concat", "Einsum", "Max", "Mean", "Min", "Split", "Sum"})


class Form(NamedTuple):
    """All the nodes of an op, or some, such as a Gemm "with transA". A node that may be one counts."""

    op: str
    words: str = ""
    test: Callable[[Node], object] | None = None
    releases: Releases | None = None  # those that get it wrong, if not all do

    def __str__(self) -> str:
        return f"{self.op} {self.words}".strip() + (f" (wrong in {self.releases})" if self.releases else "")

    def covers(self, node: Node) -> bool:
        try:
            return node.op == self.op and (self.test is None or bool(self.test(node)))
        except Undecided:
            return True


class EdgeCase(enum.Enum):
    """What an op meets only in some runs. No test of a node can tell, so the rule that writes the op asks."""

    SHUT_ROW = "Attention", "that must give zeros where a mask hides every key"
    NAN_ROW = "Attention", "that must give NaN where a mask does"
    EMPTY_MULTI_HEAD = "com.microsoft::MultiHeadAttention", "without a batch or queries"

    def form(self, releases: Releases | None = None) -> Form:
        return Form(*self.value, lambda _: False, releases)


def whole(ops: str) -> tuple[Form, ...]:
    return tuple(map(Form, ops.split()))


@dataclass(frozen=True, kw_only=True)
class Target:
    """An op of another domain is spelled `domain::Name`."""

    name: str
    tried: str  # the versions
    has_kernel: Callable[[str, DataType | None, int], bool]  # for an op, the type of its data, and an opset
    opset: int | None = None  # that is written, where it is not the model's
    lacks: tuple[Form, ...] = ()  # never brought in, and spelled out where the model has them
    avoids: tuple[Form, ...] = ()  # never brought in
    fallbacks: tuple[Form, ...] = ()  # left to the CPU, so brought in only in place of a node that is too
    extras: frozenset[str] | None = (
        frozenset()
    )  # the ops of other domains that may be brought in; None for any
    skips_quantizer: bool = False
    takes_value_info: bool = True
    recognizes: tuple[Form, ...] = ()  # parts of what the runtime fuses by itself, which stay as they are
    slow_fusions: tuple[Form, ...] = ()  # parts of what it fuses into a kernel that is slower than they are
    unstable_bits: tuple[
        Form, ...
    ] = ()  # their bits change with what should not matter, which `--exact` heeds
    hidden: Callable[[Region], Iterable[ir.Value]]  # the values whose dynamic sizes it had better not know
    prices: Prices = field(default_factory=Prices)
    safe_rank: int  # a tensor of a higher rank is brought in only where the model has one
    most_operands: int = 2**31 - 1  # or results, of a tensor op that takes any number
    max_rank: int | None = None  # a tensor of a higher rank must go
    int32: bool = False  # integers that are proved to fit are narrowed

    @property
    def needs_lowering(self) -> bool:
        return bool(self.lacks or self.opset or self.max_rank is not None or self.int32)

    def allows(self, op: str) -> bool:
        """Whether some node of this op may be brought in, if the opset has it."""
        is_foreign = "::" in op and self.extras is not None and op not in self.extras
        return not is_foreign and Form(op) not in (*self.lacks, *self.avoids)

    def mishandles(self, case: EdgeCase) -> bool:
        return any((form.op, form.words) == case.value for form in self.avoids)

    def rejection(self, node: Node) -> str | None:
        """Why the node must go."""
        if (form := _first(self.lacks, node)) is not None:
            return f"{form} is not allowed"
        if self.max_rank is not None and _highest_rank([*node.operands, *node.outs]) > self.max_rank:
            return f"a rank above {self.max_rank} is not allowed"
        if self.opset is None or carries_over(node, self.opset):
            return None
        if node.is_port:
            return f"opset {self.opset} cannot pass on such a {node[0].fact.kind.value}"
        signature = find_signature("", node.op, self.opset)
        is_there = signature is not None and not signature.schema.deprecated
        return f"opset {self.opset} has {'another' if is_there else 'no'} {node.op}"

    def objection(self, node: Node) -> str | None:
        """Why such a node should not be brought in."""
        is_foreign = "::" in node.op
        if is_foreign and not self.allows(node.op):
            return node.op
        if not is_foreign and not self.has_kernel(node.op, dtype := _data_type(node), node.opset):
            return f"{node.op} of {dtype}"
        form = _first((*self.lacks, *self.avoids), node)
        return None if form is None else str(form)

    def has_room_for(self, node: Node, replaced: Sequence[Node]) -> bool:
        """Whether a new node keeps to the limits, or else is no worse than what the model had."""
        if _first(self.fallbacks, node) and not any(map(self._falls_back, replaced)):
            return False
        if node.op in _VARIADIC_OPS and (arity := _arity(node)) > self.most_operands:
            return any(old.op == node.op and _arity(old) >= arity for old in replaced)
        rank = _highest_rank(node.outs)
        return (
            rank <= max(self.safe_rank, _highest_rank(node.operands))
            or rank <= node.scope.analysis.highest_rank
        )

    def _falls_back(self, node: Node) -> bool:
        return node.holds_more_than_tensors or _first(self.fallbacks, node) is not None

    def kernel_lost(self, node: Node) -> str | None:
        """Says so if the node will not run in the opset that is written, and did in its own."""
        if self.opset is None:
            return None
        dtype = _data_type(node)
        before, after = (self.has_kernel(node.op, dtype, at) for at in (node.opset, self.opset))
        return f"ONNX Runtime cannot run {node.op} in opset {self.opset}" if before and not after else None

    def is_recognized(self, node: Node) -> bool:
        return _first(self.recognizes, node) is not None

    def is_fused_slowly(self, node: Node) -> bool:
        return _first(self.slow_fusions, node) is not None

    def has_unstable_bits(self, node: Node) -> bool:
        return node.options.exact and _first(self.unstable_bits, node) is not None


def _arity(node: Node) -> int:
    return max(len(node.ins), len(node.outs))


def _highest_rank(values: Iterable[Value]) -> int:
    return max((len(value.fact.shape or ()) for value in values), default=0)


def _data_type(node: Node) -> DataType | None:
    data = [*node.operands[node.op == "Where" :], *node.outputs]
    return data[0].fact.dtype if data else None


def _first(forms: Iterable[Form], node: Node) -> Form | None:
    for form in forms:
        if form.op == node.op and form.covers(node):
            return form
    return None
