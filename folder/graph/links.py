"""All access to the private parts of onnx_ir, which is why pyproject.toml pins it.

Its own methods copy a value's uses, a node's inputs or a graph's outputs on each call, which is quadratic on
a much-read value, a wide Concat or a model with many outputs.
"""

from collections.abc import Collection
from typing import Any

import onnx_ir as ir
from onnx_ir._core import TensorBase as TensorBase  # the only base for a tensor class of one's own


def uses(value: ir.Value) -> Collection[tuple[ir.Node, int]]:
    """A live view of the value's readers, each with the position of its input."""
    return value._uses.keys()


def has_meta(value: ir.Value, key: str) -> bool:
    """Asking for `meta` would build an empty store on every value."""
    return key in (value._metadata or ())


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    if node.device_configurations:  # onnx_ir drops the sharding of an input that leaves
        node.replace_input_with(index, value)
        return
    inputs: Any = node._inputs
    if isinstance(inputs, tuple):
        node._inputs = inputs = list(inputs)  # type: ignore[assignment]  # `seal` undoes this
    inputs[index]._remove_usage(node, index)
    inputs[index] = value
    value._add_usage(node, index)


def seal(node: ir.Node) -> None:
    node._inputs = tuple(node._inputs)


def detach(node: ir.Node) -> None:
    """The node stops reading its inputs."""
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._remove_usage(node, index)
    node._inputs = ()


def unlink(node: ir.Node) -> None:
    """The node leaves its graph."""
    if node.graph is not None:
        node.graph._nodes.remove(node)
        node.graph = None


def orphan(value: ir.Value) -> None:
    """The value keeps its readers, and has no producer any more."""
    value._producer = value._index = None
