"""Of options that were given for several models, those that speak of names which a model has."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from folder.options import Options, values
from folder.options.assumptions import parse_assumption
from folder.options.suggestions import no_such
from folder.precision.sparing import Spared, is_op_type
from folder.run import cutting, pins, surgery
from folder.run.renaming import dim_names

# What each option names.
_NAMED = {
    "input_shapes": "input",
    "values": "input",
    "present": "input",
    "absent": "input",
    "dims": "dim",
    "assume": "dim",
    "slices": "output",
    "rename": "input, output or dim",
    "inputs": "value",
    "outputs": "value",
    "keep": "value",
}


class Vocabulary:
    """The names that options may use for one model. An empty one stands for a sole input or output."""

    def __init__(self, model: ir.Model, options: Options) -> None:
        graph = model.graph
        inner = [value.name or "" for value in cutting.all_values(graph)]
        cuts = [
            [name for name in _parts(texts, inner) if name in inner]
            for texts in (options.inputs, options.outputs)
        ]
        self.required = [value.name or "" for value in graph.inputs if not value.is_initializer()]
        inputs = [
            *(value.name or "" for value in graph.inputs),
            *cuts[0],
            *values.recorded(model.metadata_props),
        ]
        outputs = cuts[1] or [value.name or "" for value in graph.outputs]
        pins.record_dims(model, {})
        shapes = (shape for name, shape in options.input_shapes.items() if name in inputs or not name)
        given = [size for shape in shapes for size in shape if isinstance(size, str)]
        dims = [*pins.dim_names(graph), *given, *graph.meta[pins.DIMS_KEY]]
        renamed = surgery.new_names(model)
        self.spared = {k for k, nodes in Spared.of(model, options.keep_float32).patterns.items() if nodes}
        found = {
            "input": [*inputs, *[""] * (len(self.required) == 1)],
            "output": [*outputs, *[""] * (len(outputs) == 1)],
            "dim": dims,
            "input, output or dim": [*inputs, *outputs, *dims, *dim_names(graph.outputs), *renamed],
            "value": inner if options.inputs or options.outputs or options.keep else [],
        }
        self.names = {
            kind: {*names, *(new for old, new in options.rename.items() if old in names and kind != "value")}
            for kind, names in found.items()
        }


def applicable(options: Options, vocabularies: Sequence[Vocabulary]) -> list[dict[str, Any]]:
    """The keywords for each model. An entry that fits none is refused."""
    keywords: list[dict[str, Any]] = [{} for _ in vocabularies]
    for option, kind in _NAMED.items():
        given, owned = getattr(options, option), [each.names[kind] for each in vocabularies]
        every = sorted(set[str]().union(*owned) - {""})
        entries = list(_parts(given, every) if kind == "value" else given)
        needs = {
            text: parse_assumption(text, every).names if option == "assume" else {text} for text in entries
        }
        for names in (names for names in needs.values() if owned and not any(names <= own for own in owned)):
            raise no_such(kind, min(names.difference(every) or names), every)
        for each, own in zip(keywords, owned, strict=True):
            kept = [text for text in entries if needs[text] <= own]
            each[option] = {name: given[name] for name in kept} if isinstance(given, dict) else kept
    # A rule may make a standard op, and a pattern that matches nothing is each model's to refuse.
    particular = {text for each in vocabularies for text in each.spared if not is_op_type(text)}
    for each, vocabulary in zip(keywords, vocabularies, strict=True):
        foreign = particular - vocabulary.spared
        each["keep_float32"] = [text for text in options.keep_float32 if text not in foreign]
    return keywords


def _parts(texts: Sequence[str], names: Collection[str]) -> Iterator[str]:
    return (name for text in texts for name in cutting.parts(text, names))
