"""`--input-shape` on a size that the model fixes.

A batch is followed through the graph, which is rewritten for it. Along any other axis a model may mix as it
likes, so that is left as it is, and refused if a node holds the size too. So is a batch that reaches an op of
another domain.
"""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable

import onnx_ir as ir

from folder.engine.journal import Journal
from folder.errors import UsageError
from folder.options import Options
from folder.run import pins, surgery
from folder.run.baked_sizes import Replacements, refusal, refuse_baked_sizes, replacements
from folder.run.batching import Unfollowed, free_batch, without_batch
from folder.run.settings import Settings
from folder.run.surgery import Batch

_NAMES_A_BATCH = re.compile(r"batch|^bs?$", re.IGNORECASE)
_NAMES_A_LENGTH = re.compile(r"seq|time|len|step|frame|token|^t$", re.IGNORECASE)


def replace_sizes(
    model: ir.Model, load: Callable[[], ir.Model], settings: Settings, journal: Journal
) -> tuple[ir.Model, Options]:
    """Returns the model to optimize, and the options that are still to be applied. `load` copies `model`."""
    options = settings.options
    replaced = replacements(model.graph, options)
    changes = _batch_changes(replaced)
    batch, obstacle = _batch(model.graph, replaced, changes), None
    if batch is not None and batch.old == 1:
        try:
            return _freed(load, batch, settings, journal)
        except Unfollowed as error:
            if (obstacle := error).mixes or not error.is_foreign:
                raise refusal(replaced, str(error)) from None
    try:
        refuse_baked_sizes(load, options, is_wary=any(old == 1 for old, _ in changes))
    except UsageError:
        if obstacle is not None:
            raise refusal(replaced, f"nodes hold it too, and {obstacle}; export the model anew") from None
        if batch is not None:  # of several, which may have been meant to mix
            with contextlib.suppress(Unfollowed):
                return _freed(load, batch, settings, journal)
        raise
    if batch is not None and obstacle is not None:
        journal.warn(f"the batch is not proved to be free, as {obstacle}; --check tries it sample by sample")
        surgery.record(model, "batch", batch._asdict())
    return model, options


def _batch_changes(replaced: Replacements) -> set[tuple[int, int | str]]:
    """A size is a batch if its new name says so, or if it leads an input and its name says nothing else."""
    return {
        (old, new)
        for (_, axis), (old, new) in replaced.items()
        if _NAMES_A_BATCH.search(str(new)) or not (axis or _NAMES_A_LENGTH.search(str(new)))
    }


def _batch(graph: ir.Graph, replaced: Replacements, changes: set[tuple[int, int | str]]) -> Batch | None:
    """None unless there is just one, of which the model knows nothing yet."""
    old, new = change = next(iter(changes)) if len(changes) == 1 else (0, 0)
    if not new or new in pins.dim_names(graph):
        return None
    places = sorted((at for at, each in replaced.items() if each == change), key=lambda at: -at[1])
    return Batch(old, new, {value.name or "": axis for value, axis in places}, {})


def _freed(
    load: Callable[[], ir.Model], batch: Batch, settings: Settings, journal: Journal
) -> tuple[ir.Model, Options]:
    model, options, trial = load(), settings.options, Journal(silent=True)
    first = without_batch(model.graph, options, batch)
    refuse_baked_sizes(load, first)
    is_inlined = options.keep_functions and bool(model.functions)
    free_batch(model, batch, dataclasses.replace(settings, options=first), trial)
    journal.adopt(trial)
    journal.notes += trial.notes
    if is_inlined:
        journal.warn("the functions are inlined despite --keep-functions, so as to follow the batch")
    journal.note(f"the batch is {batch.new!r} and no longer {batch.old}; each sample gets what it got alone")
    with contextlib.suppress(KeyError, ValueError, AttributeError):  # an earlier run may have fixed that dim
        fixed = json.loads(model.metadata_props[pins.DIMS_KEY])
        del fixed[batch.new]
        model.metadata_props[pins.DIMS_KEY] = json.dumps(fixed, sort_keys=True)
    assume = [text for text in options.assume if text not in first.assume]
    applied: dict[str, object] = {"input_shapes": {}, "dims": {}, "values": {}, "present": (), "absent": ()}
    return model, dataclasses.replace(options, assume=assume, **applied)  # type: ignore[arg-type]
