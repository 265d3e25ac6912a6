"""A rule's operands as one opset's schema wants them: which are inputs, which attributes, of what types."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnx.defs import OpSchema

from folder import files
from folder.facts.outcomes import known, require
from folder.facts.views import Value
from folder.ops.schemas import Signature


def formal_input(signature: Signature, index: int) -> OpSchema.FormalParameter:
    formals = signature.schema.inputs
    return formals[min(index, len(formals) - 1)]


def accepts_types(signature: Signature, values: Sequence[Value | None]) -> bool:
    """Whether the schema allows each input's type, as far as that is known."""
    typed = ((index, value.fact.dtype) for index, value in enumerate(values) if value is not None)
    return all(_type_name(dtype) in _allowed_types(signature.schema, i) for i, dtype in typed if dtype)


def _type_name(dtype: ir.DataType) -> str:
    return f"tensor({dtype.name.lower()})"


@functools.cache
def _allowed_types(schema: OpSchema, index: int) -> frozenset[str]:
    return frozenset(schema.inputs[min(index, len(schema.inputs) - 1)].types)


def sorted_operands(
    signature: Signature, inputs: list[Any], named: Mapping[str, Any]
) -> tuple[list[Any], list[ir.Attr]]:
    """Each named operand as an input or an attribute, whichever this opset wants."""
    attributes = []
    for name, operand in named.items():
        if (position := signature.positions.get(name)) is not None:
            inputs += [None] * (position + 1 - len(inputs))
            inputs[position] = operand
        elif operand is not None:
            attributes.append(_attribute(signature, known(signature.attribute_name(name)), operand))
    schema = signature.schema
    while len(inputs) > schema.min_input and inputs[-1] is None:
        inputs.pop()
    require(schema.min_input <= len(inputs) <= schema.max_input)
    missing = (schema.inputs[index] for index in range(schema.min_input) if inputs[index] is None)
    require(all(formal.option == OpSchema.FormalParameterOption.Optional for formal in missing))
    return inputs, attributes


def _attribute(signature: Signature, name: str, operand: Any) -> ir.Attr:
    kind = ir.AttributeType(signature.schema.attributes[name].type.value)  # type: ignore[attr-defined]
    if isinstance(operand, Value):
        is_list = kind in (ir.AttributeType.INTS, ir.AttributeType.FLOATS)
        operand = operand.array.ravel().tolist() if is_list else operand.scalar
    elif kind is ir.AttributeType.TENSOR:
        operand = files.tensor_of(operand)
    return ir.Attr(name, kind, operand)
