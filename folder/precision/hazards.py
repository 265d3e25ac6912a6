"""Which values float16 would spoil. A value's risk follows from the ops around it, as no data is at hand."""

import enum
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from folder.facts.constant import Array
from folder.facts.views import Node, Value
from folder.graph import walks
from folder.ops.traits import MEASURING_OPS, Trait, ops_with
from folder.ops.types import FLOAT, FLOATS, RANGES
from folder.symbolic.dims import high, low

LARGEST = float(np.finfo(np.float16).max)
MASK = -16384.0  # hides a score from Softmax, and three can be added without overflow
_SMALLEST_NORMAL = float(np.finfo(np.float16).tiny)
_LAST_WHOLE = 2048  # float16 holds every whole number up to here


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


_STEPS = ops_with(Trait.STEP)
MOVES = (ops_with(Trait.EXACT) - _STEPS) | {"Cast"}
_SQUASHING = _ops("Cos Erf HardSigmoid Sigmoid Sin Softmax Softsign Tanh")
_NORMALIZING = _ops(
    "Attention BatchNormalization GroupNormalization InstanceNormalization LayerNormalization "
    "LpNormalization MeanVarianceNormalization RMSNormalization"
)
_LAYERS = _ops("Conv ConvTranspose Einsum Gemm GRU LSTM MatMul RNN")
_GROWING = _ops("Cosh Det Exp ReduceProd ReduceSumSquare Sinh")
_SUMMING = _ops("CumSum GlobalLpPool LpPool ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSum")
_SENSITIVE = _ops("Cos Log Sin Tan")  # to the last digits of an angle, or to the least numbers
_SCALING = _ops("CumSum Div Mod Mul Resize")


class Risk(enum.IntEnum):
    SMALL = 0  # a flag, a byte, or a number between -1 and 1
    PLAIN = 1  # an activation or a weight, which is taken to fit
    FINE = 2  # needs its digits: a size, a position, a sum, a divisor
    TINY = 3  # a constant such as an epsilon, which would vanish
    HUGE = 4  # may lie beyond 65504


