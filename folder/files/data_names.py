"""Names an output's data file as the input's is named, and knows which files are named after a model."""

import re
from pathlib import Path

from folder.files.origin import Origin

# As in model.onnx_data, model.onnx.data, model.bin and, for one of several, model.onnx_data_1.
_ENDING = r"([._](?:data|bin|weights?|pb))(?:[._]\d+)?"


def data_path_for(path: Path, origin: Origin) -> Path:
    """Loaders that download a model look for its data under one such name, and no other."""
    for data in origin.data_files:
        for ours, theirs in _bases(path, origin):
            if found := re.fullmatch(theirs + _ENDING, data.name):
                return path.with_name(ours + found[1])
    return path.with_name(f"{path.name}.data")


def chunk_name(path: Path, index: int) -> str:
    """One of several data files, under the name by which transformers.js fetches it."""
    return f"{path.name}_data" + f"_{index}" * (index > 0)


def _bases(path: Path, origin: Origin) -> list[tuple[str, str]]:
    """Pairs of the output's name and a pattern for the input's, which may have been renamed."""
    bases = [(path.name, r".*\.onnx")]
    if origin.path:
        bases.append((path.name, re.escape(origin.path.name)))
        if path.suffix == origin.path.suffix:  # or else both models could get one data file
            bases.append((path.stem, re.escape(origin.path.stem)))
    return bases


def named_after(path: Path) -> list[Path]:
    """The files beside a model whose names say that they hold its data."""
    pattern = re.compile(f"(?:{re.escape(path.name)}|{re.escape(path.stem)}){_ENDING}")
    return sorted(each for each in path.parent.iterdir() if each != path and pattern.fullmatch(each.name))
