"""What a model remembers of where it came from, in `model.meta`."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

ORIGIN = "folder.origin"
TRAINING_INFO = "folder.training_info"  # serialized TrainingInfoProtos
QUANTIZATION = "quant_parameter_tensor_names"  # in `value.meta`, under onnx_ir's own key


@dataclass(frozen=True)
class Origin:
    """The files that a model was read from."""

    path: Path | None = None
    data_files: tuple[Path, ...] = ()
    size: int | None = None


def origin_of(model: ir.Model) -> Origin:
    origin: Origin = model.meta.get(ORIGIN, Origin())
    return origin


def source_size(model: ir.Model) -> int | None:
    """The bytes of the model's file and its data files, or None if `load` did not read it."""
    return origin_of(model).size


def has_training_info(model: ir.Model) -> bool:
    """Whether the model carries training graphs. They are kept as they are, and refer to values by name."""
    return bool(model.meta.get(TRAINING_INFO))
