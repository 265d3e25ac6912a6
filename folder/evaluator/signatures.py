"""What an op's schema asks of a node, and the attributes that it fills in."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import onnx
from onnx.defs import OpSchema

from folder.evaluator.arrays import Array, DType
from folder.evaluator.limits import require

# Before opset 7, broadcasting followed other rules.
_OPSETS = {
    "": range(7, onnx.defs.onnx_opset_version() + 1),
    "ai.onnx.ml": range(1, onnx.defs.onnx_ml_opset_version() + 1),
}
_TYPE_NAMES = {
    np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)): f"tensor({name.lower()})"
    for name, code in onnx.TensorProto.DataType.items()
    if code != onnx.TensorProto.UNDEFINED
}

# Attributes that are 0 or 1. Some runtimes read a 2 as true and others as false.
_FLAGS = {
    *("align_corners", "allowzero", "antialias", "ceil_mode", "center_point_box", "count_include_pad"),
    *("detect_negative", "detect_positive", "exclude_outside", "exclusive", "fmod", "input_forget"),
    *("interleaved", "inverse", "is_case_sensitive", "is_causal", "keepdims", "largest", "layout"),
    *("linear_before_reset", "noop_with_empty_axes", "onesided", "periodic", "reverse", "saturate"),
    *("select_last_index", "sorted", "storage_order", "training_mode", "upper"),
}


class Signature:
    def __init__(self, schema: OpSchema) -> None:
        declared = schema.attributes
        self.schema = schema
        self.defaults = {
            name: _plain(onnx.helper.get_attribute_value(attribute.default_value))
            for name, attribute in declared.items()
            if attribute.default_value.type
        }
        self._known = frozenset(declared)
        self._required = frozenset(name for name, attribute in declared.items() if attribute.required)
        self._input_counts = range(schema.min_input, schema.max_input + 1)
        self._output_counts = range(schema.min_output, schema.max_output + 1)
        self._parameters = schema.inputs
        self._accepted: set[tuple[DType | None, ...]] = set()

    def check(
        self, attributes: Mapping[str, object], inputs: Sequence[Array | None], output_count: int
    ) -> None:
        """Declines a node that a runtime would refuse to load, or might read in its own way."""
        require(self._required <= attributes.keys() <= self._known and output_count in self._output_counts)
        require(all(value in (0, 1) for name, value in attributes.items() if name in _FLAGS))
        dtypes = tuple(None if array is None else array.dtype for array in inputs)
        if dtypes not in self._accepted:
            self._check_types(dtypes)
            self._accepted.add(dtypes)

    def _check_types(self, dtypes: Sequence[DType | None]) -> None:
        require(len(dtypes) in self._input_counts)
        bound: dict[str, DType] = {}
        for position, dtype in enumerate(dtypes):
            parameter = self._parameters[min(position, len(self._parameters) - 1)]
            if dtype is None:
                require(parameter.option == OpSchema.FormalParameterOption.Optional)
            else:
                require(_TYPE_NAMES.get(dtype) in parameter.types)
                require(bound.setdefault(parameter.type_str, dtype) == dtype)


@cache
def find_signature(domain: str, op_type: str, opset: int) -> Signature:
    require(opset in _OPSETS.get(domain, ()) and onnx.defs.has(op_type, opset, domain))
    schema = onnx.defs.get_schema(op_type, opset, domain)
    require(not schema.deprecated)
    return Signature(schema)


def _plain(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value
