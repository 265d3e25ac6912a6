"""Finding a tensor's external data, within the model's folder only."""

import os
import stat
from pathlib import Path

import onnx

from folder.errors import ModelError
from folder.files.hub_cache import is_repository_file, is_shared_blob
from folder.files.recognize import is_lfs_pointer
from folder.files.storage import DiskFile, Extent, quoted
from folder.files.wire import encoded


class DataFolder:
    """The folder in which a model's data files lie."""

    def __init__(self, folder: Path, model: Path | None = None) -> None:
        self._folder = folder
        self._allowed = [folder.resolve()]
        if model is not None and not is_shared_blob(model.resolve()):
            self._allowed.append(model.resolve().parent)  # A model and its data may be linked together.
        self._by_location: dict[str, DiskFile] = {}

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(self._folder / location for location in self._by_location)

    @property
    def files(self) -> list[DiskFile]:
        return list(self._by_location.values())

    def locate(self, tensor: onnx.TensorProto, needed: int) -> Extent:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = os.fsdecode(encoded(entries.get("location", "")))
        return self.extent(location, _number(entries, "offset"), _number(entries, "length"), needed)

    def extent(self, location: str, offset: int, length: int, needed: int) -> Extent:
        """The `needed` bytes at `offset`. A `length` of 0 means that the model states none."""
        if location not in self._by_location:
            self._by_location[location] = self._find(location)
        file = self._by_location[location]
        if offset + needed > file.size:
            if is_lfs_pointer(Extent(file, 0, file.size)[:64]):
                raise ModelError(f"its data file {quoted(location)} is a Git LFS pointer; run `git lfs pull`")
            raise ModelError(
                f"its data file {quoted(location)} is too short: {file.size} bytes, not {offset + needed}"
            )
        if length not in (0, needed):
            raise ModelError(f"its external data has {length} bytes, but its shape needs {needed}")
        return Extent(file, offset, needed)

    def _find(self, location: str) -> DiskFile:
        if not location or "\0" in location:
            raise ModelError("its external data has no valid location")
        relative = Path(os.path.normpath(location))
        path = Path(os.path.realpath(self._folder / location))
        is_own = any(map(path.is_relative_to, self._allowed)) or is_repository_file(
            self._folder / location, path
        )
        if relative.anchor or ".." in relative.parts or not is_own:
            raise ModelError(f"its data file {quoted(location)} lies outside the model's folder")
        try:
            status = path.stat()
        except FileNotFoundError as error:
            raise ModelError(f"its data file {quoted(self._folder / location)} is missing") from error
        except OSError as error:
            raise ModelError(f"its data file {quoted(location)} cannot be read: {error.strerror}") from error
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"its data file {quoted(location)} is not a regular file")
        return DiskFile(path, status)


def _number(entries: dict[str, str], key: str) -> int:
    text = entries.get(key) or "0"
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise ModelError(f"its external data has the {key} {text[:40]!r}, which is no number of bytes")
    return int(text)
