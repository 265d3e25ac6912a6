"""A rule's operands as one opset's schema wants them: which are inputs, which attributes."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from folder import files
from folder.facts.outcomes import known, require
from folder.facts.value import Value
from folder.ops.schemas import Signature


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
    while len(inputs) > signature.schema.min_input and inputs[-1] is None:
        inputs.pop()
    require(signature.takes(inputs))
    return inputs, attributes


def respelled_operands(
    old: Signature,
    new: Signature,
    inputs: list[Any],
    attributes: Mapping[str, Any],
    changes: Mapping[str, Any],
) -> tuple[list[Any], dict[str, Any]]:
    """A node's operands for another version of its op. One that this lacks must have its default."""
    is_alike = len(old.positions) == len(new.positions)  # then the inputs have at most been renamed
    leading = len(inputs) if is_alike else 1
    named = {**attributes, **dict(list(zip(old.positions, inputs, strict=False))[leading:])}
    named |= {
        name: named.pop(was) for name in new.positions if (was := old.attribute_name(name)) and was in named
    }
    named |= changes
    for name in [name for name in named if name not in new.positions and not new.attribute_name(name)]:
        require(named.pop(name) in (None, old.defaults.get(name)))
    return inputs[:leading], named


def _attribute(signature: Signature, name: str, operand: Any) -> ir.Attr:
    kind = ir.AttributeType(signature.schema.attributes[name].type.value)  # type: ignore[attr-defined]
    if isinstance(operand, Value):
        is_list = kind in (ir.AttributeType.INTS, ir.AttributeType.FLOATS)
        operand = operand.array.ravel().tolist() if is_list else operand.scalar
    elif kind is ir.AttributeType.TENSOR:
        operand = files.tensor_of(operand)
    return ir.Attr(name, kind, operand)
