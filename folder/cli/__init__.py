"""The command line. Exit 0 is success, 1 a model that cannot be optimized or checked, 2 bad usage."""

import io
import os
import signal
import sys
from collections.abc import Callable, Sequence

from folder.cli.arguments import parse_arguments
from folder.cli.startup import never_collected
from folder.errors import FolderError, UsageError

_INTERRUPTED, _BROKEN_PIPE, _TERMINATED = 130, 141, 143  # as a shell reports these signals


class _Terminated(KeyboardInterrupt):
    """SIGTERM unwinds as Ctrl-C does, which removes temporary files and ends the check's process."""


def _terminate(*_: object) -> None:
    raise _Terminated


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> int:
        command, arguments = parse_arguments(argv)
        with never_collected():
            from folder.cli.commands import COMMANDS  # loads the numeric libraries
        return COMMANDS[command](**arguments)

    return guarded(run)


def guarded(run: Callable[[], int]) -> int:
    """Runs a command, and turns every way in which it can fail into one line and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        try:
            return run()
        finally:
            signal.signal(signal.SIGTERM, previous)
            print(end="", flush=True)
    except FolderError as error:
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except _Terminated:
        return _fail("terminated", _TERMINATED)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except MemoryError:
        return _fail("out of memory", 1)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush would fail again, and say so
        return _BROKEN_PIPE if isinstance(error, BrokenPipeError) else _fail(str(error), 1)
    except Exception as error:
        if os.environ.get("FOLDER_TRACEBACK"):
            raise
        return _fail(f"a fault in folder itself: {error!r}; FOLDER_TRACEBACK=1 shows where", 1)


def _fail(message: str, code: int) -> int:
    from folder.cli.terminal import RED, paint
    from folder.wording import printable

    print(paint("error:", RED, sys.stderr), printable(message), file=sys.stderr)
    return code
