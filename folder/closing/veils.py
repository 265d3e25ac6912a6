"""Keeps what folding and pinning have revealed from changing how a model loads.

A runtime checks code that never runs, and shapes an empty scan output by what it sees of the loop's body.
Where it would now see too much, the value passes through a veil: a few nodes that change nothing, and that
inference cannot see through. Rules see through them, so a second run takes them off and puts them back.
"""

import functools
import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from folder import files
from folder.closing.annotation import redeclare, scan_outputs
from folder.closing.load_check import Answers, LoadCheck, Sizes, StaticType, sizes_of
from folder.closing.plain import holds_sequence
from folder.facts.analysis import Analysis
from folder.facts.declared import type_of
from folder.facts.fact import Fact
from folder.facts.outcomes import known
from folder.graph import walks
from folder.ops.schemas import Operators, find_signature
from folder.targets import Target

_FOLLOWED_OPS = ("Gather", "Cast", "Squeeze", "Unsqueeze", "Add", "Sub", "Mul", "Div")
_BRANCHES_MAY_DIFFER = 11  # in shape, from this opset on


class _Original(LoadCheck):
    """How the original loads."""

    def __init__(self, operators: Operators, answers: Answers | None = None) -> None:
        super().__init__(operators, answers)
        self.refused_ops: set[str] = set()

    def refused(self, node: ir.Node) -> list[StaticType]:
        self.refused_ops.add(node.op_type)
        return []

    def see(self, value: ir.Value, inferred: StaticType) -> None:
        """Of a sequence's elements ONNX Runtime keeps only the declared shape."""
        super().see(value, StaticType(inferred.type) if holds_sequence(inferred.type) else inferred)


class ScanDeclarations(_Original):
    """Declares each scan output as it is seen, and rules hand that on."""

    def __init__(self, operators: Operators) -> None:
        super().__init__(operators)
        self.doubtful: set[ir.Value] = set()  # a runtime may see more of these than ONNX does
        self._scanned: list[tuple[ir.Node, int, ir.Value]] = []
        self._numbers: set[ir.Value] = set()  # and it may know the contents of these

    def visit(self, node: ir.Node) -> None:
        """ONNX Runtime infers its own ops, and follows the numbers of a static shape through arithmetic."""
        super().visit(node)
        operands, bodies = walks.operands(node), walks.subgraphs(node)
        reads_numbers = not bodies and not self._numbers.isdisjoint(operands)
        if node.op_type in ("Shape", "Size") and all(map(self._is_static, operands)):
            self._numbers.update(node.outputs)
        elif reads_numbers and node.op_type in _FOLLOWED_OPS:
            self._numbers.update(node.outputs)
            reads_numbers = False
        sources = [*operands, *(value for body in bodies for value in body.outputs)]
        if reads_numbers or self.operators.is_unknown(node) or not self.doubtful.isdisjoint(sources):
            self.doubtful.update(itertools.filterfalse(self._is_static, node.outputs))

    def _is_static(self, value: ir.Value) -> bool:
        sizes = self.types_seen[value].sizes
        return sizes is not None and None not in sizes

    def left(self, owner: ir.Node, body: ir.Graph) -> None:
        for position, value in enumerate(scan_outputs(owner)):
            _declare(value, self.types_seen[value])
            self._scanned.append((owner, position, value))

    def settle_doubts(self, analyse: Callable[[], Analysis]) -> None:
        """Where it is in doubt what a runtime sees of a scan output, it is taken to see the facts."""
        places = [(loop, position) for loop, position, value in self._scanned if value in self.doubtful]
        scopes = analyse().scopes if places else {}
        for loop, position in places:
            if (scope := scopes.get((value := scan_outputs(loop)[position]).graph)) is not None:
                fact = scope.value(value).fact
                sizes = tuple(size if isinstance(size, int) else None for size in fact.shape or ())
                _declare(value, StaticType(type_of(fact), None if fact.shape is None else sizes))


