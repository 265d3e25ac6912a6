"""The command `check`."""

from typing import Any

from folder import checking
from folder.errors import CheckError


def check(a: str, b: str, quiet: bool = False, **options: Any) -> int:
    result = checking.check(a, b, **options)
    if result.differences and not quiet:
        print(result.summary())
    if not result:
        raise CheckError(f"{result.status}: {result.reason}", result)
    return 0
