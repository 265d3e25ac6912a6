"""The layout of Hugging Face's cache, in which a model and its data are links that leave their folder.

CACHE/REPOSITORY/snapshots/REVISION/NAME links to CACHE/REPOSITORY/blobs/ETAG. That is the file, or a link to
CACHE/blobs/XX/HASH, among the files of every other repository.
"""

import os
from pathlib import Path

_STORE_MARKER = ".huggingface-shared-blobs"


def is_shared_blob(real: Path) -> bool:
    return os.path.isfile(real.parent.parent / _STORE_MARKER)


def is_repository_file(path: Path, real: Path) -> bool:
    """Whether `path`, which leads to `real`, is a snapshot's link to a file of its own repository."""
    snapshots = [folder for folder in _entry(path).parents if folder.name == "snapshots"]
    if not snapshots or not os.path.islink(path):
        return False
    blob = _entry(path.parent / os.readlink(path))
    repository = blob.parent.parent
    if blob.parent.name != "blobs" or repository / "snapshots" not in snapshots:
        return False
    return real == blob or (is_shared_blob(real) and real.parent.parent == repository.parent / "blobs")


def _entry(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)
