"""Bytes that stay on disk: ranges of the model's files, and of temporary files for computed weights."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from folder.errors import ModelError

_CHUNK = 1 << 20
_SPILL_FILE_SIZE = 1 << 30  # A full file is retired, so that its space returns once its tensors are dead.


def quoted(path: os.PathLike[str] | str) -> str:
    """A path as it stands in a message: on one line, with control characters escaped."""
    return repr(os.fspath(path))


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class DiskFile:
    """A file as it was when the model was loaded. It holds a descriptor only during a read."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.size = status.st_size
        self._version = _version(status)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise ModelError(f"cannot read {quoted(self.path)}: {error.strerror}") from error
        with file:
            yield file
            if _version(os.fstat(file.fileno())) != self._version:
                raise ModelError(f"{quoted(self.path)} has changed since the model was loaded")


class SpillFile:
    """A nameless temporary file, which goes with the last tensor in it, or with the process."""

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with self._lock:
            yield self._file

    def append(self, data: bytes | memoryview) -> "Extent":
        with self.opened() as file:
            extent = Extent(self, file.seek(self.size), len(data))
            file.write(data)
            file.flush()
            self.size += len(data)
        return extent


@dataclass(frozen=True, slots=True)
class Extent:
    """A range of a file. It is measured and sliced like bytes, and reads only the slice."""

    file: DiskFile | SpillFile
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self.length)
        with self.file.opened() as file:
            file.seek(self.offset + start)
            return file.read(stop - start)


Data = bytes | memoryview | Extent


def chunks(data: Data) -> Iterator[bytes | memoryview]:
    return (data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK))


def append_to(file: IO[bytes], data: Data) -> None:
    file.writelines(chunks(data))


_open_spill_files: weakref.WeakValueDictionary[int, SpillFile] = weakref.WeakValueDictionary()


def spill(data: bytes | memoryview) -> Extent:
    """Move bytes out of memory, for as long as the extent lives."""
    process = os.getpid()  # A forked child must not append to its parent's file.
    try:
        file = _open_spill_files.get(process)
        if file is None or file.size >= _SPILL_FILE_SIZE:
            file = _open_spill_files[process] = SpillFile()
        return file.append(data)
    except OSError as error:
        raise ModelError(f"cannot write a temporary file: {error.strerror} (TMPDIR sets where)") from error
