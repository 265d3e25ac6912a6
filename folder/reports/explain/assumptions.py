"""Finds the weakest assumptions that release nodes: formulas of dims suggest them, and runs decide."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from folder.engine.journal import Journal
from folder.errors import FolderError
from folder.facts.analysis import Analysis
from folder.options.assumptions import formula_size
from folder.reports.explain.relations import all_atoms, likely_equations
from folder.run.census import Census
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from folder.symbolic.algebra import FLOAT32_EXACT, Float32, FloorDiv, Mod, Wrap
from folder.symbolic.dims import Dim, low, spell, symbols

_MOST_OF_A_KIND = 6
_BOUNDS = (FLOAT32_EXACT, 2**16, 2**12)  # a size that is scaled in float32 needs more room


@dataclass
class Candidates:
    """A ladder holds the forms of one assumption, from the weakest to the strongest."""

    ladders: list[list[str]] = field(default_factory=list)
    equations: list[str] = field(default_factory=list)  # these may contradict each other


def candidates(analysis: Analysis) -> Candidates:
    named = {name: analysis.root.knowledge.refine(dim) for name, dim in analysis.declarations.named.items()}
    found = all_atoms(analysis)
    narrowed = [atom.args[0] for atom in found if isinstance(atom, Float32 | Wrap)]
    narrowed += named.values() if "Resize" in analysis.op_types else ()  # its scales are of float32
    rounded = dict.fromkeys(name for dim in narrowed for name in _names(dim))
    divisors: dict[str, int] = {}
    for atom in found:
        if isinstance(atom, FloorDiv | Mod) and isinstance(divisor := atom.args[1], int):
            for name in _names(atom.args[0]):
                divisors[name] = math.lcm(divisors.get(name, 1), divisor)
    kinds = (
        [[f"{name}>=1"] for name, dim in named.items() if low(dim) < 1],
        [[f"{name}<={bound}" for bound in _BOUNDS] for name in rounded],
        [[f"{name}%{each}==0" for each in _powers_up_to(most)] for name, most in divisors.items()],
    )
    sums = ((one.name, spell(other)) for one, other in likely_equations(analysis))
    tight = (f"{name}=={text.replace(' + ', '+').replace(' - ', '-')}" for name, text in sums)
    equations = dict.fromkeys([*_by_name(list(named)), *tight])
    ladders = [ladder for kind in kinds for ladder in kind[:_MOST_OF_A_KIND]]
    return Candidates(ladders, list(equations)[:_MOST_OF_A_KIND])


def _names(dim: Dim) -> list[str]:
    return [symbol.name for symbol in symbols(dim) if symbol.name]


def _powers_up_to(most: int) -> list[int]:
    return [*(2**power for power in range(1, 6) if most % 2**power == 0 and 2**power < most), most]


def _by_name(names: list[str]) -> Iterator[str]:
    """What a dim such as `past + seq` says of itself. Other spaces tell the formula from the name."""
    for name in names:
        if formula_size(name, dict.fromkeys(names, 1)) is not None:
            yield f"{name}=={name.replace(' ', '') if ' ' in name else ' + '.join(name.split('+'))}"


def weakest(model: ir.Model, settled: Settings, found: Candidates) -> tuple[int, list[tuple[str, int]]]:
    """How many nodes of the optimized `model` can go, and each assumption with the nodes that need it."""
    nodes = sum(Census(model).ops.values())

    @functools.cache
    def measured(texts: tuple[str, ...]) -> int:
        trial = Pipeline(model, settled.changed(assume=texts), Journal(silent=True))
        try:
            return nodes - trial.run().nodes_after
        except FolderError:  # they contradict each other, or the model
            return -1

    def gain(texts: Sequence[str]) -> int:
        return measured(tuple(texts)) if texts else 0

    ladders = found.ladders
    if gain([ladder[-1] for ladder in ladders]) < 0:
        ladders = [ladder for ladder in ladders if gain(ladder[-1:]) >= 0]
    chosen = [ladder[-1] for ladder in ladders]
    for equation in found.equations:
        chosen += [equation] * (gain([*chosen, equation]) > gain(chosen))
    if (best := gain(chosen)) <= 0:
        return 0, []
    needs = {}
    for ladder in [*ladders, *([text] for text in found.equations if text in chosen)]:
        at = chosen.index(ladder[-1])
        before, after = chosen[:at], chosen[at + 1 :]
        if (loss := best - gain([*before, *after])) > 0:
            weaker = next(text for text in ladder if gain([*before, text, *after]) >= best)
            chosen[at], needs[weaker] = weaker, loss
        else:
            del chosen[at]
        best = gain(chosen)
    return best, sorted(needs.items(), key=lambda pair: -pair[1])
