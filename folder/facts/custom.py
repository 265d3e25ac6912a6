"""What a user knows of an op that folder does not."""

import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from folder.errors import UsageError
from folder.facts import fact as facts
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.outcomes import Undecided
from folder.symbolic.dims import Dim, Poly


@dataclass(frozen=True)
class CustomOp:
    """An op named `domain::Name`. Each function gets the inputs by position and the attributes by name.

    `evaluate` takes arrays and gives an array, a tuple of them, or None to decline.
    `shape` takes `Value`s and gives `(dtype, shape)`, or a list of such pairs; None is an unknown dim.
    """

    op: str
    _: KW_ONLY
    evaluate: Callable[..., Any] | None = None
    shape: Callable[..., Any] | None = None

    def infer(self, node: Node) -> list[Fact]:
        if self.shape is None:
            return []
        try:
            answer = self.shape(*node.inputs, **node.attributes) or []
            pairs = answer if not answer or isinstance(answer[0], tuple | list) else [answer]
            return [_fact(node, dtype, shape) for dtype, shape in pairs]
        except Undecided:
            return []
        except Exception as error:
            raise UsageError(f"the shape function of {self.op} failed on {node}: {error!r}") from error


def _fact(node: Node, dtype: Any, shape: Any) -> Fact:
    def dim(size: Any) -> Dim:
        if isinstance(size, Poly):
            return size
        return node.fresh() if size is None or size < 0 else operator.index(size)

    element = ir.DataType(dtype) if isinstance(dtype, int) else ir.DataType.from_numpy(np.dtype(dtype))
    return facts.tensor(element, None if shape is None else map(dim, shape))


def infer_custom(node: Node) -> list[Fact]:
    described = (each for each in node.options.extra_rules if isinstance(each, CustomOp))
    return next((each.infer(node) for each in described if each.op == node.op), [])
