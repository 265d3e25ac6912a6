"""Takes a graph to what the target accepts: another opset, and none of the ops that it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import onnx
import onnx_ir as ir

from folder import files
from folder.engine.driver import Driver
from folder.engine.editor import Editor
from folder.engine.journal import Journal
from folder.engine.rule import Rule
from folder.errors import ModelError
from folder.facts.analysis import Analysis
from folder.graph import walks
from folder.ops.schemas import OLDEST_OPSET, find_signature, standard_ops
from folder.rules.constants import fold_constant
from folder.rules.redundancy import drop_identity
from folder.targets import Form, Target

FIRST_IR_WITH_CONSTANTS = 4  # before it, every initializer is an input too


@dataclass
class Rewriter:
    rules: Sequence[Rule]
    target: Target
    journal: Journal

    def run(self, editor: Editor, analyse: Callable[[], Analysis], opset: int | None) -> Analysis:
        """Rewrites an open graph, which ends in `opset` if one is given. Returns its final analysis."""
        if opset is not None and opset != editor.operators.opset:
            if opset < editor.operators.opset:  # much of what the older opset lacks goes by itself
                missing = (Form(op) for op in standard_ops() if find_signature("", op, opset) is None)
                target = replace(self.target, avoids=(*missing, *self.target.avoids))
                Driver(self.rules, target, editor, self.journal).run(analyse)
            self._convert(editor, analyse, opset)
        analysis = Driver(self.rules, self.target, editor, self.journal).run(analyse)
        if not self.journal.is_full:
            self._judge(analysis, self.target)
        return analysis

    def _convert(self, editor: Editor, analyse: Callable[[], Analysis], opset: int) -> None:
        """Meanwhile the graph holds nodes of both opsets, so no rule runs that looks at two nodes."""
        rules = [fold_constant, drop_identity, *(rule for rule in self.rules if rule.lowers)]
        target, journal = replace(self.target, opset=opset, lacks=()), Journal(watchers=self.journal.watchers)
        kept = {value.name or "" for node in editor.pinned for value in node.outputs}
        editor.pinned = frozenset()
        self._judge(Driver(rules, target, editor, journal).run(analyse), target)
        self.journal.warnings |= journal.warnings
        editor.change_opset(opset)
        editor.pin(kept)

    def _judge(self, analysis: Analysis, target: Target) -> None:
        """An op that must go and has not is an error. What only may trouble a runtime is a warning."""
        for raw in walks.walk(analysis.root.graph) if target.lacks or target.opset else ():
            node = analysis.scopes.get(raw.graph, analysis.root).node(raw)
            if reason := target.rejection(node):
                way = "without a change of rounding" if analysis.options.exact else "for these operands"
                subject = f"the output {raw.outputs[0].name!r}" if node.is_port else node
                message = f"{subject} must stay, though {reason}: no rule spells it out {way}"
                if target.opset or Form(node.op) in target.lacks:
                    raise ModelError(message)
                self.journal.warn(message)
            elif loss := target.kernel_lost(node):
                self.journal.warn(loss)


def raised(model: ir.Model) -> ir.Model:
    """A model too old for folder's rules, in the oldest opset that they know."""

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        try:
            return onnx.version_converter.convert_version(proto, OLDEST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ModelError(f"onnx cannot raise the opset: {' '.join(str(error).split())}") from None

    is_old = model.opset_imports.get("", OLDEST_OPSET) < OLDEST_OPSET
    return files.working_copy(model, convert) if is_old else model


def settle_ir_version(model: ir.Model) -> None:
    """The version that came with the opset: a tool that needs an old opset reads no later one."""
    imports = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    least = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model.ir_version = max(least, model.ir_version if model.functions else FIRST_IR_WITH_CONSTANTS)
