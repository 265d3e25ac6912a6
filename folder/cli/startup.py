"""Keeps the start of a command short. On a small model, imports take longer than the work."""

import contextlib
import gc
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

# onnx_ir puts these in a table as it is imported, and calls them only to do arithmetic on dim names.
_TABULATED = frozenset({"Max", "Min", "Mod", "floor", "sqrt"})


class _LateSympy(types.ModuleType):
    """Stands in for sympy inside onnx_ir, and imports the real one if anything of it is used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in _TABULATED and sys.modules.get("sympy") is self:
            return lambda *args: getattr(self, name)(*args)
        if sys.modules.get("sympy") is self:
            del sys.modules["sympy"]
        return getattr(importlib.import_module("sympy"), name)


def import_onnx_ir_without_sympy() -> None:
    """folder never uses sympy, which would take longer to import than a small model takes to optimize."""
    stand_in = _LateSympy("sympy")
    sys.modules.setdefault("sympy", stand_in)
    try:
        importlib.import_module("onnx_ir")
    finally:
        if sys.modules.get("sympy") is stand_in:
            del sys.modules["sympy"]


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
