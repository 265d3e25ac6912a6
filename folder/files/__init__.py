"""Model files: loading, validation and saving, with weights left on disk.

`load`, `from_proto` and `working_copy` give the same kind of model:

- It is valid, and every graph and function body is sorted. A sorted graph keeps its order.
- A subgraph output that named a value of an outer graph is the output of a new Identity node.
- Names are unique within a graph. A subgraph may reuse a name of another graph.
- The opset import "ai.onnx" is spelled "".
- An initializer has its tensor's type and shape, unless it is also an input, whose declared ones it keeps.
- A sparse initializer, or a `sparse_value` attribute (of type TENSOR), is a `SparseTensor`.
- A type that onnx_ir cannot hold, such as a map, is a `VerbatimType`.
- Equal frozen shapes, and equal attributes of numbers or strings, may be one object: replace, never edit.
"""

from folder.files.loading import from_proto, load, working_copy
from folder.files.origin import has_training_info, source_size
from folder.files.payloads import (
    dims_of,
    fingerprint,
    head,
    literal,
    read_array,
    same_contents,
    stored_bytes,
    tensor_of,
)
from folder.files.saving import Saved, save, to_proto
from folder.files.tensors import SparseTensor
from folder.files.value_types import VerbatimType
