"""Ops that the spec defines by a function. Many a function overflows or rounds where its op does not."""

from folder.rewriting import (
    FLOATS,
    Builder,
    Node,
    Replacement,
    lowering,
    op,
    require,
)

# Only these are known to be their ops.
_EXACT_FUNCTIONS = "CenterCropPad"
_CLOSE_FUNCTIONS = """CausalConvWithState GeGLU Gelu GroupedMatMul LinearAttention Mish
    NegativeLogLikelihoodLoss RMSNormalization SoftmaxCrossEntropyLoss SwiGLU Swish"""


@lowering(op(*_EXACT_FUNCTIONS.split()))
def expand_exact_function(build: Builder, node: Node) -> Replacement:
    """An op that only moves elements is the function that the spec defines it by."""
    return build.expand(node)


@lowering(op(*_CLOSE_FUNCTIONS.split()), inexact=True)
def expand_function(build: Builder, node: Node) -> Replacement:
    """Some other ops, such as Gelu or RMSNormalization, are their functions but for rounding."""
    require(node[0].dtype in FLOATS)
    return build.expand(node)
