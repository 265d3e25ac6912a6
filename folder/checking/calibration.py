"""Finds, by running real inputs, the nodes that float16 must spare.

Overflow is read off one run in float32. Lost digits are searched for: ever more suspects are spared until the
outputs agree, and then as many as possible are released again.
"""

import functools
import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from folder.checking.comparison import PATIENCE, RUN_SECONDS
from folder.checking.differences import measure, worst
from folder.checking.drift import relative_error, shared_layers
from folder.checking.graphs import constant_tensor, with_types
from folder.checking.inputs.given import Inputs, read_inputs
from folder.checking.inputs.shared import SharedInputs
from folder.checking.interface import tolerated_shares
from folder.checking.overflow import too_large
from folder.checking.probes import HIGHEST, PEAK, SAMPLE, float_values
from folder.checking.running.float16 import as_on_a_gpu
from folder.checking.running.runtime import Failure, Outcome, Outputs, Runner
from folder.checking.running.seeds import Seeds
from folder.checking.running.staging import Edit, Subject
from folder.errors import CheckError
from folder.facts.evaluation import LARGE_WEIGHT
from folder.graph.walks import describe
from folder.ops.traits import MEASURING_OPS
from folder.ops.types import FLOAT16
from folder.results import Difference, Held

MAX_RELEASES = 16  # of layers, and of other nodes. Each is a conversion and a run
_FADING = 0.7  # of suspicion, from a node to the next


