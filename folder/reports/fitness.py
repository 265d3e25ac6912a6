"""`folder info --target`: what keeps a model from running there, and what would mend it."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import onnx_ir as ir

from folder.engine.journal import Journal, Watcher
from folder.errors import ModelError, UsageError
from folder.facts.analysis import Analysis
from folder.facts.node import Node
from folder.graph import walks
from folder.ops.types import BFLOAT16, DOUBLE, FLOATS, INT64
from folder.options import Options
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from folder.run.sources import Source
from folder.targets import Target
from folder.targets.forms import only_counts
from folder.targets.target import OWN_DOMAIN, data_type

_DYNAMIC = "a dynamic shape"
_MOST_TRIPS = 256
_COMMON_OPSET = 21  # providers lack many of the kernels that came after it
_FLAGS: dict[str, dict[str, Any]] = {
    "--int32": {"int32": True},
    "--dtype float32": {"dtype": "float32"},
    "--strip-asserts": {"strip_asserts": True},
    "--freeze-inputs": {"freeze_inputs": True},
    f"--unroll {_MOST_TRIPS}": {"unroll": _MOST_TRIPS},
    f"--opset {_COMMON_OPSET}": {"opset": _COMMON_OPSET},
}


class Hindrance(NamedTuple):
    cause: str
    outcome: str  # "refused", "cpu" or "wrong"


_COUNTING = Hindrance("arithmetic on sizes and integer inputs", "cpu")  # harmless, as nothing waits for it


def fitness(model: Source, options: Options) -> dict[str, Any]:
    """The nodes of a cause are the model's own, unless only the optimized model has any."""
    settings = Settings.of(options)
    before = _Survey(model, settings, rewrites=0)
    after = _Survey(model, settings) if before.nodes else before
    if not after.is_finished:
        after.nodes |= before.nodes
    remedies = dict(_remedies(model, options, after))
    causes = [
        each._asdict()
        | {"nodes": nodes, "mended": each not in after.nodes}
        | {"left": len(after.nodes.get(each, ())), "flag": remedies.get(each)}
        for each, nodes in (after.nodes | before.nodes).items()
    ]
    return {
        "name": settings.target.name,
        "tried": bool(settings.target.tried),
        "runs": not before.nodes,
        "runs_optimized": not after.nodes,
        "beside": before.beside,
        "causes": sorted(causes, key=lambda each: (each["mended"], -len(each["nodes"]))),
        "warnings": after.warnings,
    }


def _remedies(model: Source, options: Options, after: "_Survey") -> Iterator[tuple[Hindrance, str]]:
    """Each flag that has a chance is tried, but for sizes, which only the user knows."""
    for each in after.nodes:
        if each.cause == _DYNAMIC and after.pins:
            yield each, " ".join(after.pins)
    for flag in filter(after.hopes.__contains__, _FLAGS):
        with contextlib.suppress(ModelError, UsageError):
            tried = _Survey(model, Settings.of(replace(options, **_FLAGS[flag])))
            yield from ((each, flag) for each in after.nodes if tried.is_finished and each not in tried.nodes)