class Hazards:
    """Reads the nodes of a graph and its subgraphs in program order."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._risks: dict[ir.Value, Risk] = {}
        self._scores: set[ir.Value] = set()  # only a Softmax ever sees their numbers
        self._needed: set[ir.Value] = set()  # with all their digits, by a sensitive op
        self._wide: set[Node] = set()
        for node in reversed(nodes):
            self._look_back(node)
        for node in nodes:
            self._look_ahead(node)

    def threaten(self, node: Node) -> bool:
        return node in self._wide

    def spoil(self, value: Value) -> bool:
        is_brittle = value.raw in value.scope.analysis.brittle
        return is_brittle or value.raw in self._needed or self._risk(value) > Risk.PLAIN

    def _look_back(self, node: Node) -> None:
        for value in node.outputs:
            if all(self._takes_scores(value, reader) for reader in value.readers()):
                self._scores.add(value.raw)
        is_needed = not self._needed.isdisjoint(node.raw.outputs)
        if is_needed or node.op in _SENSITIVE:
            self._wide.add(node)
            is_shift = node.op in ("Add", "Sub") and any(x.is_constant for x in node.operands)
            if node.op in _SENSITIVE | MOVES | _SCALING or is_shift:
                self._needed.update(x.raw for x in _reals(node) if self._may_keep(x))
        if node.op in _STEPS and node.scope.analysis.brittle.touches(node.raw.inputs):
            self._wide.add(node)

    @staticmethod
    def _may_keep(value: Value) -> bool:
        """A layer with its weights is worth more in float16 than the last digits of its result."""
        source = value.producer
        return value.dtype is FLOAT and not (source and _is_layer(source))

    def _takes_scores(self, value: Value, reader: Node) -> bool:
        if reader.op == "Attention":
            return reader.input("attn_mask") is value
        passes = reader.op in MOVES - {"Abs", "Neg"} or reader.op == "Add"
        is_passed = passes and self._scores.issuperset(reader.raw.outputs) and not reader.is_brittle
        return is_passed or reader.op == "Softmax" or reader.op in MEASURING_OPS

    def _look_ahead(self, node: Node) -> None:
        if node.op in MEASURING_OPS:
            return
        if bodies := walks.subgraphs(node.raw):
            for back, value in enumerate(reversed(node.raw.outputs), 1):
                sources = [each for body in bodies for each in body.outputs[::-1][back - 1 : back]]
                self._risks[value] = max(
                    (self._risks.get(x, Risk.PLAIN) for x in sources), default=Risk.PLAIN
                )
            return
        is_mask = not node.is_brittle and self._makes_mask(node)
        worst = Risk.PLAIN if is_mask else max(map(self._risk, _reals(node)), default=Risk.SMALL)
        risk = Risk.PLAIN if is_mask else self._result(node, worst)
        self._risks |= dict.fromkeys(node.raw.outputs, risk)
        is_exposed = worst is Risk.HUGE if _is_layer(node) else worst > Risk.PLAIN
        if is_exposed or risk > Risk.PLAIN or node.is_brittle:
            self._wide.add(node)

    def _makes_mask(self, node: Node) -> bool:
        """Whether the node hides scores by a very negative constant, for which `MASK` does as well."""
        if not self._scores.issuperset(node.raw.outputs):
            return False
        if node.op == "ConstantOfShape":
            return node.result.fact.dtype is FLOAT and _is_mask(node.result.fill)
        huge = [x for x in _reals(node) if self._risk(x) is Risk.HUGE]
        if not huge or not all(x.is_stored and _is_mask(_numbers(x)) for x in huge):
            return False
        if node.op == "Mul":
            return all(_is_from_integers(x) for x in node.operands if x not in huge)
        return node.op in MOVES - {"Abs", "Neg"} or node.op == "Add"

    def _result(self, node: Node, worst: Risk) -> Risk:
        op, reals = node.op, _reals(node)
        varying = [self._risk(x) for x in reals if not x.is_stored]
        if op == "Cast" and not reals:
            return Risk.SMALL if _is_short(node[0]) else Risk.FINE
        if op == "ConstantOfShape":
            return _risk_of(node.result.fill) if node.result.fact.dtype is FLOAT else Risk.PLAIN
        if op in _SQUASHING:
            return Risk.SMALL
        if op in _NORMALIZING or node.signature is None:
            return worst if node.is_port else Risk.PLAIN
        if _is_layer(node):
            is_steep = any(x.is_stored and self._risk(x) is Risk.HUGE for x in reals)
            return Risk.HUGE if is_steep else Risk.PLAIN
        if _grows(node) and (not varying or max(varying) > Risk.SMALL):
            return Risk.HUGE
        if worst is Risk.HUGE:
            is_tamed = op in ("Log", "LogSoftmax", "Sqrt") or (op == "Div" and self._risk(node[1]) is worst)
            return Risk.FINE if is_tamed or (op == "Clip" and self._risk(node[0]) < worst) else worst
        if op in _SUMMING or op == "Range" or worst is Risk.TINY:
            return Risk.FINE
        if worst is Risk.FINE:  # until it meets an activation
            return Risk.PLAIN if Risk.PLAIN in varying else worst
        return worst if op in MOVES else Risk.PLAIN

    def _risk(self, value: Value) -> Risk:
        if value.raw not in self._risks and value.is_stored and value.fact.dtype is FLOAT:
            self._risks[value.raw] = _risk_of(_numbers(value))
        return self._risks.get(value.raw, Risk.PLAIN)


def _reals(node: Node) -> list[Value]:
    return [x for x in node.operands if x.fact.dtype in FLOATS]


def _numbers(value: Value) -> Array | None:
    return None if value.fact.constant is None else value.fact.constant.array()


def _risk_of(numbers: Array | None) -> Risk:
    if numbers is None:
        return Risk.PLAIN
    sizes = np.abs(numbers)
    largest = sizes.max(where=np.isfinite(sizes), initial=0)
    if largest > LARGEST:
        return Risk.HUGE
    if 0 < largest < _SMALLEST_NORMAL:
        return Risk.TINY
    return Risk.FINE if largest > _LAST_WHOLE and (sizes.astype(np.float16) != sizes).any() else Risk.PLAIN


def _is_mask(numbers: Array | None) -> bool:
    """Very negative fills of one size, among numbers that stay far above them."""
    if numbers is None or len(np.unique(numbers[numbers < -LARGEST])) != 1:
        return False
    return bool((np.abs(numbers[numbers >= -LARGEST]) <= _LAST_WHOLE).all())


def _is_from_integers(value: Value) -> bool:
    """Such as `1 - mask`, which is 0 or at least 1 in size."""
    while (node := value.producer) and (node.op in MOVES or node.op == "Sub"):
        varying = [x for x in _reals(node) if not (x.is_constant and x.fill in (0, 1))]
        if len(varying) != 1:
            return not varying
        (value,) = varying
    return False


def _is_short(integers: Value) -> bool:
    fact = integers.fact
    ranges = filter(None, (fact.bounds, RANGES.get(fact.dtype)))
    return any(low(least) >= -_LAST_WHOLE and high(most) <= _LAST_WHOLE for least, most in ranges)


def _is_layer(node: Node) -> bool:
    """Whether it multiplies by a matrix of weights."""
    shapes = (x.fact.static_shape or () for x in node.operands if x.is_stored)
    return node.op in _LAYERS and any(sum(size > 1 for size in shape) > 1 for shape in shapes)


def _grows(node: Node) -> bool:
    if node.op == "Pow":
        return node[1].fill is None or not 0 <= node[1].fill <= 1
    return node.op in _GROWING or (node.op == "Mul" and node[0] is node[1])
