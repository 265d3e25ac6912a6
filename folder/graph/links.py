"""Constant-time edits of onnx_ir's use lists.

onnx_ir's own methods copy a node's inputs or a graph's outputs on each call, which is quadratic on a wide
Concat or a model with many outputs. These are the only writes to its private fields.
"""

from __future__ import annotations

from typing import Any

import onnx_ir as ir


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
