"""Keeps a command short. On a small model, imports take longer than the work."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def never_collected() -> Iterator[None]:
    """For what lives until the process ends, such as modules and the graph: the collector never walks it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_collecting:
            gc.enable()
