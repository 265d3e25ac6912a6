"""Reads the names of ops and types, and phrases such as "Slice with computed starts"."""

import functools
import re

import numpy as np
import onnx
from onnx_ir import DataType

from folder.errors import UsageError
from folder.facts.infer.contrib import IN_DEFAULT_DOMAIN
from folder.facts.node import Node
from folder.facts.outcomes import known
from folder.facts.value import Value
from folder.ops.schemas import standard_ops
from folder.options.suggestions import no_such
from folder.targets.forms import Test, tests_of
from folder.targets.target import Form, data_type

_TYPES = {"float32": DataType.FLOAT, "float64": DataType.DOUBLE} | {x.name.lower(): x for x in DataType if x}
_WORDS = (onnx.defs.OpSchema.AttrType.STRING, onnx.defs.OpSchema.AttrType.STRINGS)
# An old onnx does not know these.
_RECENT_OPS = ("Attention", "RMSNormalization", "RotaryEmbedding", "Swish", "TensorScatter")
_TEST_STARTS = ("above", "by", "from", "in", "of", "other", "outside", "over", "that", "with", "without")
_GENERAL = (
    *("of TYPE", "of rank N", "above rank N", "from opset N", "with several outputs", "with OPERAND"),
    *("with OPERAND=VALUE", "with computed OPERAND", "with more than N operands", "with more than N results"),
)


def type_named(text: str) -> DataType:
    if (dtype := _TYPES.get(text.lower())) is None:
        raise no_such("type", text, _TYPES)
    return dtype


@functools.cache
def _ops() -> dict[str, str]:
    return {op.lower(): op for op in sorted((*standard_ops(), *_RECENT_OPS, *IN_DEFAULT_DOMAIN))}


def op_named(text: str) -> str:
    """In any case, if it is a standard one. `domain::*` stands for all the ops of a domain."""
    if text.isascii() and onnx.defs.has(text):  # to list all ops would slow every start
        return text
    name = text.lower().removeprefix("ai.onnx::").removeprefix("onnx::")
    if "::" in name:
        return text
    if name not in _ops():
        raise no_such("op", text, _ops().values())
    return _ops()[name]


@functools.cache
def forms_named(phrase: str) -> tuple[Form, ...]:
    """One or more ops, and perhaps the words of a test."""
    names = re.split(r"[\s,]+", phrase.strip(" ,"))
    count = next((n for n, word in enumerate(names) if n and word.lower() in _TEST_STARTS), len(names))
    words = " ".join(re.split(r"[\s,]+", phrase.strip(" ,"), maxsplit=count)[count:])
    return tuple(_form(op_named(name), " ".join(words.split())) for name in names[:count])


def _is_count(word: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", word))


def _form(op: str, words: str) -> Form:
    if not words:
        return Form(op)
    if (test := tests_of(op).get(words)) is not None:
        return Form(op, words, test)
    match words.replace("=", " = ").split():
        case ["of", name] if name.lower() in _TYPES:
            dtype = type_named(name)
            return Form(op, words, lambda node: known(data_type(node)) is dtype, types=frozenset([dtype]))
        case ["of" | "above" as relation, "rank", rank] if _is_count(rank):
            ranks = range(int(rank), int(rank) + 1) if relation == "of" else range(int(rank) + 1, 2**31)
            return Form(op, words, lambda node: node[0].rank in ranks)
        case ["with", "more", "than", count, "operands" | "results" as side] if _is_count(count):
            return Form(
                op, words, lambda node: len(node.outs if side == "results" else node.ins) > int(count)
            )
        case ["from", "opset", first] if _is_count(first):
            return Form(op, words, lambda node: node.opset >= int(first))
        case ["with", "several", "outputs"]:
            return Form(op, words, lambda node: any(x.read_count or x.is_given for x in node.outs[1:]))
        case ["with", "computed", name]:
            return Form(op, words, _is_computed(_operand(op, name)))
        case ["with", name]:
            return Form(op, words, _is_set(_operand(op, name)))
        case ["with", name, "=", *value] if value:
            return Form(op, words, _equals(op, _operand(op, name), "".join(value).strip("'\"[]()")))
    raise no_such(f"form of {op}", words, [*tests_of(op), *_GENERAL])


def _operand(op: str, name: str) -> str:
    """An input or an attribute, by its name in the schema. One of another domain cannot be checked."""
    if onnx.defs.has(op):
        schema = onnx.defs.get_schema(op)
        if name not in (names := [*schema.attributes, *(each.name for each in schema.inputs)]):
            raise no_such(f"operand of {op}", name, names)
    return name


def _equals(op: str, name: str, text: str) -> Test:
    """One number stands for every entry of a list, as in `strides=2`."""
    try:
        wanted = np.array(text.split(","), np.float32)  # as attributes are stored
    except ValueError:
        wanted = None
    if onnx.defs.has(op):
        attribute = onnx.defs.get_schema(op).attributes.get(name)
        takes_word = attribute is not None and attribute.type in _WORDS
        if takes_word != (wanted is None):
            raise UsageError(f"{name} of {op} takes {'a word' if takes_word else 'numbers'}, not {text!r}")

    def test(node: Node) -> bool:
        if (given := node.get(name)) is None:
            return False
        entries = np.ravel(given.array if isinstance(given, Value) else given)
        if wanted is None or entries.dtype.kind in "OSU":
            return ",".join(map(str, entries)).lower() == text.lower()
        fits = entries.size > 0 and wanted.size in (1, entries.size)
        return fits and bool((entries.astype(np.float32) == wanted).all())

    return test


def _is_computed(name: str) -> Test:
    return lambda node: (value := node.input(name)) is not None and not value.is_constant


def _is_set(name: str) -> Test:
    """Whether it is given, and not as what it would be anyway."""

    def test(node: Node) -> bool:
        given, default = node.get(name), node.signature and node.signature.defaults.get(name)
        if name in ("dilations", "strides"):
            return any(step != 1 for step in given or ())
        return isinstance(given, Value) or given not in (None, default)

    return test
