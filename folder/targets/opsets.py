"""Whether a node means the same, as it stands, in another opset.

Most changes show in the schemas: an op, an operand or a type comes or goes. The others are listed here.
"""

import math
from collections.abc import Callable
from typing import Any

from onnx.defs import OpSchema

from folder.facts.fact import Fact, Kind
from folder.facts.node import Node
from folder.facts.outcomes import Undecided
from folder.ops.schemas import Signature, find_signature
from folder.ops.types import BOOL, FLOATS

NEGATIVE_AXES = 11  # the first opset that has them
# Before it ONNX Runtime's Attention takes the lowest float in a mask for minus infinity.
FIRST_TO_ATTEND_TO_THE_LOWEST = 25
# Experiments that onnx has no schema of any more. Runtimes take them until opset 10.
RETIRED_OPS = ("Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh")
_FIRST_WITHOUT_RETIRED = 10
_FIRST_THAT_COPIES = {Kind.SEQUENCE: 11, Kind.OPTIONAL: 16}  # as an output may have to
_REVIEWED = 29  # of a later version of an op, no more is known than its schema
_SOFTMAXES = "Hardmax LogSoftmax Softmax"


def _is_last_axis(node: Node) -> bool:
    return "axis" in node.attributes and (node.int("axis") == -1 or node.int("axis") == node[0].rank - 1)


def _text_is_not(name: str, *values: str) -> Callable[[Node], bool]:
    return lambda node: node.attributes.get(name) not in values


def _masks_alike(attention: Node) -> bool:
    """The older op has another number for a hidden key, and takes no mask that lacks rows or columns."""
    if len(attention.outputs) > 3 and attention.int("qk_matmul_output_mode") == 2:
        return False
    if (mask := attention.input("attn_mask")) is None or mask.dtype is not BOOL:
        return mask is None
    if attention.opset < FIRST_TO_ATTEND_TO_THE_LOWEST:
        return True
    keys = sum(x.shape[-2] for x in (attention[1], attention.input("past_key")) if x is not None)
    return mask.shape[-2:] == (attention[0].shape[-2], keys)


def _never(_: Node) -> bool:
    return False


# The opset in which these ops changed their meaning or gained one, and the nodes that this does not touch.
_CHANGES: list[tuple[str, int, Callable[[Node], object]]] = [
    ("Max Mean Min Sum", 8, lambda node: node.opset < 8 or len({x.shape for x in node.operands}) == 1),
    ("Scan", 9, _never),
    (
        "Clip",
        11,
        lambda node: node.opset < 11 or node.number("min", -math.inf) <= node.number("max", math.inf),
    ),
    ("Resize", 11, _never),
    ("Resize", 13, _text_is_not("coordinate_transformation_mode", "tf_half_pixel_for_nn")),
    ("DequantizeLinear QuantizeLinear", 13, lambda node: node[1].size == 1),
    (_SOFTMAXES, 13, _is_last_axis),
    ("RoiAlign", 16, _never),
    ("ScatterElements ScatterND", 18, _text_is_not("reduction", "max", "min")),
    ("Split", 18, lambda node: node.has("split")),
    ("AveragePool", 19, _never),  # ONNX Runtime rounds it in another way
    ("Pad", 19, _text_is_not("mode", "wrap")),
    ("Resize", 19, _text_is_not("coordinate_transformation_mode", "half_pixel_symmetric")),
    ("GridSample", 20, lambda node: node.text("mode") == "nearest" and node[0].rank == 4),
    ("DFT", 20, _never),
    ("GroupNormalization", 21, _never),
    ("Attention", FIRST_TO_ATTEND_TO_THE_LOWEST, _masks_alike),
    # ONNX Runtime runs the newer op by the spec's function, which overflows.
    ("ReduceLogSumExp", 28, lambda node: node.opset >= 28),
    ("Mod", 28, lambda node: node.int("fmod") or node[0].dtype not in FLOATS),
    ("Gemm", 29, lambda node: node.opset < 29 or node[0].rank == 2),
    ("HammingWindow MeanVarianceNormalization", 29, _never),
    ("ScatterElements ScatterND", 29, _text_is_not("reduction", "mean")),
]


def is_crossed(change: int, a: int, b: int) -> bool:
    return min(a, b) < change <= max(a, b)


def keeps_its_meaning(node: Node, opset: int) -> bool:
    """Whether the node does the same in `opset`, once its operands stand where that wants them."""
    tests = (
        test for ops, at, test in _CHANGES if node.op in ops.split() and is_crossed(at, node.opset, opset)
    )
    return all(test(node) for test in tests)


def carries_over(node: Node, opset: int) -> bool:
    if node.is_port:
        return not opset < _FIRST_THAT_COPIES.get(node[0].fact.kind, 0) <= node.opset
    if node.raw.domain:
        return True
    own, other = (find_signature("", node.op, each) for each in (node.opset, opset))
    if own is None:
        # An op that a runtime has put in the standard domain.
        return not (node.op in RETIRED_OPS and is_crossed(_FIRST_WITHOUT_RETIRED, node.opset, opset))
    if other is None or other.schema.since_version == own.schema.since_version:
        return other is not None
    if other.schema.deprecated or max(each.schema.since_version for each in (own, other)) > _REVIEWED:
        return False
    try:
        return (
            is_well_formed(node, other)
            and keeps_its_meaning(node, opset)
            and not _lacks_its_axes(node, opset)
        )
    except Undecided:
        return False


def is_well_formed(node: Node, signature: Signature) -> bool:
    """Whether the node has the operands that the signature demands, no others, and of its types."""
    schema, given = signature.schema, node.raw.attributes
    return (
        given.keys() <= signature.defaults.keys()
        and all(name in given for name, each in schema.attributes.items() if each.required)
        and signature.takes(node.inputs)
        and len(node.outputs) <= schema.max_output
        and _has_its_types(node, schema)
    )


def _has_its_types(node: Node, schema: OpSchema) -> bool:
    """As far as they are known."""
    sides: Any = ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
    bound: dict[str, str] = {}
    for values, formals in sides:
        for index, value in enumerate(values):
            formal = formals[min(index, len(formals) - 1)]
            if value is not None and (name := _type_name(value.fact)) is not None:
                is_bound = not formal.is_homogeneous or bound.setdefault(formal.type_str, name) == name
                if name not in formal.types or not is_bound:
                    return False
    return True


def _type_name(fact: Fact) -> str | None:
    if fact.item is not None:
        inner = _type_name(fact.item)
        return inner and f"{'seq' if fact.kind is Kind.SEQUENCE else 'optional'}({inner})"
    return None if fact.dtype is None else f"tensor({fact.dtype.name.lower()})"


def _lacks_its_axes(node: Node, opset: int) -> bool:
    if not opset < NEGATIVE_AXES <= node.opset:
        return False
    names = ("axis", "axes", "scan_input_axes", "scan_output_axes")
    given = (node.attributes.get(name, ()) for name in names)
    return any(axis < 0 for each in given for axis in ([each] if isinstance(each, int) else each))
