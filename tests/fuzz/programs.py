"""Seeded programs of nested control flow, sequences, optionals, functions and assertions.

Every matrix is float[rows, 3]. The generator tracks enough of each value to keep programs valid, and
chooses operands that rewrites look for, or that nearly are.
"""

import random

import numpy as np
import onnx.parser

from tests.fuzz import control, operations
from tests.fuzz.scope import Program, Scope, Value
from tests.fuzz.specialising import specialised

SIZES = [(2, 3), (1, 1), (0, 2), (3, 0), (4, 4), (1, 2)]


def program(seed):
    """A model, perhaps with options, and feeds for it."""
    return specialised(*plain_program(seed), seed)


def plain_program(seed):
    rng = random.Random(seed)
    shared = Program(rng, opset=rng.choice([11, 13, 15, 16, 17, 18, 18, 19, 21, 23]))
    shared.statements = operations.STATEMENTS + control.STATEMENTS
    inputs = _inputs(shared)
    scope = Scope(shared, inputs)
    scope.fill(rng.randint(3, 9))
    made = scope.values[len(inputs) :]
    chosen = [*made[-2:], *rng.sample(made, min(len(made), 3)), operations.unary(scope)]
    outputs = [_as_output(scope, value) for value in dict.fromkeys(chosen)]
    declared = [", ".join(value.declare(top=True) for value in side) for side in (inputs, outputs)]
    header = f"<ir_version: 10, opset_import: {shared.imports()}>"
    text = "\n".join(
        [header, f"program ({declared[0]}) => ({declared[1]}) {scope.body()}", *shared.functions]
    )
    values = np.random.default_rng(seed)
    feeds = [_feed(inputs, {"N": n, "M": m}, values) for n, m in SIZES]
    return onnx.parser.parse_model(text), feeds


def _inputs(shared):
    rows = shared.rng.choice(["N", "N", "N", 1, 2])
    inputs = [
        Value("x", "matrix", rows),
        Value("y", "matrix", rows),
        Value("z", "matrix", "M"),
        Value("flag", "bool"),
        Value("count", "int"),
    ]
    if shared.rng.random() < 0.3:
        inputs.append(Value("items", "sequence", rows))
    if shared.opset >= 15 and shared.rng.random() < 0.5:
        inputs.append(Value("maybe", "optional", rows))
    return inputs


def _as_output(scope, value):
    if value.kind == "optional" and scope.opset < 16:
        return operations.has_element(scope, value)
    return value


def _feed(inputs, sizes, rng):
    def matrix(value):
        return rng.standard_normal((sizes.get(value.rows, value.rows), 3), np.float32)

    makers = {
        "matrix": matrix,
        "bool": lambda _: np.array(rng.random() < 0.5),
        "int": lambda _: np.array(rng.integers(-1, 4), np.int64),
        "sequence": lambda value: [matrix(value) for _ in range(rng.integers(4))],
        "optional": lambda value: matrix(value) if rng.random() < 0.5 else None,
    }
    return {value.name: makers[value.kind](value) for value in inputs}
