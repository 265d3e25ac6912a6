"""Writes the nodes of a random graph, and refuses those that its opset or ONNX Runtime lacks."""

import contextlib
import copy
import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from tests.fuzz.graphs_sizes import RUNS, Size, Unfit, broadcast, each_run, in_runs, is_static, need, product

REALS = ("float32",) * 6 + ("float64", "float16")
NUMBERS = (*REALS, "int64", "int64", "int32", "int32", "uint8", "int8")
TYPES = (*NUMBERS, "bool", "int16", "uint32")
COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_BROADCASTING = {*COMPARISONS, *"Add Sub Mul Div Mod Pow Min Max Sum Mean And Or Xor Where".split()}  # noqa: SIM905
_SPELLINGS = {"float32": "float", "float64": "double"}
_OLD_NAMES = {"constant_value": "value"}
_MOST_ELEMENTS = 3000
MOTIFS = []


def motif(weight=1):
    """A motif adds a few nodes to a graph, and returns their result or a list of results."""
    return lambda function: MOTIFS.append((function, weight)) or function


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple  # with None for a size that the generator does not follow
    is_rough: bool = False  # rounding may move it, so no comparison or integer may depend on it

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_usable(self):
        return None not in self.shape and max(each_run(product(self.shape))) <= _MOST_ELEMENTS


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def _schema(op, opset):
    need(onnx.defs.has(op, opset) and not (schema := onnx.defs.get_schema(op, opset)).deprecated)
    allowed = {each.type_param_str: set(each.allowed_type_strs) for each in schema.type_constraints}
    kernels = [k.type_constraints for k in _kernels().get(op, ()) if _covers(k, schema.since_version)]
    need(kernels or schema.has_function or schema.has_context_dependent_function)
    for name, types in allowed.items():
        if kernels and all(name in kernel for kernel in kernels):
            found = {each for kernel in kernels for each in kernel[name]}
            types &= found | ({"tensor(float16)"} if "tensor(float)" in found else set())
    inputs = {each.name: allowed.get(each.type_str, {each.type_str}) for each in schema.inputs}
    return list(inputs), list(inputs.values()), set(schema.attributes)


def _covers(kernel, version):
    return kernel.version_range[0] <= version <= kernel.version_range[1]


@functools.cache
def _kernels():
    found = {}
    for kernel in runtime.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            found.setdefault(kernel.op_name, []).append(kernel)
    return found


