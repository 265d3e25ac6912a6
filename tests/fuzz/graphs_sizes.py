"""Sizes as the graph generator knows them: by their value in each of the runs that a graph will get."""

import functools
import operator

RUNS = 6
_FUNCTIONS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: int(a / (b or 1)),
    "Mod": lambda a, b: a % (b or 1),
    "Min": min,
    "Max": max,
}


class Unfit(Exception):
    """What a motif began cannot be finished at this opset, for these types or at these sizes."""


def need(condition):
    if not condition:
        raise Unfit


class Size(tuple):
    """One that differs between runs; any other is an int. `formula` is an op and two sizes."""

    formula = None

    def __add__(self, other):
        return combine("Add", self, other)

    def __mul__(self, other):
        return self if other == 1 else combine("Mul", self, other)

    def __sub__(self, other):
        return combine("Sub", self, other)

    def __rsub__(self, other):
        return combine("Sub", other, self)

    def __floordiv__(self, other):
        return combine("Div", self, other)

    __radd__, __rmul__ = __add__, __mul__


def each_run(size):
    return size if isinstance(size, Size) else (size,) * RUNS


def in_runs(values):
    values = tuple(values)
    return values[0] if len(set(values)) == 1 else Size(values)


def mapped(function, *sizes):
    return in_runs(map(function, *map(each_run, sizes)))


def combine(op, a, b):
    size = mapped(_FUNCTIONS[op], a, b)
    if isinstance(size, Size):
        size.formula = op, a, b
    return size


def product(sizes):
    return functools.reduce(operator.mul, sizes, 1)


def first(size):
    """In the first run, where every graph is valid."""
    return each_run(size)[0]


def is_static(*sizes):
    return all(isinstance(size, int) for size in sizes)


def broadcast(*shapes):
    rank = max(map(len, shapes))
    columns = list(zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True))
    need(all(len({first(size) for size in column} - {1}) < 2 for column in columns))
    return tuple(functools.reduce(_stretched, column) for column in columns)


def _stretched(a, b):
    return b if a == 1 else a if b in (1, a) else mapped(lambda a, b: b if a == 1 else a, a, b)


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
