"""Refuses pinned sizes at which the model cannot run, and finds the node and the dim at fault."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

import onnx_ir as ir

from folder.errors import ModelError
from folder.facts import fact as facts
from folder.facts.analysis import Analysis
from folder.facts.declared import dim_name
from folder.facts.fact import Fact
from folder.facts.scope import Scope
from folder.graph import walks
from folder.symbolic.dims import spell

Shapes = Mapping[ir.Value, ir.Shape | None]  # of the inputs, before any was pinned


class StrictAnalysis(Analysis):
    """Stops at the node whose operands' sizes cannot fit together."""

    def infer(self, scope: Scope, raw: ir.Node) -> None:
        super().infer(scope, raw)
        if scope.is_certain and scope.knowledge.contradictory:
            shapes = (x.fact.shape for x in scope.node(raw).operands if x.fact.shape)
            spelled = " and ".join(f"[{', '.join(map(spell, shape))}]" for shape in shapes)
            raise ModelError(f"{walks.describe(raw)}: its operands would not fit, as they are {spelled}")


@contextlib.contextmanager
def blaming_pins(analysis: Analysis, unpinned: Shapes) -> Iterator[None]:
    """Round the run of an analysis. A model that fails at any size is left to its own error or warning."""
    try:
        yield
    except ModelError:
        _refuse(analysis, unpinned)
        raise
    if analysis.root.knowledge.contradictory:
        _refuse(analysis, unpinned)


def _refuse(failed: Analysis, unpinned: Shapes) -> None:
    """A pin is at fault if the model would run without it."""
    pins: dict[tuple[ir.Value, int], str] = {}
    for value, old in unpinned.items():
        for axis, size in enumerate(value.shape or () if isinstance(value.type, ir.TensorType) else ()):
            if isinstance(size, int) and (old is None or old[axis] != size):
                name = old and dim_name(old[axis])
                dim = f"dim {name!r}" if name else f"dim {axis} of input {value.name!r}"
                pins[value, axis] = f"{dim} at {size}"

    def fault_without(freed: Collection[str]) -> ModelError | None:
        analysis = StrictAnalysis(failed.graph, failed.operators, failed.options)

        def fact(value: ir.Value) -> Fact:
            read = analysis.declarations.read(value, with_shape=True)
            are_freed = [pins.get((value, axis)) in freed for axis in range(len(read.shape or ()))]
            sizes = zip(read.shape or (), are_freed, strict=True)
            shape = tuple(analysis.symbols.fresh() if is_freed else size for size, is_freed in sizes)
            return facts.tensor(read.dtype, shape) if any(are_freed) else read

        try:
            analysis.run(list(map(fact, failed.graph.inputs)))
        except ModelError as error:
            return error
        return None

    every = list(dict.fromkeys(pins.values()))
    if every and (fault := fault_without(())) and not fault_without(every):
        culprits = [pin for pin in every if not fault_without([pin])] or every
        raise ModelError(f"the model cannot run with {' and '.join(culprits)}: {fault}")
