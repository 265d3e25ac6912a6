"""A target: the ops, types and forms that a rewrite may bring in, and those that must go."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx_ir import DataType

from folder.analyses.cost import Prices
from folder.facts.infer.contrib import IN_DEFAULT_DOMAIN
from folder.facts.node import Node
from folder.facts.outcomes import Undecided
from folder.facts.value import Value
from folder.ops.schemas import find_signature
from folder.ops.traits import MEASURING_OPS, VIEW_OPS
from folder.ops.types import INT32, INT64
from folder.targets import reference
from folder.targets.forms import EdgeCase, Test
from folder.targets.opsets import carries_over
from folder.targets.releases import Releases

OWN_DOMAIN = "com.microsoft"  # of ONNX Runtime's own ops
_VARIADIC_OPS = frozenset({"Concat", "Einsum", "Max", "Mean", "Min", "Split", "Sum"})


class Form(NamedTuple):
    """All the nodes of an op, or some, such as a Gemm "with transA". A node that may be one counts."""

    op: str  # or `domain::*`
    words: str = ""
    test: Test | None = None
    releases: Releases | None = None  # those that get it wrong, if not all do
    types: frozenset[DataType] = frozenset()  # of its data, if it is these that the test asks for

    def __str__(self) -> str:
        return f"{self.op} {self.words}".strip() + (f" (wrong in {self.releases})" if self.releases else "")

    def covers(self, node: Node) -> bool:
        try:
            return self.test is None or bool(self.test(node))
        except Undecided:
            return True

    def spelled_for(self, node: Node) -> str:
        words = f"of {type_name(data_type(node))}" if self.types else self.words
        return str(self._replace(op=node.op, words=words))


@dataclass(frozen=True, kw_only=True)
class Target:
    """An op of another domain is spelled `domain::Name`."""

    name: str
    tried: str = ""  # the versions that it has been run in
    read: str = ""  # the sources that it was made from, if it has not been run
    opset: int | None = None  # that is written, while the graph is converted
    lacks: tuple[Form, ...] = ()  # never brought in, and spelled out where the model has them
    defects: tuple[Form, ...] = ()  # those of them that it takes, and then gets wrong
    avoids: tuple[Form, ...] = ()  # never brought in
    fallbacks: tuple[Form, ...] = ()  # left to the CPU, so brought in only in place of a node that is too
    extras: frozenset[str] | None = frozenset()  # the ops of other domains to bring in; None for any
    skips_quantizer: bool = False
    prefers_fused_ops: bool = False  # launches are what costs, so one op beats several whatever its layout
    leaves_to_cpu: bool = False  # what it lacks, instead of refusing the model
    counts_on_cpu: bool = False  # what it works out there from sizes and integer inputs costs no wait
    needs_static_shapes: bool = False
    computes_in_float16: bool = False  # whatever the model says
    newest_opset: float = math.inf  # that it loads
    takes_value_info: bool = True
    hides_skips: bool = False  # it had better not see that the operands of a residual Add are of one shape
    recognizes: tuple[Form, ...] = ()  # parts of what the runtime fuses by itself, which stay as they are
    slow_fusions: tuple[Form, ...] = ()  # parts of what it fuses into a kernel that is slower than they are
    unstable_bits: tuple[Form, ...] = ()  # their bits change with what should not matter
    prices: Prices = field(default_factory=Prices)
    safe_rank: int = 0  # a tensor of a higher rank is brought in only where the model has one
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

    def has_kernel(self, op: str, dtype: DataType | None, opset: int) -> bool:
        is_lacked = any(dtype in form.types for form in _of_op(self.lacks, op))
        return not is_lacked and reference.has_kernel(op, dtype, opset)

    def mishandles(self, case: EdgeCase) -> bool:
        return any((form.op, form.words) == case.value for form in self.avoids)

    def lack(self, node: Node) -> Form | None:
        return _first(self.lacks, node)

    def exceeds_rank(self, node: Node) -> bool:
        return self.max_rank is not None and _highest_rank([*node.operands, *node.outs]) > self.max_rank

    def rejection(self, node: Node) -> str | None:
        """Why the node must go."""
        if (form := self.lack(node)) is not None:
            return f"{form.spelled_for(node)} is not allowed"
        if self.exceeds_rank(node):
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
        if not is_foreign and not reference.has_kernel(node.op, dtype := data_type(node), node.opset):
            return f"{node.op} of {dtype}"
        form = _first((*self.lacks, *self.avoids), node)
        if form is not None and form in self.lacks and node.holds_more_than_tensors:
            return "what holds more than tensors"  # one such op may be a step in taking another apart
        return None if form is None else form.spelled_for(node)

    def has_room_for(self, node: Node, replaced: Sequence[Node]) -> bool:
        """Whether a new node keeps to the limits, or else is no worse than what the model had."""
        if _first(self.fallbacks, node) and not any(map(self._falls_back, replaced)):
            return False
        if self.exceeds_rank(node) and node.op not in MEASURING_OPS:
            # A view may stay at the interface, and must not draw work back to that rank.
            heirs = (old for old in replaced if node.op in VIEW_OPS or old.op not in VIEW_OPS)
            if not any(map(self.exceeds_rank, heirs)):
                return False
        if node.op in _VARIADIC_OPS and (arity := _arity(node)) > self.most_operands:
            return any(old.op == node.op and _arity(old) >= arity for old in replaced)
        rank = _highest_rank(node.outs)
        return (
            rank <= max(self.safe_rank, _highest_rank(node.operands))
            or rank <= node.scope.analysis.highest_rank
        )

    def is_widened_again(self, added: Sequence[Node], gone: Sequence[Node]) -> bool:
        """Whether an op that `int32` has narrowed would work on int64 once more."""

        def ops_of(nodes: Sequence[Node], dtype: DataType) -> set[str]:
            return {node.op for node in nodes if node.op != "Cast" and data_type(node) is dtype}

        return self.int32 and bool(ops_of(added, INT64) & ops_of(gone, INT32) - ops_of(gone, INT64))

    def _falls_back(self, node: Node) -> bool:
        return node.holds_more_than_tensors or _first(self.fallbacks, node) is not None

    def kernel_lost(self, node: Node) -> str | None:
        """Says so if the node will not run in the opset that is written, and did in its own."""
        if self.opset is None:
            return None
        dtype = data_type(node)
        before, after = (reference.has_kernel(node.op, dtype, at) for at in (node.opset, self.opset))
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


def type_name(dtype: DataType | None) -> str:
    return "an unknown type" if dtype is None else "string" if dtype.is_string() else dtype.numpy().name


def data_type(node: Node) -> DataType | None:
    data = [*node.operands[node.op == "Where" :], *node.outputs]
    return data[0].fact.dtype if data else None


def _of_op(forms: Iterable[Form], op: str) -> Iterator[Form]:
    domain = OWN_DOMAIN if op in IN_DEFAULT_DOMAIN else op.rpartition("::")[0]
    names = (op, f"{domain}::*")
    return (form for form in forms if form.op in names)


def _first(forms: Iterable[Form], node: Node) -> Form | None:
    for form in _of_op(forms, node.op) if forms else ():
        if form.covers(node):
            return form
    return None