def _declare(value: ir.Value, seen_type: StaticType) -> None:
    """Adds the numbers that are seen to those that are declared."""
    if (
        seen_type.type is not None
        and seen_type.sizes is not None
        and seen_type.sizes != sizes_of(value.shape)
    ):
        stated = value.shape if value.shape and len(value.shape) == len(seen_type.sizes) else seen_type.sizes
        dims = [old if new is None else new for old, new in zip(stated, seen_type.sizes, strict=True)]
        redeclare(value, ir.Shape(dims), seen_type.type.dtype)


def _can_be_veiled(seen_type: StaticType) -> bool:
    """Where not even the rank is seen, there is nothing to hide."""
    return isinstance(seen_type.type, ir.TensorType) and seen_type.sizes is not None


class Veiler(LoadCheck):
    """Mends the closed graph. The scan outputs of loops that may be `idle` must look as they are declared.

    Of the `misjudged` nodes a runtime would infer wrong dim names.
    `original` loads the original again. Few models make that worth asking for.
    """

    def __init__(
        self,
        graph: ir.Graph,
        operators: Operators,
        target: Target,
        idle: Mapping[ir.Node, list[Fact]],
        misjudged: Container[ir.Node],
        original: Callable[[], ir.Model],
    ) -> None:
        super().__init__(operators)
        self._target = target
        self._graph, self._idle, self._misjudged, self._original = graph, idle, misjudged, original

    def is_misjudged(self, node: ir.Node, operands: Sequence[StaticType]) -> bool:
        return node in self._misjudged or super().is_misjudged(node, operands)

    @functools.cached_property
    def _refused_before(self) -> set[str]:
        model = self._original()
        loader = _Original(Operators(model, model.graph, ()), self.answers)
        loader.load(model.graph)
        return loader.refused_ops

    def contradicted(self, value: ir.Value, inferred: Sizes) -> None:
        """The declaration gives way, even where it is ONNX that errs."""
        stated = list(value.shape or ())
        stated = stated if len(stated) == len(inferred) else [ir.SymbolicDim(None)] * len(inferred)
        pairs = zip(stated, inferred, strict=True)
        redeclare(
            value, ir.Shape([None if isinstance(a, int) and b not in (a, None) else a for a, b in pairs])
        )

    def refused(self, node: ir.Node) -> list[StaticType]:
        """Hides one operand if that is enough, or else all. A malformed node stays as it is."""
        if node.op_type in self._refused_before - {"If"} or node.graph is None:
            self._hoist_constants(node)
            return []
        seen = self.operands(node)
        tensors = [index for index, each in enumerate(seen) if _can_be_veiled(each)]
        for hidden in (*([index] for index in reversed(tensors)), tensors):
            operands = [StaticType(each.type) if index in hidden else each for index, each in enumerate(seen)]
            if (found := self.infer(node, operands)) is not None:
                for index in hidden:
                    nodes = self._veil(node.inputs[index], node.outputs[0], hides_rank=True)
                    node.graph.insert_before(node, nodes)
                    node.replace_input_with(index, nodes[-1].outputs[0])
                return found
        if node.op_type == "If" and self.operators.opset < _BRANCHES_MAY_DIFFER:
            for body in walks.subgraphs(node):
                for index, value in enumerate(body.outputs):
                    if (sizes := self.types_seen[value].sizes) and isinstance(value.type, ir.TensorType):
                        self._veil_output(body, index, ir.Shape([None] * len(sizes)), hides_rank=False)
        return self.infer(node, seen) or []

    def left(self, owner: ir.Node, body: ir.Graph) -> None:
        for index, value in enumerate(scan_outputs(owner), start=len(body.inputs) - 1):
            seen_type, declared = self.types_seen[value], sizes_of(value.shape)
            if owner not in self._idle:
                _declare(value, seen_type)
            elif _can_be_veiled(seen_type) and seen_type.sizes != declared:
                has_rank = declared is not None and self._idle[owner][index].shape is not None
                self._veil_output(body, index, value.shape, hides_rank=not has_rank)

    def _hoist_constants(self, node: ir.Node) -> None:
        """ONNX's checker, which may have passed the node, reads no constant of an outer graph."""
        for value in walks.operands(node):
            if (
                value.is_initializer()
                and value.graph not in (None, self._graph)
                and not value.is_graph_input()
            ):
                self._graph.initializers.add(known(value.graph).initializers.pop(value.name or ""))

    def _veil_output(self, body: ir.Graph, index: int, shape: ir.Shape | None, *, hides_rank: bool) -> None:
        value = body.outputs[index]
        body.extend(nodes := self._veil(value, value, hides_rank=hides_rank))
        body.outputs[index] = output = nodes[-1].outputs[0]
        output.type, output.shape = value.type, shape
        if value.producer() is not None:
            value.name, output.name = output.name, value.name
        self.see(output, StaticType(self.types_seen[value].type))

    def _veil(self, value: ir.Value | None, namesake: ir.Value, *, hides_rank: bool) -> list[ir.Node]:
        """A Reshape to zeros, each of which copies a size, or an Expand to no sizes.

        To hide the rank too, and from a runtime that folds, those are joined to an empty slice of an input.
        """
        seen_type, nodes = self.types_seen[value], list[ir.Node]()
        rank = len(seen_type.sizes or ())

        def add(op_type: str, inputs: Sequence[ir.Value | None], **attributes: Any) -> ir.Value:
            output = ir.Value(name=self._unique(f"{namesake.name}_veil"))
            settings = ir.convenience.convert_attributes(attributes)
            nodes.append(ir.Node("", op_type, inputs, settings, outputs=[output], name=output.name))
            return output

        def floats(*numbers: int) -> ir.Value:
            return add("Constant", [], value=files.tensor_of(np.array(numbers, np.float32)))

        def integers(numbers: ir.Value) -> ir.Value:
            return add("Cast", [numbers], to=int(ir.DataType.INT64))

        # ONNX Runtime takes a Reshape that makes another's target for one that makes its data.
        expands = hides_rank and self._target.allows("Expand") and self._has_kernel("Expand", seen_type.type)
        sizes = floats() if expands else floats(*[0] * rank)
        if hides_rank:
            wildcard, source = integers(floats(-1)), self._unfoldable_input() or sizes
            nothing = integers(add("Gather", [add("Reshape", [source, wildcard]), integers(floats())]))
            sizes = add("Reshape", [sizes, add("Concat", [nothing, wildcard], axis=0)])
        result = add("Expand" if expands else "Reshape", [value, integers(sizes)])
        self.types_seen[result] = StaticType(seen_type.type, None if hides_rank else (None,) * rank)
        return nodes

    def _unfoldable_input(self) -> ir.Value | None:
        return next((x for x in self._graph.inputs if self._has_kernel("Gather", x.type)), None)

    def _has_kernel(self, op: str, data: ir.TypeProtocol | None) -> bool:
        opset, target = self.operators.opset, self._target
        is_there = find_signature("", op, opset) is not None
        return is_there and isinstance(data, ir.TensorType) and target.has_kernel(op, data.dtype, opset)

    @functools.cached_property
    def _names(self) -> set[str | None]:
        nodes = list(walks.walk(self._graph))
        bodies = [self._graph, *(body for node in nodes for body in walks.subgraphs(node))]
        values = [value for body in bodies for value in (*body.inputs, *body.initializers.values())]
        values += [value for node in nodes for value in node.outputs]
        return {node.name for node in nodes} | {value.name for value in values}

    def _unique(self, stem: str) -> str:
        name = next(name for n in itertools.count() if (name := f"{stem}{n}") not in self._names)
        self._names.add(name)
        return name
