"""The command `check`."""

import contextlib
import json
import sys
from typing import Any

from folder import checking
from folder.cli.startup import never_collected
from folder.cli.terminal import is_terminal
from folder.errors import CheckError, FolderError


def check(a: str, b: str, quiet: bool = False, as_json: bool = False, **options: Any) -> int:
    try:
        with never_collected(), contextlib.ExitStack() as stack:
            if not quiet and is_terminal(sys.stderr):
                from folder.cli.progress import Progress

                options["progress"] = stack.enter_context(contextlib.closing(Progress())).stage
            result = checking.check(a, b, **options)
    except FolderError as error:
        if as_json:
            unchecked = checking.CheckResult("not checked", str(error))
            print(json.dumps(unchecked.as_dict() | {"status": "error"}, indent=2))
        raise
    if as_json:
        print(json.dumps(result.as_dict(), indent=2, allow_nan=False))
    elif result.differences and not quiet:
        print(result.summary())
    if not result:
        raise CheckError(f"{result.status}: {result.reason}", result)
    return 0
