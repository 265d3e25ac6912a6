"""Finds outputs of which one row would cost far less than the whole, as a language model's logits do."""

import shlex
from collections.abc import Iterator

import onnx_ir as ir

from folder.engine.journal import Journal
from folder.options.slices import read_index
from folder.results import Report
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings

_LAST_ROW, _NOTABLE_SHARE, _MOST_TRIED = "[:, -1:]", 0.1, 2


def slices_that_save(model: ir.Model, settled: Settings, report: Report) -> Iterator[str]:
    """`model` is optimized already. Each candidate is tried."""
    whole = report.work_after.multiply_adds if report.work_after else 0
    shapes = {value.name or "": list(value.shape or ()) for value in model.graph.outputs if value.producer()}
    names = [name for name, shape in shapes.items() if len(shape) == 3 and shape[1] != 1]
    for name in names[:_MOST_TRIED] if whole else ():
        trial = Pipeline(model, settled.changed(slices={name: read_index(_LAST_ROW)}), Journal(silent=True))
        if (left := trial.run().work_after) and (saved := 1 - left.multiply_adds / whole) >= _NOTABLE_SHARE:
            flag = f"--slice {shlex.quote(name + _LAST_ROW)}"
            yield f"If you read only the last row of {name!r}, {flag} saves {saved:.0%} of the multiply-adds."
