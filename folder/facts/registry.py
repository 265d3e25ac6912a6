"""The table of hand-written inference, by op."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from folder.facts.fact import Fact
from folder.facts.node import Node

Inference: TypeAlias = Callable[[Node], Fact | Sequence[Fact]]
F = TypeVar("F", bound=Inference)

INFERENCE: dict[str, Inference] = {}


def infers(*ops: str) -> Callable[[F], F]:
    """Registers the function that gives the outputs' facts. If it is `Undecided`, ONNX's own is asked."""

    def register(function: F) -> F:
        INFERENCE.update(dict.fromkeys(ops, function))
        return function

    return register
