"""The two ways out: a file, and a ModelProto."""

import math
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import onnx_ir as ir

from folder.errors import ModelError, UsageError
from folder.files.data_names import chunk_name, data_path_for, named_after
from folder.files.encode import encode_model, keep_inline, without_weights
from folder.files.formats import print_text, text_format_of
from folder.files.loading import load
from folder.files.origin import Origin, origin_of
from folder.files.replace import Contents, FileSwap
from folder.files.scan import take_in
from folder.files.storage import quoted
from folder.files.tensors import LARGE, raw_data
from folder.files.wire import Piece, Rope, Weight, flattened, stream
from folder.options.byte_counts import ceil_size, format_size
from folder.wording import counted

MAX_PROTOBUF = 2**31 - 1
_EXTERNAL_FROM = 1024  # bytes
_SIZE_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_PAGE = 4096
_CACHE_LINE = 64


@dataclass(frozen=True)
class Saved:
    """What `save` wrote: `size` counts the model and its data files."""

    size: int
    data_files: tuple[Path, ...]
    notes: tuple[str, ...]


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with every weight inside it. Each is copied in once, so it may pass 2 GB."""
    serialized, weights = without_weights(model, from_size=LARGE)
    proto = onnx.ModelProto.FromString(serialized)
    if weights:
        take_in(proto, lambda tensor: bytes(raw_data(weights[int(tensor.external_data[0].value)])[:]))
    return proto


def save(
    model: ir.Model,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
    max_data_file: int | None = None,
    before_replacing: Callable[[Saved], None] = lambda _: None,
) -> Saved:
    """Write the model, in the format of the path's extension; on failure the old files stay.

    Weights go to a data file if `external_data` is true. None follows the input, up to 2 GB.
    With `max_data_file` they go to as many as it takes, none of more bytes than that.
    `before_replacing` runs once the new files are complete; if it raises, the old ones stay too.
    After a model has replaced its own files, its weights can no longer be read.
    """
    path, origin = Path(path), origin_of(model)
    if max_data_file is not None and external_data is False:
        raise UsageError("--max-data-file asks for data files, which --no-external-data forbids")
    try:
        _check_target(path, origin, path)
        with FileSwap(path, sync=_is_input(path, origin)) as swap:
            saved = _write(model, path, external_data, max_data_file, swap)
            stale = _stale_files(path, origin, saved.data_files)
            left = _left_behind(path, origin, [*stale, *saved.data_files])
            saved = replace(saved, notes=(*saved.notes, *left))
            before_replacing(saved)
            swap.commit()
        for each in stale:
            each.unlink()
    except OSError as error:
        raise ModelError(f"cannot write {quoted(path)}: {error.strerror}") from error
    return saved


def _stale_files(path: Path, origin: Origin, data_files: Collection[Path]) -> list[Path]:
    """The data files of the model that is replaced. One with another name may serve other models too."""
    is_input = _is_input(path, origin)
    spared = [] if is_input else [*origin.data_files, *filter(None, [origin.path])]
    named = [each for each in named_after(path) if each not in data_files]
    named = [each for each in named if not any(_replaces(each, needed) for needed in spared)]
    try:
        old = origin if is_input or not named else origin_of(load(path))
    except ModelError:
        return []
    return [each for each in named if _entry(each) in map(_entry, old.data_files)]


def _left_behind(path: Path, origin: Origin, handled: list[Path]) -> list[str]:
    entries = set(map(_entry, handled))
    left = [each for each in origin.data_files if _entry(each) not in entries]
    if not left or not _is_input(path, origin):
        return []
    more = f" and {len(left) - 1} more data files" * (len(left) > 1)
    return [f"The model no longer reads {quoted(left[0].name)}{more}, which other models may need."]


def _write(
    model: ir.Model, path: Path, external_data: bool | None, most: int | None, swap: FileSwap
) -> Saved:
    if external_data or most is not None or (external_data is None and origin_of(model).data_files):
        return _write_external(model, path, most, swap)
    encoded = encode_model(model, keep_inline)
    if len(encoded) > MAX_PROTOBUF and external_data is None:
        note = "The model passes 2 GB, so its weights are external data."
        return _write_external(model, path, None, swap, note)
    return Saved(swap.single(_in_format(encoded, path)), (), ())


def _write_external(model: ir.Model, path: Path, most: int | None, swap: FileSwap, *notes: str) -> Saved:
    only = data_path_for(path, origin_of(model)).name

    def name_of(index: int) -> str:
        return only if most is None else chunk_name(path, index)

    for inline in (_read_at_load(model), set()):  # The second is for a model that would not fit otherwise.
        layout = _Layout(name_of, inline, most)
        if len(encoded := encode_model(model, layout.place)) <= MAX_PROTOBUF:
            break
    if not layout.files:
        return Saved(swap.single(_in_format(encoded, path)), (), ())
    data = {path.with_name(name_of(index)): stream(Rope(parts)) for index, parts in enumerate(layout.files)}

    def model_for(names: list[str]) -> Contents:
        if names[0] == name_of(0):
            return _in_format(encoded, path)
        return _in_format(encode_model(model, _Layout(names.__getitem__, inline, most).place), path)

    if most is not None:
        if layout.largest > most:
            raise UsageError(
                f"a weight of {format_size(layout.largest)} cannot be split among data files, "
                f"so --max-data-file must be at least {ceil_size(layout.largest)}"
            )
        setting = f"use_external_data_format: {len(data)}"
        notes = (f"Wrote {counted(len(data), 'data file')}; transformers.js needs {setting}.",)
    for data_path in data:
        _check_target(data_path, origin_of(model), path)
    _check_size(encoded, path)
    return Saved(swap.with_data(model_for, data), tuple(data), notes)


def _read_at_load(model: ir.Model) -> set[int]:
    """The ids of the tensors that runtimes read before any data file: attributes, and lists of sizes.

    Shape inference follows a vector of integers through many ops, so any such vector may be one.
    """
    functions = model.functions.values()
    nodes = [node for body in (model.graph, *(each.graph for each in functions)) for node in body.all_nodes()]
    graphs, tensors = [model.graph], []
    owners: list[ir.Node | ir.Function] = [*nodes, *functions]
    for attribute in (each for owner in owners for each in owner.attributes.values()):
        if attribute.value is None:
            continue
        if attribute.type is ir.AttributeType.TENSOR:
            tensors.append(attribute.value)
        elif attribute.type is ir.AttributeType.TENSORS:
            tensors += attribute.value
        elif attribute.type is ir.AttributeType.GRAPH:
            graphs.append(attribute.value)
    stored = (value.const_value for graph in graphs for value in graph.initializers.values())
    tensors += [
        each for each in stored if each is not None and each.dtype in _SIZE_TYPES and len(each.shape) < 2
    ]
    return set(map(id, tensors))


class _Layout:
    """The contents of the data files. A weight of a page or more starts on a page, for memory mapping."""

    def __init__(self, name_of: Callable[[int], str], inline: Collection[int], most: int | None) -> None:
        self._name_of, self._inline, self._most = name_of, inline, math.inf if most is None else most
        self.files: list[list[Piece]] = []
        self._end = self.largest = 0

    def place(self, tensor: ir.TensorProtocol, size: int) -> dict[str, str] | None:
        if size < _EXTERNAL_FROM or id(tensor) in self._inline:
            return None
        padding = -self._end % (_PAGE if size >= _PAGE else _CACHE_LINE)
        if not self.files or self._end + padding + size > self._most:
            self.files.append([])
            self._end = padding = 0
        offset = self._end + padding
        self.files[-1] += bytes(padding), Weight(tensor, size)
        self._end, self.largest = offset + size, max(self.largest, size)
        return {"location": self._name_of(len(self.files) - 1), "offset": str(offset), "length": str(size)}


def _in_format(encoded: Piece, path: Path) -> Contents:
    _check_size(encoded, path)
    if name := text_format_of(path):
        return [print_text(onnx.ModelProto.FromString(flattened(encoded)), name, path)]
    return stream(encoded)


def _check_size(encoded: Piece, path: Path) -> None:
    if len(encoded) > MAX_PROTOBUF:
        raise ModelError(f"cannot write {quoted(path)}: one file holds at most 2 GB, so use external data")


def _check_target(target: Path, origin: Origin, model_path: Path) -> None:
    """Refuse to replace what is no ordinary file, or what the input still needs."""
    if not target.exists():
        return
    if not target.is_file():
        reason = "it is a directory" if target.is_dir() else "it is not a regular file"
    elif not os.access(target, os.W_OK):
        reason = "it is read-only"
    elif target != model_path and _is_input(target, origin):
        reason = "it is the input, and the output's weights would go there; choose another name"
    elif not _is_input(model_path, origin) and any(_replaces(target, path) for path in origin.data_files):
        reason = "the input keeps its data there; choose another name"
    else:
        return
    raise ModelError(f"cannot write {quoted(target)}: {reason}")


def _is_input(target: Path, origin: Origin) -> bool:
    return origin.path is not None and _replaces(target, origin.path)


def _replaces(target: Path, path: Path) -> bool:
    """Whether renaming a file to `target` changes what `path` leads to."""
    return _entry(target) in (_entry(path), path.resolve())


def _entry(path: Path) -> Path:
    return path.parent.resolve() / path.name
