"""The three ways in: a file, a ModelProto, and an onnx_ir model."""

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from folder.errors import ModelError
from folder.files.decode import decode_model
from folder.files.decode_tensors import TensorDecoder, check_fit
from folder.files.encode import without_weights
from folder.files.external import DataFolder
from folder.files.formats import parse_text, text_format_of
from folder.files.namespaces import check_names
from folder.files.origin import ORIGIN, Origin
from folder.files.recognize import looks_like
from folder.files.scan import Cutout, cut_weights
from folder.files.storage import DiskFile, Extent, quoted
from folder.files.structure import too_deep
from folder.files.tensors import LARGE, Borrowed, raw_data


def load(path: str | os.PathLike[str]) -> ir.Model:
    """Read a model. Its weights stay in its files, which must not change while the model is in use."""
    path = Path(path)
    source = _model_file(path)
    folder = DataFolder(path.absolute().parent, path)
    try:
        proto, cuts = _parse(source, path)
        model = decode_model(proto, TensorDecoder(folder.locate, cuts))
    except RecursionError as error:
        raise too_deep() from error
    except DecodeError as error:
        raise too_deep() if "MaxDepth" in str(error) else _not_a_model(source, path) from error
    size = sum({file.path: file.size for file in (source, *folder.files)}.values())
    model.meta[ORIGIN] = Origin(path.absolute(), folder.paths, size)
    return model


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """A model that reads its weights from `proto`, and never changes it."""
    return decode_model(proto, TensorDecoder(_refuse_external_data))


def working_copy(
    model: ir.Model, edit: Callable[[onnx.ModelProto], onnx.ModelProto] = lambda same: same
) -> ir.Model:
    """A copy to edit freely. It reads its weights from the original's tensors, and never changes them.

    It has all that a file would hold, and `model.meta`; the `meta` of nodes and values is left behind.
    `edit` may change the copy as a proto that lacks the weights.
    """
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        check_names(graph)
    serialized, weights = without_weights(model, from_size=0)
    folders: dict[str, DataFolder] = {}

    def locate(proto: onnx.TensorProto, needed: int) -> bytes | Extent | Borrowed:
        return _borrow(weights[int(proto.external_data[0].value)], needed, folders)

    copy = decode_model(edit(onnx.ModelProto.FromString(serialized)), TensorDecoder(locate))
    copy.meta[ORIGIN] = Origin(data_files=tuple(path for folder in folders.values() for path in folder.paths))
    copy.meta.update(model.meta)
    return copy


def _borrow(
    tensor: ir.TensorProtocol, needed: int, folders: dict[str, DataFolder]
) -> bytes | Extent | Borrowed:
    if isinstance(tensor, ir.ExternalTensor):  # Its own reads keep a descriptor and a mapping for good.
        base = os.fspath(tensor.base_dir)
        if base not in folders:
            folders[base] = DataFolder(Path(base).absolute())
        return folders[base].extent(
            os.fspath(tensor.location), tensor.offset or 0, tensor.length or 0, needed
        )
    if isinstance(tensor, ir.serde.TensorProtoTensor):
        return TensorDecoder(_refuse_external_data).raw(tensor.raw, tensor.dtype, tensor.shape.numpy())
    if isinstance(tensor, ir.Tensor) and isinstance(tensor.raw, np.ndarray):
        check_fit(tensor.raw.size, tensor.size, "elements", tensor.shape.numpy())
    return Borrowed(tensor) if needed >= LARGE else bytes(raw_data(tensor)[:])


def _refuse_external_data(proto: onnx.TensorProto, needed: int) -> NoReturn:
    raise ModelError("its data is in a file that a ModelProto cannot locate; load it, or use optimize_file")


def _model_file(path: Path) -> DiskFile:
    try:
        status = path.stat()
    except OSError as error:
        raise ModelError(f"cannot read {quoted(path)}: {error.strerror}") from error
    if stat.S_ISDIR(status.st_mode):
        raise ModelError(f"{quoted(path)} is a directory, not a model file")
    if not stat.S_ISREG(status.st_mode):
        raise ModelError(f"{quoted(path)} is not a regular file")
    if not status.st_size:
        raise ModelError(f"{quoted(path)} is empty")
    return DiskFile(path.resolve(), status)


def _parse(source: DiskFile, path: Path) -> tuple[onnx.ModelProto, list[Cutout]]:
    if name := text_format_of(path):
        return parse_text(Extent(source, 0, source.size)[:], name, path), []
    serialized, cuts = cut_weights(source)
    proto = onnx.ModelProto.FromString(serialized)
    if not proto.HasField("graph"):
        raise _not_a_model(source, path)
    if not proto.opset_import and proto.ir_version >= 3:  # The imports follow the graph in a file.
        raise ModelError(f"{quoted(path)} imports no opset; it may be truncated")
    return proto, cuts


def _not_a_model(source: DiskFile, path: Path) -> ModelError:
    kind = looks_like(Extent(source, 0, source.size)[:256])
    return ModelError(f"{quoted(path)} is not an ONNX model" + (f": it looks like {kind}" if kind else ""))
