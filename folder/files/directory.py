"""A folder of models, such as a hub's snapshot: what it holds, and all in it that is no model."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from folder.errors import ModelError
from folder.files.data_names import chunk_name, named_after
from folder.files.origin import Origin
from folder.files.replace import FileSwap
from folder.files.storage import DiskFile, Extent, quoted

_JS_CONFIG, _JS_CHUNKS = "transformers.js_config", "use_external_data_format"


def listing(root: Path, skipped: Collection[Path]) -> Iterator[Path]:
    """The files at every depth. Links are followed; hidden folders, and the `skipped` real ones, are not."""
    for path in sorted(root.iterdir()):
        if not path.is_dir():
            yield path
        elif not path.name.startswith(".") and (real := path.resolve()) not in skipped:
            yield from listing(path, {*skipped, real})


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.name.startswith(".")


def companions(paths: Collection[Path], origins: Collection[Origin]) -> list[Path]:
    """The configs, tokenizers and so on. Data that is named after a model is none, even if that is broken."""
    data = {os.path.normpath(path) for origin in origins for path in origin.data_files}
    data |= {
        str(x) for path in filter(is_model, paths) for x in named_after(path) if x.name.startswith(path.name)
    }
    return [path for path in paths if not is_model(path) and str(path) not in data and path.is_file()]


def copy_file(source: Path, target: Path) -> None:
    """The contents, since a snapshot's links lead nowhere from another place."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file = DiskFile(source.resolve(), source.stat())
        with FileSwap(target, sync=False) as swap:
            swap.single([Extent(file, 0, file.size)])
            swap.commit()
    except OSError as error:
        raise ModelError(f"cannot copy {quoted(source)} to {quoted(target)}: {error.strerror}") from error


def endangers(model: Path, other: Origin) -> bool:
    """Whether to replace a model and its data could change what another one reads."""
    own = {each.parent.resolve() / each.name for each in (model, *named_after(model))}
    return any(path.resolve() in own for path in (other.path, *other.data_files) if path)


def chunk_count(model: Path) -> int:
    count = 0
    while model.with_name(chunk_name(model, count)).exists():
        count += 1
    return count


def declare_chunks(config: Path, counts: Mapping[str, int], *, is_needed: bool) -> None:
    """transformers.js fetches as many data files as the config says. One that says nothing may stay so."""
    with contextlib.suppress(FileNotFoundError, ValueError, AttributeError, TypeError):  # no such config
        settings = json.loads(config.read_bytes())
        if _JS_CHUNKS in settings.setdefault(_JS_CONFIG, {}) or is_needed:
            old = settings[_JS_CONFIG].get(_JS_CHUNKS)
            settings[_JS_CONFIG][_JS_CHUNKS] = (old if isinstance(old, dict) else {}) | dict(counts)
            with FileSwap(config, sync=True) as swap:
                swap.single([f"{json.dumps(settings, indent=2)}\n".encode()])
                swap.commit()