class _Survey(Watcher):
    """The nodes that the target does not run, after all rewrites or none."""

    def __init__(self, model: Source, settings: Settings, rewrites: int | None = None) -> None:
        self.nodes: dict[Hindrance, list[dict[str, str]]] = {}
        self.beside: list[dict[str, str]] = []
        self.hopes: set[str] = set()  # of `_FLAGS`
        self.pins: list[str] = []
        self.warnings: list[str] = []
        self._target, self._opset = settings.target, settings.options.opset
        self.is_finished = False
        # What the target forbids must not end the run, as it would for `optimize`.
        lenient = settings.changed(target="", **{"opset": None} if rewrites == 0 else {})
        try:
            Pipeline(model, lenient, Journal(rewrites, [self], silent=True)).run()
        except ModelError as error:
            if rewrites == 0 and not self.is_finished:
                raise
            if not self.is_finished:
                self.nodes[Hindrance(str(error), "refused")] = []

    def finished(self, analysis: Analysis) -> None:
        self.is_finished, target, graph = True, self._target, analysis.root.graph
        newest = self._opset or target.newest_opset
        if analysis.operators.opset > newest:
            self.nodes[Hindrance(f"an opset above {newest}", "refused")] = []
        for node in _unfolded(analysis, target.leaves_to_cpu):
            if found := _hindrance(node, target):
                entry = {"name": node.raw.name or "", "op": node.op, "text": str(node)}
                self.nodes.setdefault(found, []).append(entry)
                self.hopes.update(_hopes(node))
        self.beside = self.nodes.pop(_COUNTING, [])
        if self.nodes and any(x.is_initializer() for x in graph.inputs):
            self.hopes.add("--freeze-inputs")
        for x in analysis.root.region.inputs:
            if x.fact.static_shape is None and x.fact.item is None:
                sizes = [str(size) if isinstance(size, int) else "N" for size in x.fact.shape or ["N"]]
                self.pins.append(f"--input-shape {shlex.quote(f'{x.raw.name}:' + ','.join(sizes))}")
        if target.computes_in_float16:
            from folder.precision.implied import overflow_warnings

            self.warnings = overflow_warnings(analysis)


def _unfolded(analysis: Analysis, by_runtime: bool) -> Iterator[Node]:
    """As it loads a model, ONNX Runtime folds static shapes and the ops that have a kernel on the CPU."""
    folded = set[ir.Value]()
    for raw in walks.walk(analysis.root.graph):
        if (scope := analysis.scopes.get(raw.graph)) is None or (node := scope.node(raw)).is_port:
            continue
        reads_constants = all(x.is_stored or x.raw in folded for x in node.reads)
        is_known = node.result.is_constant if node.op == "Shape" else reads_constants and node.is_pure
        if by_runtime and is_known and node.op != "CastLike" and not node.holds_more_than_tensors:
            folded.update(raw.outputs)
        else:
            yield node


def _hopes(node: Node) -> Iterator[str]:
    types = {x.fact.dtype for x in (*node.operands, *node.outs)}
    chances = (
        INT64 in types,
        types & {DOUBLE, BFLOAT16},
        node.is_assertion,
        False,
        node.op in ("Loop", "Scan"),
        node.opset > _COMMON_OPSET,
    )
    return (flag for flag, chance in zip(_FLAGS, chances, strict=True) if chance)


def _hindrance(node: Node, target: Target) -> Hindrance | None:
    outcome = "cpu" if target.leaves_to_cpu else "refused"
    if node.is_assertion or node.raw.domain not in ("", "ai.onnx", "ai.onnx.ml", OWN_DOMAIN):
        return Hindrance(f"the custom op {node.op}", "refused")
    if target.needs_static_shapes and not node.regions and _is_dynamic(node):
        return Hindrance(_DYNAMIC, outcome)
    # `Target.lack` spares a type in a node that could be folded, but this one is not.
    typed = (form for form in target.lacks if form.op == node.op and data_type(node) in form.types)
    lack = target.lack(node) or next(typed, None)
    if target.counts_on_cpu and only_counts(node) and not any(x.fact.dtype in FLOATS for x in node.operands):
        return lack and _COUNTING
    wrong = (form for form in target.avoids if form.releases and form.op == node.op and form.covers(node))
    if form := lack or next(wrong, None):
        return Hindrance(
            form.spelled_for(node), "wrong" if form.releases or form in target.defects else outcome
        )
    return Hindrance(f"a rank above {target.max_rank}", outcome) if target.exceeds_rank(node) else None


def _is_dynamic(node: Node) -> bool:
    tensors = (x for x in (*node.operands, *node.outs) if x.is_given and x.fact.item is None)
    return any(x.fact.static_shape is None for x in tensors)
