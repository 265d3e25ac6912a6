"""Small ways to read and extend a graph.

The check must not share a fault with what it judges. So it takes no fact from the engine, and reads constants
and walks nodes by its own means.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import ShapeInferencePass

from folder import files

Array = NDArray[Any]

_serial = itertools.count()


def all_nodes(model: ir.Model) -> list[ir.Node]:
    """Every node, in subgraphs and functions too."""
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    return [node for body in bodies for node in body.all_nodes()]


def stored_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        yield from (value.const_value for value in graph.initializers.values() if value.const_value)


def is_quantized(model: ir.Model) -> bool:
    return any(re.search("[Qq]uantize|QLinear|NBits|Bnb4", node.op_type) for node in all_nodes(model))


def small_constant(value: ir.Value | None) -> Array | None:
    """The numbers in a small initializer or Constant."""
    tensor = constant_tensor(value)
    if tensor is None or tensor.size > 16 or tensor.dtype == ir.DataType.STRING:
        return None
    return tensor.numpy()


def constant_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    if value is None:
        return None
    node = value.producer()
    if node is None or node.op_type != "Constant":
        return value.const_value
    for attribute in node.attributes.values():
        if attribute.is_ref() or attribute.name.startswith(("sparse", "value_string")):
            continue
        return attribute.as_tensor() if attribute.name == "value" else ir.tensor(attribute.value)
    return None


def constant_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    tensor = constant_tensor(before_casts(value))
    return None if tensor is None else tuple(tensor.shape.numpy())


def before_casts(value: ir.Value | None) -> ir.Value | None:
    """The value before any change of type."""
    while value and (node := value.producer()):
        if node.op_type not in ("Cast", "CastLike", "DequantizeLinear", "Identity"):
            break
        value = node.inputs[0]
    return value


def with_types(model: ir.Model) -> ir.Model:
    """The model or, if it declares the type of no inner value, a copy with those that ONNX infers."""
    if any(value.type and not value.is_graph_output() for node in model.graph for value in node.outputs):
        return model
    return ShapeInferencePass(strict_mode=False)(files.working_copy(model)).model


def may_be_tensor_of(value: ir.Value, dtype: ir.DataType) -> bool:
    """A value without a declared type is a tensor, unless its op can make something else."""
    if value.type is not None:
        return value.type == ir.TensorType(dtype)
    op = node.op_type if (node := value.producer()) else ""
    return not re.search("Sequence|Optional|ZipMap", op) and op not in ("Identity", "If", "Loop")


class Tape:
    """Collects new nodes, under names that no model uses."""

    def __init__(self, label: str) -> None:
        self._label = label
        self.nodes: list[ir.Node] = []

    def add(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.add_many(1, op_type, *inputs, **attributes)[0]

    def add_many(
        self, count: int, op_type: str, *inputs: ir.Value | None, **attributes: Any
    ) -> list[ir.Value]:
        """A node with so many results."""
        results = [ir.Value(name=f"{self._label}_{next(_serial)}") for _ in range(count)]
        self.nodes.append(ir.node(op_type, inputs, attributes, outputs=results, name=results[0].name))
        return results

    def constant(self, array: Array) -> ir.Value:
        return self.add("Constant", value=ir.tensor(array))

    def fail_if_any(self, condition: ir.Value) -> None:
        """A true element indexes past the end of a table, and the runtime's error shows the label."""
        table = self.constant(np.zeros(1, np.float32))
        self.add("Gather", table, self.add("Cast", condition, to=ir.DataType.INT64))

    def insert_after(self, node: ir.Node) -> None:
        assert node.graph is not None
        node.graph.insert_after(node, self.nodes)

    def replace(self, node: ir.Node, *results: ir.Value) -> None:
        """The results take the names and places of the node's."""
        assert node.graph is not None
        for old, new in zip(node.outputs, results, strict=True):
            new.name, new.type, new.shape = old.name or new.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.insert_after(node)
        node.graph.remove(node, safe=True)
