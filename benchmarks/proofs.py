"""Hands Z3 each comparison, equality and bound that the dim algebra decides while models are optimized.

python -m benchmarks.proofs MODEL...

A claim's premises are the bounds that its operands came with and, for what a scope's knowledge decides,
the lessons that the scope was given, as they were given. Claims that differ only in the names of their
symbols count once.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import onnx
import z3

import folder
from folder.symbolic import algebra, dims, proofs
from folder.symbolic.dims import Atom, Dim, Poly, Symbol
from folder.symbolic.knowledge import Knowledge

EFFORT = 3_000_000  # Z3's own count of steps for one claim, past which it is open


class Claim(NamedTuple):
    """A call of the algebra. A lesson is a call too, whose result says that the scope is contradictory."""

    name: str
    args: tuple[Any, ...]
    result: Any
    lessons: tuple[Claim, ...] = ()


class Formulas:
    """Dims as Z3's integers, by definitions that share no code with the algebra."""

    def __init__(self) -> None:
        self.defined: list[Any] = []  # no divisor is 0, and what broadcasts can
        self.bounded: list[Any] = []

    def of(self, dim: Dim | Atom) -> Any:
        if isinstance(dim, int):
            return z3.IntVal(int(dim))
        if isinstance(dim, Symbol):
            value = z3.Int(dim.key)
        elif isinstance(dim, Atom):
            value = getattr(self, dim.kind)(*map(self.of, dim.args))
        else:
            value = sum(self.product(*map(self.of, monomial)) * c for monomial, c in dim.terms) + dim.offset
        self.bounded.append(between(value, dim.low, dim.high))
        return value

    def product(self, *factors: Any) -> Any:
        return functools.reduce(operator.mul, factors)

    def floordiv(self, a: Any, b: Any) -> Any:
        self.defined.append(b != 0)
        return z3.If(b > 0, a / b, -a / -b)

    def truncdiv(self, a: Any, b: Any) -> Any:
        return z3.If((a >= 0) == (b > 0), self.floordiv(a, b), -self.floordiv(-a, b))

    def mod(self, a: Any, b: Any) -> Any:
        self.defined.append(b != 0)
        return z3.If(b > 0, a % b, -(-a % -b))

    def min(self, *values: Any) -> Any:
        return functools.reduce(lambda a, b: z3.If(a < b, a, b), values)

    def max(self, *values: Any) -> Any:
        return functools.reduce(lambda a, b: z3.If(a > b, a, b), values)

    def broadcast(self, *sizes: Any) -> Any:
        result = functools.reduce(lambda a, b: z3.If(a == 1, b, a), sizes)
        self.defined += [z3.And(size >= 0, z3.Or(size == 1, size == result)) for size in sizes]
        return result

    def wrap(self, a: Any, least: Any, most: Any) -> Any:
        return least + (a - least) % z3.simplify(most - least + 1)

    def float32(self, a: Any) -> Any:
        """To the nearest number of 24 bits, and on a tie to the even one."""
        self.defined.append(between(a, -(2**64), 2**64))
        result = a
        for step in (2**bits for bits in range(1, 42)):
            is_down = z3.Or(a % step < step // 2, a % (2 * step) == step // 2)
            nearest = a - a % step + z3.If(is_down, 0, step)
            result = z3.If(z3.Abs(a) >= 2**23 * step, nearest, result)
        return result

    def nonnegative(self, a: Any, b: Any = 0) -> Any:
        return z3.If(a >= b, 1, 0)

    def zero(self, a: Any, b: Any = 0) -> Any:
        return z3.If(a == b, 1, 0)


def between(value: Any, least: float, most: float) -> Any:
    return z3.And(math.isinf(least) or value >= int(least), math.isinf(most) or value <= int(most))


# What each function returns, given formulas and its operands.
VALUES: dict[Callable[..., Any], Callable[..., Any]] = {
    algebra.floordiv: Formulas.floordiv,
    algebra.truncdiv: Formulas.truncdiv,
    algebra.mod: Formulas.mod,
    algebra.broadcast: Formulas.broadcast,
    algebra.wrapped: Formulas.wrap,
    algebra.as_float32: Formulas.float32,
    algebra.at_least: Formulas.nonnegative,
    algebra.equal: Formulas.zero,
    algebra.choose: lambda f, test, a, b: f.defined.append(between(test, 0, 1)) or z3.If(test == 1, a, b),
    Poly.__add__: lambda _, a, b: a + b,
    Poly.__sub__: lambda _, a, b: a - b,
    Poly.__mul__: Formulas.product,
}
MEANINGS = {function.__code__.co_qualname: meaning for function, meaning in VALUES.items()}
MEANINGS |= {"Min": Formulas.min, "Max": Formulas.max, "Knowledge.refine": lambda _, a: a}
MEANINGS["Knowledge.restate"] = MEANINGS["Knowledge.refine"]

# What a result other than False or None asserts.
ASSERTIONS: dict[str, Callable[..., Any]] = {
    "is_nonnegative": lambda _, a: a >= 0,
    "differ": lambda _, a, b: a != b,
    "is_one_only_with": lambda _, a, b: z3.Implies(a == 1, b == 1),
    "exact_quotient": lambda quotient, a, b: a == quotient * b,
}

LESSONS: dict[str, Callable[..., Any]] = {
    "Knowledge.assume": lambda f, condition, truth: f.of(condition) == int(truth),
    "Knowledge.equate": lambda f, a, b: f.of(a) == f.of(b),
    "Knowledge.exclude_zero": lambda f, dim: f.of(dim) != 0,
    "Knowledge.bound": lambda f, dim, least, most: between(f.of(dim), least, most),
}

_MIN_OR_MAX = algebra.minimum.__code__.co_qualname
_WATCHED = {*MEANINGS, *ASSERTIONS, *LESSONS, _MIN_OR_MAX}
_FILES = {module.__file__ for module in (algebra, dims, proofs, sys.modules[Knowledge.__module__])}


def _symbols(*values: Any) -> set[Symbol]:
    return {symbol for value in values if isinstance(value, Poly) for symbol in dims.symbols(value)}


def _bearing_on(lessons: list[tuple[Claim, set[Symbol]]], wanted: set[Symbol]) -> tuple[Claim, ...]:
    """The lessons that a chain of shared symbols links to the wanted ones."""
    while more := set().union(*(mentioned for _, mentioned in lessons if mentioned & wanted)) - wanted:
        wanted = wanted | more
    return tuple(lesson for lesson, mentioned in lessons if mentioned & wanted or not mentioned)


def _text(value: Any) -> str:
    """All that a claim's truth depends on."""
    if isinstance(value, tuple):
        return f"({','.join(map(_text, value))})"
    if isinstance(value, Poly | Atom):
        inner = (value.terms, value.offset) if isinstance(value, Poly) else value.args
        label = value.key if isinstance(value, Symbol) else type(value).__name__
        return f"{label}{_text(inner)}[{value.low},{value.high}]"
    return str(value)


class Recorder:
    """Notes the outermost calls of the algebra, by tracing, so that the code under test runs as it is."""

    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}
        self._lessons: dict[Knowledge, dict[str, tuple[Claim, set[Symbol]]]] = defaultdict(dict)
        self._is_inside = False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        earlier = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)
            self._lessons.clear()

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        code = frame.f_code
        if self._is_inside or code.co_filename not in _FILES or code.co_qualname not in _WATCHED:
            return None
        given = dict(frame.f_locals)
        name = code.co_qualname if code.co_qualname != _MIN_OR_MAX else given["cls"].__name__
        args = given.get("dims") or [
            given[each] for each in code.co_varnames[: code.co_argcount] if each != "effort"
        ]
        self._is_inside, frame.f_trace_lines = True, False

        def on_return(_: FrameType, event: str, result: Any) -> Any:
            if event == "return":
                self._note(name, tuple(args), result)
                self._is_inside = False
            return on_return

        return on_return

    def _note(self, name: str, args: tuple[Any, ...], result: Any) -> None:
        lessons: tuple[Claim, ...] = ()
        if isinstance(scope := args[0], Knowledge):
            args = args[1:]
            if name in LESSONS:
                lesson, result = Claim(name, args, None), scope.contradictory or None
                self._lessons[scope].setdefault(_text(lesson), (lesson, _symbols(*args)))
            if result is None or _text(result) == _text(args[0]):
                return
            given = [lesson for each in scope._chain for lesson in self._lessons[each].values()]
            lessons = (
                tuple(lesson for lesson, _ in given)
                if name in LESSONS
                else _bearing_on(given, _symbols(*args))
            )
        if result is not None and result is not False and (lessons or _symbols(*args)):
            claim, serials = Claim(name, args, result, lessons), defaultdict(itertools.count().__next__)
            self.claims.setdefault(
                re.sub(r"\bs\d+", lambda found: f"s{serials[found[0]]}", _text(claim)), claim
            )


