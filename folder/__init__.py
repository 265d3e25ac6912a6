"""An optimizer for ONNX models that folds all that can be known before a model runs."""

import importlib
from typing import TYPE_CHECKING, Any

from folder.errors import CheckError, FolderError, ModelError, UsageError
from folder.results import CheckResult, Report

if TYPE_CHECKING:
    from folder.api import FolderPass, optimize, optimize_directory, optimize_file
    from folder.checking import check
    from folder.reports.info import info

__version__ = "0.2.0"
__all__ = [
    "CheckError",
    "CheckResult",
    "FolderError",
    "FolderPass",
    "ModelError",
    "Report",
    "UsageError",
    "check",
    "info",
    "optimize",
    "optimize_directory",
    "optimize_file",
]

# Imported on first use, so that `folder --help` loads no numeric library.
_HOMES = {
    "FolderPass": "folder.api",
    "check": "folder.checking",
    "info": "folder.reports.info",
    "optimize": "folder.api",
    "optimize_directory": "folder.api",
    "optimize_file": "folder.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'folder' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