class Calibration:
    """`model` is optimized and in float32. `convert` converts it, but for the makers of the named values."""

    def __init__(
        self,
        model: ir.Model,
        convert: Callable[[Collection[str]], ir.Model],
        inputs: Inputs,
        tolerance: float | None,
        assert_domains: Collection[str],
        directory: Path,
        runner: Runner,
    ) -> None:
        self._model, self._tolerance, self._assert_domains = with_types(model), tolerance, assert_domains
        self._directory, self._runner = directory, runner
        self._feeds = [feed for feed, _ in read_inputs(inputs, SharedInputs(model, model))]
        self._converted = functools.lru_cache(1)(lambda nodes: with_types(convert(_results(nodes))))
        self._verdicts: dict[frozenset[ir.Node], Difference] = {}
        names = float_values(self._model)
        self._wanted = self._run_in_float32(*(functools.partial(each.add, names) for each in (PEAK, HIGHEST)))
        unchanged = {
            (node.op_type, *_results([node]))
            for node in self._converted(frozenset()).graph.all_nodes()
            if all(value is None or value.dtype is not FLOAT16 for value in (*node.inputs, *node.outputs))
        }
        self._halved = dict.fromkeys(
            node
            for node in self._model.graph.all_nodes()
            if node.op_type not in MEASURING_OPS and (node.op_type, *_results([node])) not in unchanged
        )

    def run(self) -> tuple[list[str], list[Held], Difference]:
        """The values whose makers are spared, why each is, and the output that is then furthest out."""
        reasons = self._overflowing()
        spared, step = frozenset(reasons), 1
        first = self._judge(spared)
        while not (verdict := self._judge(spared)).is_tolerated:
            if not (suspects := self._suspects(spared)):
                raise CheckError(f"calibration fails: with every node in float32, still output {verdict}")
            spared, step = spared.union(suspects[:step]), 2 * step
        suspects = [node for node in self._halved if node in spared and node not in reasons]
        layers = list(filter(_reads_weight, suspects))
        for nodes in (layers, [node for node in suspects if node not in layers]):  # weights gain the most
            spared = self._released(spared, nodes)
        lossy = f"its rounding spoils output {first.output!r}"
        held = [
            Held(describe(node), f"stays in float32, as {reasons.get(node, lossy)}", None)
            for node in self._halved
            if node in spared
        ]
        return _results(spared), held, self._judge(spared)

    def _overflowing(self) -> dict[ir.Node, str]:
        found = [each for readings in self._wanted for each in too_large(self._model, readings)]
        return {
            node: f"{value.name!r} reaches {peak:.3g}"
            for value, peak in sorted(found, key=lambda each: each[1])
            for node in (value.producer(), *value.consumers())
            if node and node in self._halved
        }

    def _suspects(self, spared: frozenset[ir.Node]) -> list[ir.Node]:
        """The likeliest first: where the error jumps, and near there, as a node may only magnify one."""
        converted = self._converted(spared)
        layers = shared_layers(self._model, converted)
        found = self._run(converted, "layers in float16", functools.partial(SAMPLE.add, layers))
        runs = [(a, b) for a, b in zip(self._samples, found, strict=True) if not isinstance(b, Failure)]
        errors = {name: max((relative_error(name, *run) for run in runs), default=0) for name in layers}

        def error(values: Sequence[ir.Value | None]) -> float:
            return max((errors.get(value.name or "", 0) for value in values if value), default=0)

        suspicion = {node: error(node.outputs) - error(node.inputs) for node in self._model.graph.all_nodes()}
        for node in (*reversed(suspicion), *suspicion):
            near = (suspicion[each] * _FADING for each in (*node.predecessors(), *node.successors()))
            suspicion[node] = max([suspicion[node], *near])
        return sorted(
            (node for node in self._halved if node not in spared), key=lambda node: -suspicion[node]
        )

    def _released(self, spared: frozenset[ir.Node], suspects: list[ir.Node]) -> frozenset[ir.Node]:
        """Without as many suspects as the outputs allow, which are tried in halves."""
        pending = deque([suspects])
        for _ in range(MAX_RELEASES):
            nodes = pending.popleft() if pending else []
            if self._judge(fewer := spared.difference(nodes)).is_tolerated:
                spared = fewer
            elif half := len(nodes) // 2:
                pending += nodes[:half], nodes[half:]
        return spared

    def _judge(self, spared: frozenset[ir.Node]) -> Difference:
        if spared not in self._verdicts:
            converted = self._converted(spared)
            role = f"float16 model {len(self._verdicts) + 1}"
            self._verdicts[spared] = worst(
                Difference(name, math.inf, note=f"is not computed: {found}")
                if isinstance(found, Failure)
                else measure(
                    name, wanted[name], found[name], share if self._tolerance is None else self._tolerance
                )
                for wanted, found in zip(self._wanted, self._run(converted, role), strict=True)
                for name, share in tolerated_shares(self._model, converted).items()
            )
        return self._verdicts[spared]

    @functools.cached_property
    def _samples(self) -> list[Outputs]:
        return self._run_in_float32(functools.partial(SAMPLE.add, float_values(self._model)))

    def _run_in_float32(self, *probes: Edit) -> list[Outputs]:
        outcomes = self._run(self._model, "model in float32", *probes)
        for failure in (each for each in outcomes if isinstance(each, Failure)):
            raise CheckError(f"cannot calibrate, as the model fails on the given input: {failure}")
        return [each for each in outcomes if not isinstance(each, Failure)]

    def _run(self, model: ir.Model, role: str, *edits: Edit) -> list[Outcome]:
        if model is not self._model:
            edits = (*edits, functools.partial(as_on_a_gpu, self._model))
        path, seeds = self._directory / "staged.onnx", Seeds(self._model, model)
        program = replace(Subject(model).stage(path, self._assert_domains, seeds, edits), role=role)
        if failure := self._runner.load(program):
            raise CheckError(f"cannot calibrate, as ONNX Runtime does not load the {role}: {failure}")
        return [self._runner.run(program, feed, RUN_SECONDS * PATIENCE) for feed in self._feeds]


def _results(nodes: Collection[ir.Node]) -> list[str]:
    return [value.name for node in nodes for value in node.outputs if value.name]


def _reads_weight(node: ir.Node) -> bool:
    return any(
        tensor is not None and tensor.size > LARGE_WEIGHT for tensor in map(constant_tensor, node.inputs)
    )
