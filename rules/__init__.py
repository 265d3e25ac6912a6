"""The catalogue. At one node, rules are tried in the order in which they stand here and in their modules.

Every rule moves downhill in this order, so a run ends: fewer nodes that the target rejects; then fewer calls,
loops, branches and containers; then less work at run time, as `analyses/cost.py` weighs it; then
fewer nodes; then fewer bytes read; then a shorter path from the inputs; then the canonical spelling. The If
around an Attention is an exception: a Softmax goes for it, and nothing brings that back.
"""

import dataclasses
import functools
import importlib
from collections.abc import Collection
from typing import NamedTuple

from folder.rewriting import Rule


class Entry(NamedTuple):
    """A module is imported only for a graph with one of the ops that it `starts_from`, if any are given."""

    family: str  # its name for `--skip`
    module: str
    starts_from: str = ""


_SEQUENCE_OPS = "ConcatFromSequence SequenceAt SequenceErase SequenceInsert SequenceMap SplitToSequence"
CATALOGUE = (
    Entry("constants", "simplify.constants"),
    Entry("idle", "simplify.no_ops"),
    Entry("redundancy", "simplify.redundancy"),
    Entry("reshapes", "shapes.reshapes"),
    Entry("broadcasts", "simplify.broadcasts"),
    Entry("gathers", "shapes.gathers", "Gather GatherND ScatterND"),
    Entry("casts", "simplify.casts"),
    Entry("channels", "layout.transposes", "Transpose"),
    Entry("layout", "layout.moves"),
    Entry("slices", "shapes.slices"),
    Entry("concats", "shapes.concats"),
    Entry("logic", "simplify.logic", "And Equal Not Or Where"),
    Entry("composites", "fuse.composites"),
    Entry("fusions", "fuse.scales"),
    Entry("summed_layers", "fuse.summed_layers", "Add Sum"),
    Entry("spectra", "fuse.spectra", "DFT STFT"),
    Entry("algebra", "simplify.algebra"),
    Entry("reductions", "simplify.reductions"),
    Entry("padding", "fuse.padding", "AveragePool Conv MaxPool"),
    Entry("dilation", "layout.dilation", "Conv"),
    Entry("products", "fuse.products"),
    Entry("defaults", "simplify.defaults", "ConstantOfShape GRU LSTM RNN Resize Squeeze"),
    Entry("shapes", "shapes.shape_code"),
    Entry("narrowing", "shapes.narrowing", "Gather GatherND Slice"),
    Entry("rotary", "attention.rotary", "Concat Gather"),
    Entry("attention", "attention.attention", "Attention Einsum MatMul"),
    Entry("siblings", "fuse.siblings", "MatMul MatMulInteger Split"),
    Entry("tied", "fuse.tied", "MatMul"),
    Entry("kernels", "fuse.kernels"),
    Entry(
        "whole_layers",
        "fuse.whole_layers",
        "Erf Gelu LayerNormalization ReduceMean RMSNormalization Tanh com.microsoft::MultiHeadAttention",
    ),
    Entry("asserts", "control.asserts", "Assert"),
    Entry("optionals", "control.optionals", "If Loop Optional OptionalGetElement Scan"),
    Entry("sequences", "control.sequences", _SEQUENCE_OPS),
    Entry("control_flow", "control.ifs", "If"),
    Entry("joined_ifs", "control.joined_ifs", "If"),
    Entry("loops", "control.loops", "Loop Scan"),
    Entry("hoisting", "control.hoisting", "ConcatFromSequence Loop Scan"),
)
LOWERINGS = (
    Entry("opsets", "lower.opsets"),
    Entry("lowerings", "lower.elementwise"),
    Entry("lowerings", "lower.moves"),
    Entry("lowerings", "lower.sums"),
    Entry("lowerings", "lower.layers"),
    Entry("lowerings", "lower.normalizations"),
    Entry("lowerings", "lower.scatters"),
    Entry("lowerings", "lower.sampling"),
    Entry("lowerings", "lower.recurrent"),
    Entry("lowerings", "lower.transformers"),
    Entry("lowerings", "lower.own_attention"),
    Entry("lowerings", "lower.packed"),
    Entry("lowerings", "lower.classical"),
    Entry("lowerings", "lower.functions"),
    Entry("ranks", "lower.ranks"),
    Entry("integers", "lower.integers"),
)


@functools.cache
def rules_of(entry: Entry) -> tuple[Rule, ...]:
    members = vars(importlib.import_module(f"{__name__}.{entry.module}")).values()
    return tuple(dataclasses.replace(each, family=entry.family) for each in members if isinstance(each, Rule))


def rules_for(ops: Collection[str], *, with_lowerings: bool) -> list[Rule]:
    """At least those that may start from one of these ops."""
    entries = (e for e in CATALOGUE if not e.starts_from or any(op in ops for op in e.starts_from.split()))
    return [rule for entry in (*entries, *LOWERINGS * with_lowerings) for rule in rules_of(entry)]


def all_rules() -> list[Rule]:
    return [rule for entry in (*CATALOGUE, *LOWERINGS) for rule in rules_of(entry)]
