"""Runs Fourier transforms in float64.

In float32 ONNX Runtime's lose two or three digits, and a rewrite that keeps them would be blamed for that.
"""

import onnx_ir as ir

from folder.checking.graphs import Tape, all_nodes

_SIGNALS = {"DFT": (0,), "STFT": (0, 2)}  # the places of their float operands


def widen_transforms(model: ir.Model) -> bool:
    """Says whether there was one."""
    nodes = [node for node in all_nodes(model) if not node.domain and node.op_type in _SIGNALS]
    for node in nodes:
        tape = Tape("folder_transform")
        inputs = [
            tape.add("Cast", x, to=ir.DataType.DOUBLE) if x and place in _SIGNALS[node.op_type] else x
            for place, x in enumerate(node.inputs)
        ]
        wide = tape.add(node.op_type, *inputs)
        tape.nodes[-1].attributes.update(node.attributes)
        tape.replace(node, tape.add("CastLike", wide, node.inputs[0]))
    return bool(nodes)
