"""A model's record of what was done to its interface. The check does the same to the original."""

import contextlib
import json
from typing import Any, Literal, TypeAlias

import onnx_ir as ir

SURGERY_KEY = "folder.surgery"

# "inputs" has the type and shape of each new input, "rename" the new name of each old one, and "batch" the
# fields of a `Batch`. Each speaks in the names that held at its time.
Kind: TypeAlias = Literal["inputs", "rename", "batch"]
Operation: TypeAlias = tuple[str, dict[str, Any]]


def operations(model: ir.Model) -> list[Operation]:
    with contextlib.suppress(ValueError, TypeError, RecursionError):  # any tool may write there
        return [
            (kind, dict(detail)) for kind, detail in json.loads(model.metadata_props.get(SURGERY_KEY, ""))
        ]
    return []


def record(model: ir.Model, kind: Kind, detail: dict[str, Any]) -> None:
    model.metadata_props[SURGERY_KEY] = json.dumps(
        [*operations(model), (kind, detail)], separators=(",", ":")
    )
