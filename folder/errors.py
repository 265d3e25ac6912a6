"""The errors that folder raises on purpose. Each message is one line that names the cause."""

from folder.results import CheckResult


class FolderError(Exception):
    """The base of every error that folder raises on purpose."""


class ModelError(FolderError):
    """The model is faulty, or cannot be read or written."""


class UsageError(FolderError):
    """An option is malformed, or does not fit the model."""


class CheckError(FolderError):
    """The optimized model differs from the original, or the two could not be compared."""

    def __init__(self, message: str, result: CheckResult | None = None) -> None:
        super().__init__(message)
        self.result = result