class Graph:
    """`g.Slice(x, starts=[0], ...)` takes operands by name, as inputs or attributes, and gives the result."""

    def __init__(self, rng, opset, is_exact, motifs=MOTIFS):
        self.rng, self.opset, self.is_exact, self.motifs = rng, opset, is_exact, motifs
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.nodes, self.tensors, self.results, self.depth = [], [], [], 0
        self.is_spelling = False  # shape code is no data for later motifs
        self.inputs, self.initializers, self.spelled = {}, [], {}
        self._vagueness = rng.choice((0, 0, 0.1, 0.5))  # how often an input leaves a dim unnamed
        self._serials, self._dim_names = itertools.count(), {}
        runs = [rng.sample((2, 3, 4, 6), 3), (1, 1, 1), (rng.choice((2, 4)),) * 3, rng.sample((0, 1, 2), 3)]
        runs += [rng.choices((0, 1, 1, 2, 3, 4, 5, 7), k=3) for _ in range(RUNS - len(runs))]
        self.symbols = [in_runs(values) for values in zip(*runs, strict=True)]

    def child(self):
        inner = copy.copy(self)
        inner.nodes, inner.results, inner.depth = [], [], self.depth + 1
        inner.tensors, inner.spelled = list(self.tensors), dict(self.spelled)
        return inner

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.op, op)

    def name(self, prefix):
        return f"{prefix}{next(self._serials)}"

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def nearly(self, usual, *others):
        """What a rule looks for or, now and then, a near miss."""
        return usual if self.chance(0.85) else self.one_of(*others)

    def axis(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def add_motifs(self, count):
        functions, weights = zip(*self.motifs, strict=True)
        wanted = len(self.results) + count
        while len(self.results) < wanted:
            with self._undone_if_unfit():
                made = self.rng.choices(functions, weights)[0](self)
                self.results += made if isinstance(made, list) else [made]

    @contextlib.contextmanager
    def _undone_if_unfit(self):
        count, tensors, spelled = len(self.nodes), list(self.tensors), dict(self.spelled)
        try:
            yield
        except Unfit:
            del self.nodes[count:]
            self.tensors, self.spelled = tensors, spelled

    def size(self):
        return (
            self.one_of(*self.symbols)
            if self.chance(0.5)
            else self.nearly(self.one_of(1, 1, 2, 3, 4), 0, 6, 8)
        )

    def shape(self, least=0, most=4):
        return tuple(self.size() for _ in range(self.rng.randint(least, most)))

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`, with a size that is 1 only in some runs now and then."""

        def narrow(size):
            if self.chance(0.1):
                return in_runs(self.one_of(1, value) for value in each_run(size))
            return 1 if self.chance(0.35) else size

        return tuple(map(narrow, shape[self.rng.randint(0, len(shape)) * self.chance(0.4) :]))

    def pick(self, types=TYPES, least=0, most=4, smooth=False):
        """A tensor of a rank between `least` and `most`: the last result, an earlier one or an input."""

        def fits(x):
            return (
                x.dtype in types and least <= x.rank <= most and x.is_usable and not (smooth and x.is_rough)
            )

        for pool, share in ((self.results[-1:], 0.6), (self.tensors, 0.4)):
            if self.chance(share) and (found := list(filter(fits, pool))):
                return self.rng.choice(found)
        return self.input(self.rng.choice(types), self.shape(least, most))

    def array(self, dtype, shape, specials=()):
        """Floats are quarters, on which most arithmetic is exact."""
        numbers = self.numbers.integers(-8, 9, shape)
        if "float" not in dtype:
            return np.asarray(numbers > 0 if dtype == "bool" else numbers).astype(dtype)
        if specials:
            return np.where(numbers % 5 == 0, self.numbers.choice(specials, shape), numbers / 4).astype(dtype)
        return np.asarray(numbers / 4, dtype)

    def input(self, dtype, shape, contents=None):
        """`contents(shape, run)` gives its array in each run."""

        def random(shape, run):
            return self.array(
                dtype, shape, (-0.0, 0.0, np.inf, np.nan) if self.is_exact and run == 2 else (-0.0,)
            )

        need(all(value >= 0 for size in shape for value in each_run(size)))
        x = Tensor(self.name("x"), dtype, tuple(shape))
        need(x.is_usable)
        arrays = [(contents or random)([each_run(size)[run] for size in shape], run) for run in range(RUNS)]
        dims = [None if self.chance(self._vagueness) else self._dim_name(size) for size in shape]
        dims = None if self.chance(self._vagueness / 10) else dims
        self.inputs[x.name] = helper.make_tensor_value_info(x.name, code_of(dtype), dims), arrays
        self.tensors.append(x)
        return x

    def _dim_name(self, size):
        return (
            self._dim_names.setdefault(size, f"n{len(self._dim_names)}") if isinstance(size, Size) else size
        )

    def constant(self, content, dtype="int64"):
        array = np.asarray(content).astype(dtype)
        x = Tensor(self.name("c"), dtype, array.shape)
        tensor = numpy_helper.from_array(array, x.name)
        if self.opset >= 9 and self.chance(0.15):
            self.nodes.append(helper.make_node("Constant", [], [x.name], value=tensor))
        else:
            self.initializers.append(tensor)
        return x

    def weight(self, dtype, shape):
        """Most often a constant, with size 1 wherever `shape` has no fixed one."""
        if self.chance(0.07):
            return self.input(dtype, shape)
        shape = [size if is_static(size) else 1 for size in shape]
        array = self.array(dtype, shape)
        return self.constant(np.full(shape, self.one_of(0, 1)) if self.chance(0.1) else array, dtype)

    def op(self, op, *operands, gives=None, outputs=None, rough=False, **named):
        """`gives` is the result's shape, or with `outputs` that of each. A number takes the data's type."""
        names, allowed, attributes = _schema(op, self.opset)
        operands, settings = list(operands), {}
        for name, value in ((name, value) for name, value in named.items() if value is not None):
            if name in names:
                operands += [None] * (names.index(name) + 1 - len(operands))
                operands[names.index(name)] = value
            else:
                name = name if name in attributes else _OLD_NAMES.get(name)
                need(name in attributes and not isinstance(value, Tensor) and value != [])
                settings[name] = value
        data = [x for x in operands[op == "Where" :] if isinstance(x, Tensor)]
        dtype = data[0].dtype if data else "int64"
        operands = [self._as_tensor(x, dtype) for x in operands]
        given = [x for x in operands if x]
        for x, types in zip(operands, itertools.chain(allowed, itertools.repeat(allowed[-1])), strict=False):
            need(x is None or f"tensor({_SPELLINGS.get(x.dtype, x.dtype)})" in types)
        if gives is None:
            gives = broadcast(*(x.shape for x in given)) if op in _BROADCASTING else given[0].shape
            need(
                self.opset > 7
                or op not in ("Min", "Max", "Sum", "Mean")
                or len({x.shape for x in given}) == 1
            )
        dtype = _result_type(op, dtype, given, settings)
        rough = "float" in dtype and (rough or any(x.is_rough for x in given))
        made = [
            Tensor(self.name("v"), dtype, tuple(shape), rough) for shape in (gives if outputs else [gives])
        ]
        inputs = [x.name if x else "" for x in operands]
        self.nodes.append(helper.make_node(op, inputs, [x.name for x in made], **settings))
        self.tensors += made if op not in ("Shape", "Size") and not self.is_spelling else []
        return made if outputs else made[0]

    def _as_tensor(self, operand, dtype):
        if operand is None or isinstance(operand, Tensor):
            return operand
        return self.constant(operand, "int64" if isinstance(operand, list) else dtype)

    def either_way(self, op, a, b, **named):
        return self.op(op, *self.one_of((a, b), (b, a)), **named)

    def retyped(self, x, dtype):
        """Corrects what `op` took the type of a result to be."""
        self.tensors[self.tensors.index(x)] = x = replace(x, dtype=dtype)
        return x

    def cast(self, x, dtype):
        return self.Cast(x, to=code_of(dtype))


def _result_type(op, dtype, operands, settings):
    if op == "Cast":
        return helper.tensor_dtype_to_np_dtype(settings["to"]).name
    if op == "ConstantOfShape":
        return numpy_helper.to_array(settings["value"]).dtype.name if settings else "float32"
    if op in ("Shape", "Size", "ArgMax", "ArgMin", "NonZero"):
        return "int64"
    return "bool" if op in COMPARISONS else operands[1].dtype if op == "CastLike" else dtype
