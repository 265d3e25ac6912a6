"""Takes a graph to what the target accepts: another opset, and none of the ops that it lacks."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import onnx
import onnx_ir as ir

from folder import files
from folder.engine.budget import Budget
from folder.engine.driver import Driver, RulesFor
from folder.engine.editor import Editor
from folder.engine.journal import Journal
from folder.engine.rule import Rule
from folder.errors import ModelError
from folder.facts.analysis import Analysis
from folder.facts.node import Node
from folder.facts.value import Value
from folder.graph import walks
from folder.ops.schemas import OLDEST_OPSET, find_signature, standard_ops
from folder.ops.traits import MEASURING_OPS, VIEW_OPS
from folder.ops.types import FLOAT
from folder.options import Options
from folder.rules.simplify.constants import fold_constant
from folder.rules.simplify.redundancy import drop_identity
from folder.run.functions import called_functions
from folder.run.settings import Settings
from folder.targets import Form, Target
from folder.targets.phrases import op_named

FIRST_IR_WITH_CONSTANTS = 4  # before it, every initializer is an input too
_FIRST_IR_WITH_FUNCTIONS, _FIRST_IR_WITH_DEFAULTS, _FIRST_IR_WITH_OVERLOADS = 8, 9, 10
_FIRST_IR_WITH_DEVICES = 11
_NO_LIMITS: dict[str, Any] = {"max_rank": None, "int32": False}  # which wait for the last opset
# The first element type that came with each version. Their codes only grow.
_FIRST_TYPES = {
    9: ir.DataType.FLOAT8E4M3FN,
    10: ir.DataType.UINT4,
    11: ir.DataType.FLOAT4E2M1,
    12: ir.DataType.FLOAT8E8M0,
    13: ir.DataType.UINT2,
}


class Rewriter:
    """All the rewriting of one open graph, on one budget. Each step returns the final analysis."""

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        editor: Editor,
        analyse: Callable[[], Analysis],
    ) -> None:
        self._rules_for, self._target, self._journal = settings.rules_for, settings.target, journal
        self._editor, self._analyse = editor, analyse
        self.budget = Budget(len(walks.walk(editor.graph)))

    def run(self, opset: int | None = None) -> Analysis:
        """The graph ends in `opset`, if one is given."""
        if opset is not None and opset != self._editor.operators.opset:
            if opset < self._editor.operators.opset:  # much of what the older opset lacks goes by itself
                missing = (Form(op) for op in standard_ops() if find_signature("", op, opset) is None)
                target = replace(self._target, avoids=(*missing, *self._target.avoids), **_NO_LIMITS)
                self._drive(self._rules_for, target, self._journal)
            self._convert(opset)
        analysis = self._drive(self._rules_for, self._target, self._journal)
        unbounded = replace(self._target, **_NO_LIMITS)
        if self._target.max_rank is not None and any(map(unbounded.rejection, _analysed_nodes(analysis))):
            # An op may have to be spelled out in a high rank before that can be lowered.
            self._drive(self._lowerings, unbounded, self._journal)
            analysis = self._drive(self._rules_for, self._target, self._journal)
        if not self._journal.is_full:
            self._judge(analysis, unbounded)
            self._judge_ranks(analysis)
        return analysis

    def _lowerings(self, ops: Collection[str], target: Target) -> list[Rule]:
        return [fold_constant, drop_identity, *(rule for rule in self._rules_for(ops, target) if rule.lowers)]

    def _drive(self, rules_for: RulesFor, target: Target, journal: Journal) -> Analysis:
        return Driver(rules_for, target, self._editor, journal, self.budget).run(self._analyse)

    def _convert(self, opset: int) -> None:
        """Meanwhile the graph holds nodes of both opsets, so no rule runs that looks at two nodes."""
        editor = self._editor
        journal = Journal(watchers=self._journal.watchers)  # which no limit stops halfway
        target = replace(self._target, opset=opset, lacks=(), **_NO_LIMITS)
        kept = {value.name or "" for node in editor.kept_nodes for value in node.outputs}
        editor.kept_nodes = frozenset()
        self._judge(self._drive(self._lowerings, target, journal), target)
        self._journal.adopt(journal)
        editor.change_opset(opset)
        editor.keep(kept)

    def _judge(self, analysis: Analysis, target: Target) -> None:
        """An op that the user wants gone and has not is an error. Others give one warning for each reason."""
        left: dict[str, list[Node]] = {}
        for node in _analysed_nodes(analysis) if target.lacks or target.opset else ():
            if reason := target.rejection(node):
                if target.opset or _is_forbidden(node.op, target, analysis.options):
                    raise ModelError(_refusal(node, reason))
                left.setdefault(reason, []).append(node)
            elif loss := target.kernel_lost(node):
                self._journal.warn(loss)
        for reason, (first, *others) in left.items():
            self._journal.warn(_refusal(first, reason) + f"; so must {len(others):,} more" * bool(others))

    def _judge_ranks(self, analysis: Analysis) -> None:
        """One line, for the node that holds its region back."""
        if (limit := self._target.max_rank) is None:
            return
        from folder.rules.lower.stand_ins import LOWERED_OPS

        region, options = analysis.root.region, analysis.options
        left = [
            node
            for node in filter(self._target.exceeds_rank, _analysed_nodes(analysis))
            if not _is_edge(node, limit)
        ]
        if left:
            culprit = min(left, key=lambda node: (node.op in LOWERED_OPS, node.op in VIEW_OPS))
            message = _refusal(culprit, f"a rank above {limit} is not allowed")
            if options.max_rank is not None or _has_own_target(options):
                raise ModelError(message)
            self._journal.warn(message)
        if names := [repr(x.raw.name) for x in (*region.inputs, *region.ports) if _exceeds(x, limit)]:
            self._journal.warn(
                f"the interface stays as it is, with a rank above {limit} in {', '.join(names)}"
            )


def _has_own_target(options: Options) -> bool:
    return options.target.lower().endswith(".toml")


def _is_forbidden(op: str, target: Target, options: Options) -> bool:
    """By the user. What a shipped target lacks, its runtime may leave to the CPU."""
    return op in map(op_named, options.without) or (_has_own_target(options) and Form(op) in target.lacks)


def _analysed_nodes(analysis: Analysis) -> Iterator[Node]:
    return (
        analysis.scopes.get(raw.graph, analysis.root).node(raw) for raw in walks.walk(analysis.root.graph)
    )


def _refusal(node: Node, reason: str) -> str:
    manner = "without a change of rounding" if node.options.exact else "for these operands"
    subject = f"the output {node.raw.outputs[0].name!r}" if node.is_port else node
    return f"{subject} must stay, though {reason}: no rule spells it out {manner}"


def _exceeds(x: Value, limit: int) -> bool:
    return len(x.fact.shape or ()) > limit


def _is_edge(node: Node, limit: int) -> bool:
    """Whether the node only views an input of a high rank, or gives an output its shape."""
    return node.is_port or (
        node.op in VIEW_OPS | MEASURING_OPS
        and all(x.raw.is_graph_input() for x in node.operands if _exceeds(x, limit))
        and all(reader.is_port for y in node.outs if _exceeds(y, limit) for reader in y.readers())
    )


def raised(model: ir.Model) -> ir.Model:
    """A model too old for folder's rules, in the oldest opset that they know."""

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        try:
            return onnx.version_converter.convert_version(proto, OLDEST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ModelError(f"onnx cannot raise the opset: {' '.join(str(error).split())}") from None

    is_old = model.opset_imports.get("", OLDEST_OPSET) < OLDEST_OPSET
    return files.working_copy(model, convert) if is_old else model


def _nodes(model: ir.Model) -> list[ir.Node]:
    return [node for body in (model.graph, *called_functions(model).values()) for node in walks.walk(body)]


def runnable_opset(model: ir.Model, target: Target, wanted: int) -> tuple[int, list[str]]:
    """The highest opset up to `wanted` in which the ops that ran still do, and the ops in the way."""
    own = model.opset_imports.get("", wanted)
    ops = sorted({node.op_type for node in _nodes(model) if not node.domain})

    def lost_in(opset: int) -> list[str]:
        return [op for op in ops if target.has_kernel(op, FLOAT, own) > target.has_kernel(op, FLOAT, opset)]

    highest = next(opset for opset in range(wanted, 0, -1) if opset <= own or not lost_in(opset))
    return highest, lost_in(wanted)


def require_legal(model: ir.Model, target: Target, options: Options) -> None:
    """The last word, on the model as it is written: closing adds nodes that no rule has seen."""
    for node in _nodes(model) if target.lacks else ():
        if _is_forbidden(op := walks.op_name(node), target, options):
            raise ModelError(
                f"{walks.describe(node)} must stay, though {op} is not allowed: the model needs it to load"
            )


def drop_unused_imports(model: ir.Model) -> None:
    """A tool may refuse a model for a domain, or a version of one, that no node is of."""
    users = [(function.graph, walks.walk(function)) for function in model.functions.values()]
    for body, nodes in (*users, (model.graph, _nodes(model))):
        for domain in body.opset_imports.keys() - {"", *(node.domain for node in nodes)}:
            del body.opset_imports[domain]


def settle_ir_version(model: ir.Model) -> None:
    """The version that came with the opset, unless the model needs more: an old tool reads no later one."""
    imports = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    least = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    functions, nodes = model.functions.values(), _nodes(model)
    values = (*model.graph.inputs, *(x for node in nodes for x in (*walks.operands(node), *node.outputs)))
    newest_type = max((value.dtype or 0 for value in values), default=0)
    needs = {
        _FIRST_IR_WITH_FUNCTIONS: bool(functions),
        _FIRST_IR_WITH_DEFAULTS: any(
            a.value is not None for each in functions for a in each.attributes.values()
        ),
        _FIRST_IR_WITH_OVERLOADS: any(each.overload for each in functions),
        _FIRST_IR_WITH_DEVICES: bool(model.device_configurations),
    }
    needed = [version for version, is_needed in needs.items() if is_needed]
    needed += [version for version, first in _FIRST_TYPES.items() if newest_type >= first]
    model.ir_version = max(least, FIRST_IR_WITH_CONSTANTS, *needed)
