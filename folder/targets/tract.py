"""tract, which works out every size as a formula of its own as it loads a model."""

from dataclasses import replace

from folder.facts.node import Node
from folder.ops.types import FLOAT16
from folder.symbolic.dims import all_terms
from folder.targets.onnxruntime import PLAIN
from folder.targets.target import Form, whole


def _has_two_symbols(flatten: Node) -> bool:
    return sum(not isinstance(size, int) for size in flatten[0].shape) > 1


def _divides_by_a_sum(reshape: Node) -> bool:
    entries, shape = reshape[1].fact.elements or (), reshape.result.fact.shape or ()
    pairs = zip(entries, shape, strict=False)
    return -1 in entries and any(len(list(all_terms(size))) > 1 for entry, size in pairs if entry != -1)


def _lacks_a_state(layer: Node) -> bool:
    """It makes the zeros as it loads the model, and crashes if it cannot count them."""
    states = ("initial_h", "initial_c")[: 1 + (layer.op == "LSTM")]
    return not all(map(layer.has, states)) and not isinstance(layer[0].shape[1 - layer.int("layout", 0)], int)


TARGET = replace(
    PLAIN,
    name="tract",
    tried="tract 0.23",
    lacks=(
        *whole("RotaryEmbedding"),
        Form("Flatten", "of two dynamic sizes", _has_two_symbols),
        Form("Reshape", "with a -1 beside a sum of sizes", _divides_by_a_sum),
    ),
    avoids=(
        *PLAIN.avoids,
        Form("Gemm", "of float16", lambda node: node[0].dtype is FLOAT16),
        *(
            Form(op, "of a dynamic batch with no initial state", _lacks_a_state)
            for op in ("RNN", "GRU", "LSTM")
        ),
    ),
    takes_value_info=False,  # it refuses a size that it has not found itself
)
