"""Makes a CPU round every float16 value, as a GPU does.

ONNX Runtime computes an op that has no float16 kernel in float32, and drops the casts between two such ops.
It does the same to a lone op that has a kernel, but two of those in a row keep their type.
"""

import onnx_ir as ir

from folder.checking.graphs import Tape, all_nodes, may_be_tensor_of
from folder.checking.running.staging import cast_interface
from folder.ops.types import FLOAT16
from folder.options import DTYPE_KEY


def as_on_a_gpu(original: ir.Model, converted: ir.Model) -> bool:
    """The converted model also takes and gives the original's types."""
    dtypes = {value.name: value.dtype for value in (*original.graph.inputs, *original.graph.outputs)}
    is_cast = cast_interface(converted, lambda value: dtypes.get(value.name))
    return round_every_value(converted) if converted.metadata_props.get(DTYPE_KEY) == "float16" else is_cast


def round_every_value(model: ir.Model) -> bool:
    for node in all_nodes(model):
        tape = Tape("folder_rounded")
        for value in node.outputs:
            if value.uses() and node.op_type != "Constant" and may_be_tensor_of(value, FLOAT16):
                readers = list(value.uses())
                rounded = tape.add("Identity", tape.add("Identity", value))
                for reader, position in readers:
                    reader.replace_input_with(position, rounded)
        tape.insert_after(node)
    return True
