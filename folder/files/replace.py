"""Replacing a model and its data files, so that a whole model stands at the path at every moment."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from folder.files.storage import Data, DiskFile, Extent, append_to

Contents = Iterable[Data]


class FileSwap:
    """Writes files beside the target, and renames them on `commit`. Leaves none behind."""

    def __init__(self, target: Path, *, sync: bool) -> None:
        self._target = target
        self._sync = sync
        self._stem = f"{target.name[:40]}.{os.urandom(4).hex()}"
        self._temporary: list[Path] = []
        self._renames: list[tuple[Path, Path]] = []

    def __enter__(self) -> "FileSwap":
        return self

    def __exit__(self, *_: object) -> None:
        pending = [(source, target) for source, target in self._renames if source.exists()]
        if len(pending) < len(self._renames):
            # Interrupted halfway: go on. If that fails too, the target needs the temporary files.
            for source, target in pending:
                os.replace(source, target)
        for path in self._temporary:
            with suppress(OSError):
                path.unlink()

    def single(self, model: Contents) -> int:
        """Returns the size of the file."""
        new_model = self._write("tmp", model)
        self._renames = [(new_model, self._target)]
        return new_model.stat().st_size

    def with_data(self, model_for: Callable[[list[str]], Contents], data: Mapping[Path, Contents]) -> int:
        """`model_for` gives the model that reads data files of the given names. Returns the size of all."""
        new_data = {
            path: self._write(f"data{index}", contents, like=path if path.exists() else None)
            for index, (path, contents) in enumerate(data.items())
        }
        new_model = self._write("tmp", model_for([path.name for path in data]))
        size = sum(path.stat().st_size for path in (new_model, *new_data.values()))
        renames = [(new, path) for path, new in new_data.items()]
        if self._target.exists():
            # Several files cannot be renamed at once. A bridge, which reads the new data under its temporary
            # names, stands at the target while the old data files are replaced.
            bridge = self._write("bridge", model_for([new.name for new in new_data.values()]))
            renames = [(bridge, self._target), *((self._copy(new), path) for new, path in renames)]
        self._renames = [*renames, (new_model, self._target)]
        return size

    def _copy(self, path: Path) -> Path:
        file = DiskFile(path, path.stat())
        return self._write(f"copy{path.suffix}", [Extent(file, 0, file.size)], like=path)

    def commit(self) -> None:
        for source, target in self._renames:
            os.replace(source, target)

    def _reserve(self, suffix: str) -> Path:
        self._temporary.append(self._target.with_name(f"{self._stem}.{suffix}"))
        return self._temporary[-1]

    def _write(self, suffix: str, contents: Contents, like: Path | None = None) -> Path:
        """The file gets the mode of `like`, or else of the target."""
        path = self._reserve(suffix)
        with path.open("xb") as file:
            with suppress(OSError):  # There may be no old file, or no modes on this file system.
                shutil.copymode(like or self._target, path)
            for data in contents:
                append_to(file, data)
            if self._sync:
                file.flush()
                os.fsync(file.fileno())
        return path
