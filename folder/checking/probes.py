"""Brings a few numbers about each inner value out of a model: all together might not fit in memory."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Array, Tape
from folder.ops.types import FLOAT

_AXES_AS_INPUT = 18  # of ReduceMax, from this opset on
_PLACES = np.arange(2048, dtype=np.int64) * 1_000_003  # modulo a size, they are spread over the whole tensor


@dataclass(frozen=True, eq=False)
class Probe:
    """It reads zeros in a branch that does not run, and in a Loop the greatest of all iterations."""

    label: str
    read: Callable[..., ir.Value]  # from a tape, the value in float32, and the constants
    shape: tuple[int, ...] = ()
    constants: tuple[Array, ...] = ()

    def add(self, names: Collection[str], model: ir.Model) -> bool:
        """Makes an output for each named value."""
        shared, graph = Tape("folder_probe"), model.graph
        readings = _Prober(self, names, shared, model.opset_imports.get("", 0)).within(graph)
        _prepend(graph, shared)
        for name, reading in readings.items():
            reading.name = self._output(name)
            graph.outputs.append(_declared(reading))
        return True

    def reading(self, outputs: Mapping[str, Array], name: str | None) -> Array:
        return outputs.get(self._output(name), np.zeros(self.shape, np.float32))

    def _output(self, name: str | None) -> str:
        return f"folder_{self.label}_of_{name}"


def _highest(tape: Tape, x: ir.Value) -> ir.Value:
    return tape.add("ReduceMax", x, keepdims=0)


def _sample(tape: Tape, x: ir.Value, places: ir.Value, flat: ir.Value, zero: ir.Value) -> ir.Value:
    elements = tape.add("Concat", tape.add("Reshape", x, flat), zero, axis=0)  # with the 0, none is empty
    size = tape.add("Size", elements)
    within = tape.add("Sub", places, tape.add("Mul", tape.add("Div", places, size), size))
    return tape.add("Gather", elements, within)


HIGHEST = Probe("highest", _highest)
PEAK = Probe("peak", lambda tape, x: _highest(tape, tape.add("Abs", x)))
SAMPLE = Probe("sample", _sample, _PLACES.shape, (_PLACES, np.array([-1], np.int64), np.zeros(1, np.float32)))


def float_values(model: ir.Model) -> dict[str, ir.Value]:
    """The tensors that are declared as floats and are not stored, in program order, by name."""
    return {
        value.name: value
        for values in (
            *(graph.inputs for graph in model.graphs()),
            *(node.outputs for node in model.graph.all_nodes() if node.op_type != "Constant"),
        )
        for value in values
        if value.name and isinstance(value.type, ir.TensorType) and value.type.dtype.is_floating_point()
    }


class _Prober:
    def __init__(self, probe: Probe, names: Collection[str], shared: Tape, opset: int) -> None:
        self._probe, self._names, self._opset = probe, names, opset
        self._constants = list(map(shared.constant, probe.constants))

    def within(self, graph: ir.Graph) -> dict[str, ir.Value]:
        nodes, tape = list(graph), Tape("folder_probe")
        readings = self._read(tape, list(graph.inputs))
        _prepend(graph, tape)
        for node in nodes:
            tape = Tape("folder_probe")
            own = self._read(tape, list(node.outputs))
            tape.insert_after(node)
            readings |= (self._passed_out(node) if node.op_type in ("If", "Loop") else {}) | own
        return readings

    def _read(self, tape: Tape, values: list[ir.Value]) -> dict[str, ir.Value]:
        return {
            x.name: self._probe.read(tape, tape.add("Cast", x, to=FLOAT), *self._constants)
            for x in values
            if x.name and x.name in self._names
        }

    def _passed_out(self, node: ir.Node) -> dict[str, ir.Value]:
        """Gives an If or a Loop another result for each reading in its bodies."""
        bodies = [each.value for each in node.attributes.values() if isinstance(each.value, ir.Graph)]
        is_loop = node.op_type == "Loop"
        if node.domain or len(node.outputs) != len(bodies[0].outputs) - is_loop:
            return {}
        inner = list(map(self.within, bodies))
        if not (names := list(dict.fromkeys(name for readings in inner for name in readings))):
            return {}
        for body, readings in zip(bodies, inner, strict=True):
            tape = Tape("folder_probe")
            results = [
                readings.get(name) or tape.constant(np.zeros(self._probe.shape, np.float32)) for name in names
            ]
            body.extend(tape.nodes)
            body.outputs.extend(map(_declared, results))
        tape, own = Tape("folder_probe"), len(node.outputs)
        results = tape.add_many(own + len(names), node.op_type, *node.inputs, **node.attributes)
        found = [self._over_iterations(tape, each) if is_loop else each for each in results[own:]]
        tape.replace(node, *results[:own])
        return dict(zip(names, found, strict=True))

    def _over_iterations(self, tape: Tape, stacked: ir.Value) -> ir.Value:
        def reshaped(value: ir.Value, *shape: int) -> ir.Value:
            return tape.add("Reshape", value, tape.constant(np.array(shape, np.int64)))

        size = math.prod(self._probe.shape)
        rows = tape.add(
            "Concat", reshaped(stacked, -1, size), tape.constant(np.zeros((1, size), np.float32)), axis=0
        )
        if self._opset < _AXES_AS_INPUT:
            return reshaped(tape.add("ReduceMax", rows, axes=[0]), *self._probe.shape)
        return reshaped(tape.add("ReduceMax", rows, tape.constant(np.zeros(1, np.int64))), *self._probe.shape)


def _declared(reading: ir.Value) -> ir.Value:
    reading.type = ir.TensorType(FLOAT)
    return reading


def _prepend(graph: ir.Graph, tape: Tape) -> None:
    if len(graph):
        graph.insert_before(graph[0], tape.nodes)
    else:
        graph.extend(tape.nodes)
