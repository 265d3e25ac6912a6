"""A model's record of what was done to its interface. The check does the same to the original."""

import contextlib
import json
from typing import Any, Literal, NamedTuple, TypeAlias

import onnx_ir as ir

SURGERY_KEY = "folder.surgery"

# "inputs" has the type and shape of each new input, "rename" the new name of each old one, and "batch" the
# fields of a `Batch`. Each speaks in the names that held at its time.
Kind: TypeAlias = Literal["inputs", "rename", "batch"]
Operation: TypeAlias = tuple[str, dict[str, Any]]


NEW_AXIS = -1


class Batch(NamedTuple):
    """A size that was replaced, and the axis along which each input and output now has the samples."""

    old: int
    new: int | str
    inputs: dict[str, int]
    outputs: dict[str, int | None]  # None if all samples share it, and `NEW_AXIS` if it was squeezed


def operations(model: ir.Model) -> list[Operation]:
    with contextlib.suppress(ValueError, TypeError, RecursionError):  # any tool may write there
        return [
            (kind, dict(detail)) for kind, detail in json.loads(model.metadata_props.get(SURGERY_KEY, ""))
        ]
    return []


def new_names(model: ir.Model) -> dict[str, str]:
    """What each name has become, through all renamings."""
    names: dict[str, str] = {}
    for detail in (detail for kind, detail in operations(model) if kind == "rename"):
        names = detail | {old: detail.get(new, new) for old, new in names.items()}
    return names


def record(model: ir.Model, kind: Kind, detail: dict[str, Any]) -> None:
    model.metadata_props[SURGERY_KEY] = json.dumps(
        [*operations(model), (kind, detail)], separators=(",", ":")
    )
