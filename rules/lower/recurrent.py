"""RNN, GRU and LSTM of a fixed length, unrolled."""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from folder.rewriting import Builder, Node, Replacement, Value, as_ints, known, lowering, op, require
from folder.rules.lower.tensors import ACTIVATIONS, leading, plus, split
from folder.rules.shapes.spellings import transposed

_MOST_STEPS = 1024
_DEFAULTS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}

_Activation: TypeAlias = Callable[[Value], Value]


class _Cell:
    """One direction. Its state is the hidden one and, in an LSTM, the cell's."""

    def __init__(
        self, build: Builder, node: Node, own: dict[str, Value], activations: list[_Activation]
    ) -> None:
        self._build, self._node, self._activations = build, node, activations
        self._weights, recurrence = (build.Transpose(own[name], perm=[1, 0]) for name in "WR")
        self._hidden, width = known(as_ints(recurrence.shape))
        self._biases = split(build, own["B"], [width] * 2, 0) if "B" in own else [None, None]
        self._peepholes = split(build, own["P"], [self._hidden] * 3, 0) if "P" in own else [None] * 3
        # A GRU's candidate sees the state through its reset gate, so it has a layer of its own.
        parts = [2 * self._hidden, self._hidden] if node.op == "GRU" else [width]
        biases = split(build, self._biases[1], parts, 0) if self._biases[1] else [None] * len(parts)
        self._layers = list(zip(split(build, recurrence, parts, 1), biases, strict=True))
        zeros = build.constant(np.zeros((1, self._hidden)), recurrence.dtype)
        self.start = [own.get(name, zeros) for name in ("initial_h", "initial_c")[: 1 + (node.op == "LSTM")]]

    def projected(self, x: Value) -> Value:
        """All steps at once."""
        return plus(self._build, self._build.MatMul(x, self._weights), self._biases[0])

    def step(self, x: Value, state: list[Value]) -> list[Value]:
        build, h = self._build, state[0]
        if self._node.op == "RNN":
            return [self._gate(0, build.Add(x, self._recurred(0, h)))]
        if self._node.op == "LSTM":
            return self._remember(
                split(build, build.Add(x, self._recurred(0, h)), [self._hidden] * 4, 1), state[1]
            )
        gates, own = split(build, x, [2 * self._hidden, self._hidden], 1)
        update, reset = split(
            build, self._gate(0, build.Add(gates, self._recurred(0, h))), [self._hidden] * 2, 1
        )
        if self._node.int("linear_before_reset"):
            recalled = build.Mul(reset, self._recurred(1, h))
        else:
            recalled = self._recurred(1, build.Mul(reset, h))
        candidate = self._gate(1, build.Add(own, recalled))
        return [build.Add(build.Mul(build.Sub(1, update), candidate), build.Mul(update, h))]

    def _remember(self, sums: list[Value], cell: Value) -> list[Value]:
        build = self._build

        def gate(at: int, seen: Value) -> Value:
            peephole = self._peepholes[at]
            return self._gate(0, plus(build, sums[at], peephole and build.Mul(seen, peephole)))

        admit = gate(0, cell)
        keep = build.Sub(1, admit) if self._node.int("input_forget") else gate(2, cell)
        cell = build.Add(build.Mul(keep, cell), build.Mul(admit, self._gate(1, sums[3])))
        return [build.Mul(gate(1, cell), self._activations[2](cell)), cell]

    def _recurred(self, layer: int, h: Value) -> Value:
        weights, bias = self._layers[layer]
        return plus(self._build, self._build.MatMul(h, weights), bias)

    def _gate(self, activation: int, x: Value) -> Value:
        limit = self._node.get("clip")
        return self._activations[activation](
            x if limit is None else self._build.Clip(x, min=-limit, max=limit)
        )


def _activations(build: Builder, node: Node, directions: int) -> Iterator[_Activation]:
    """Each takes the next of the settings that it needs. Runtimes disagree on their defaults."""
    given = {name: iter(node.get(f"activation_{name}") or ()) for name in ("alpha", "beta")}
    for name in map(str, node.attributes.get("activations") or _DEFAULTS[node.op] * directions):
        actual = known(next((each for each in ACTIVATIONS if each.lower() == name.lower()), None))
        settings = {key: known(next(given.get(key, iter(())), None)) for key in ACTIVATIONS[actual].split()}
        yield functools.partial(getattr(build, actual), **settings)


@lowering(op(*_DEFAULTS)("x", sequence_lens="lengths"), inexact=True)
def unroll_recurrence(build: Builder, node: Node, x: Value, lengths: Value | None) -> Replacement:
    """An RNN, a GRU or an LSTM of a fixed length is its cell, once for each step."""
    is_batch_first, direction = node.int("layout", 0), node.text("direction")
    swap = (1, 0, 2) if is_batch_first else (0, 1, 2)
    x, backwards = (
        transposed(build, x, swap),
        [False, True] if direction == "bidirectional" else [direction == "reverse"],
    )
    (steps,), count = known(as_ints(x.shape[:1])), len(_DEFAULTS[node.op])
    activations = list(_activations(build, node, len(backwards)))
    require(0 < steps <= _MOST_STEPS and len(activations) >= count * len(backwards))
    operands = {name: given for name in ("W", "R", "B", "P") if (given := node.input(name))}
    operands |= {
        n: transposed(build, given, swap) for n in ("initial_h", "initial_c") if (given := node.input(n))
    }
    parts = {name: split(build, each, [1] * len(backwards), 0) for name, each in operands.items()}

    def at_step(step: int, running: Value, ended: Value | int) -> Value:
        if lengths is None or (lengths.fill is not None and lengths.fill == steps):
            return running
        return build.Where(build.Greater(build.Unsqueeze(lengths, axes=[1]), step), running, ended)

    def stacked(values: list[Value], axis: int) -> Value:
        return build.Concat(*(build.Unsqueeze(each, axes=[axis]) for each in values), axis=axis)

    sequences, finals = [], []
    for at, is_backward in enumerate(backwards):
        own = {name: build.Squeeze(each[at], axes=[0]) for name, each in parts.items()}
        cell = _Cell(build, node, own, activations[at * count :])
        inputs, state, outputs = cell.projected(x), cell.start, {}
        for step in range(steps)[:: -1 if is_backward else 1]:
            new = cell.step(build.Gather(inputs, step), state)
            state, outputs[step] = (
                [at_step(step, *pair) for pair in zip(new, state, strict=True)],
                at_step(step, new[0], 0),
            )
        sequences.append(stacked([outputs[step] for step in range(steps)], 0))
        finals.append([at_step(0, each, 0) for each in state])  # an empty sequence gives zeros
    y = transposed(build, stacked(sequences, 1), (2, 0, 1, 3) if is_batch_first else range(4))
    return leading(node, y, *(stacked(list(each), is_batch_first) for each in zip(*finals, strict=True)))