def verdict(claim: Claim) -> str:
    """`proved`, `open` or `refuted`."""
    given, found = Formulas(), Formulas()
    premises = [LESSONS[lesson.name](given, *lesson.args) for lesson in claim.lessons]
    if claim.name in LESSONS:
        conclusion = z3.BoolVal(False)
    else:
        args, result = [given.of(arg) for arg in claim.args], found.of(claim.result)
        if claim.name in ASSERTIONS:
            conclusion = ASSERTIONS[claim.name](result, *args)
        else:
            conclusion = result == MEANINGS[claim.name](given, *args)
    mentioned = _symbols(*claim.args, *(arg for lesson in claim.lessons for arg in lesson.args))
    if claim.name.startswith("Knowledge"):
        premises += [between(z3.Int(each.key), each.origin.low, each.origin.high) for each in mentioned]
    if not _symbols(claim.result) <= mentioned:
        return "open"  # it names a new symbol, of which it says only that some value will do
    solver = z3.Solver()
    solver.set("rlimit", EFFORT)
    solver.add(*premises, *given.defined, *given.bounded, z3.Not(z3.And(conclusion, *found.bounded)))
    return {"unsat": "proved", "sat": "refuted", "unknown": "open"}[str(solver.check())]


def main(paths: list[str]) -> int:
    recorder, total = Recorder(), Counter[str]()
    for path in map(Path, paths):
        model, earlier, counts = onnx.load(path), len(recorder.claims), Counter[str]()
        with recorder.recording():
            folder.optimize(model)
        for text, claim in list(recorder.claims.items())[earlier:]:
            counts[outcome := verdict(claim)] += 1
            if outcome == "refuted":
                print(f"REFUTED {text}")
        print(f"{path.stem}: {_summary(counts)}", flush=True)
        total += counts
    print(f"all: {_summary(total)}")
    return int(total["refuted"] > 0)


def _summary(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in ("proved", "open", "refuted"))


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
