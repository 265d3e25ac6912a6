"""Writes a program in ONNX's text format, and remembers what is sure of each value."""

import itertools
from dataclasses import dataclass, replace

from folder.ops.assertions import ASSERT_DOMAINS

MAX_DEPTH = 3


@dataclass(frozen=True)
class Value:
    name: str
    kind: str  # matrix, bool, int, sequence (of matrices) or optional (matrix)
    rows: int | str | None = None  # equal where equal, and None in a sequence whose elements differ
    least: int = 0  # elements that a sequence surely has; 1 for an optional that surely has one
    tests: str | None = None  # the optional that a bool says is present

    def declare(self, top=False):
        rows = self.rows if top and (self.rows in ("N", "M") or isinstance(self.rows, int)) else "?"
        matrix = f"float[{rows},3]"
        types = {
            "bool": "bool",
            "int": "int64",
            "sequence": f"seq({matrix})",
            "optional": f"optional({matrix})",
        }
        return f"{types.get(self.kind, matrix)} {self.name}"


class Program:
    """What all scopes of one model share."""

    def __init__(self, rng, opset):
        self.rng, self.opset = rng, opset
        self.statements = []  # of (weight, first opset, whether it nests, function)
        self.functions = []
        self.callable = []
        self._serial = itertools.count()

    def name(self, prefix="v"):
        return f"{prefix}{next(self._serial)}"

    def imports(self):
        others = [f'"{domain}": 1' for domain in ("local", *ASSERT_DOMAINS) if domain]
        return f'["": {self.opset}, {", ".join(others)}]'


class Scope:
    def __init__(self, program, values, depth=0):
        self.program, self.values, self.depth = program, list(values), depth
        self.rng, self.opset = program.rng, program.opset
        self.lines = []

    def child(self, *values):
        return Scope(self.program, [*self.values, *values], self.depth + 1)

    def chance(self, probability):
        return self.rng.random() < probability

    def fill(self, count):
        usable = [
            (weight / (1 + self.depth) ** nests, statement)
            for weight, opset, nests, statement in self.program.statements
            if opset <= self.opset and not (nests and self.depth >= MAX_DEPTH)
        ]
        weights, statements = zip(*usable, strict=True)
        for statement in self.rng.choices(statements, weights, k=count):
            statement(self)

    def pick(self, kind, where=lambda _: True):
        """A visible value, most often a recent one; None if there is none."""
        found = [value for value in self.values if value.kind == kind and where(value)]
        return self.rng.choice(found[-2:] if self.chance(0.6) else found) if found else None

    def matrix(self, rows):
        return self.pick("matrix", lambda value: value.rows == rows)

    def fresh(self, kind, rows=None, **known):
        return Value(self.program.name(), kind, rows, **known)

    def new_rows(self):
        return self.program.name("rows")

    def call(self, op, *operands):
        """Write a node whose result no later statement picks, and return its name."""
        name = self.program.name("t")
        self.write([name], op, operands)
        return name

    def emit(self, like, op, *operands):
        """Write a node whose result is a value like `like`."""
        value = replace(like, name=self.program.name())
        self.write([value], op, operands)
        self.values.append(value)
        return value

    def write(self, results, op, operands):
        left, right = (
            ", ".join(getattr(each, "name", each) for each in side) for side in (results, operands)
        )
        self.lines.append(f"{left} = {op} ({right})")

    def constant(self, kind, *numbers):
        return self.call(f"Constant <value = {kind} {{{', '.join(map(str, numbers))}}}>")

    def with_axes(self, op, operand, axis):
        """An op whose axes became an input in opset 13."""
        if self.opset < 13:
            return f"{op} <axes = [{axis}]>", operand
        return op, operand, self.constant("int64[1]", axis)

    def body(self):
        return "{\n" + "\n".join(self.lines) + "\n}"

    def graph(self, inputs, outputs):
        declared = (
            ", ".join(each if isinstance(each, str) else each.declare() for each in side)
            for side in (inputs, outputs)
        )
        return "{} ({}) => ({}) {}".format(self.program.name("g"), *declared, self.body())
