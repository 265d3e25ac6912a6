"""Motifs with operands that could be left out, or spelled more simply."""

import numpy as np

from tests.fuzz.graphs_builder import motif
from tests.fuzz.graphs_pieces import concat, cut
from tests.fuzz.graphs_sizes import each_run, need, replaced
from tests.fuzz.graphs_spelling import filled, unsqueeze, vector


@motif(1)
def recurrent_states(g):
    op, gates = g.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    steps, batch, ways = g.one_of(1, 3), g.size(), g.one_of(1, 2)
    need(min(each_run(batch)) > 0)  # ONNX Runtime crashes on an empty batch
    x = g.input("float32", (steps, batch, 2))
    w, r = (g.constant(g.array("float32", (ways, gates * 2, 2)), "float32") for _ in range(2))
    names = ["initial_h", "initial_c"][: 1 + (op == "LSTM")]
    named = {name: filled(g, (ways, batch, 2), g.nearly(0, 1), "float32") for name in names}
    if g.chance(0.5):
        named["sequence_lens"] = filled(g, (batch,), g.nearly(steps, 1), "int32")
    named |= {"hidden_size": 2, "direction": ("forward", "bidirectional")[ways - 1]}
    return g.op(op, x, w, r, gives=(steps, ways, batch, 2), rough=True, **named)


@motif(1)
def searches_across_axes(g):
    x = g.pick(least=2, smooth=True)
    perm, axis, keeps = g.rng.sample(range(x.rank), x.rank), g.rng.randrange(x.rank), g.one_of(0, 1)
    moved = g.Transpose(x, perm=perm, gives=[x.shape[each] for each in perm])
    named = {"axis": g.axis(axis, x.rank), "keepdims": keeps, "select_last_index": g.one_of(None, None, 1)}
    return g.op(g.one_of("ArgMax", "ArgMin"), moved, gives=replaced(moved.shape, axis, *[1] * keeps), **named)


@motif(1)
def stacked_windows(g):
    shape = g.shape(0, 2)
    axis, length, hop = g.rng.randint(0, len(shape)), g.one_of(2, 3), g.one_of(1, 2, 3)
    x = g.input("float32", (*shape[:axis], 9, *shape[axis:]))
    stacked = g.nearly(axis + g.one_of(0, 1), 0, x.rank)
    windows = [cut(g, x, {axis: (start, start + length, 1)}) for start in (0, hop, g.nearly(2 * hop, 0))]
    return concat(g, [unsqueeze(g, each, [stacked]) for each in windows], stacked)


@motif(1)
def multiples_of_sides(g):
    x = g.input("float32", (g.size(), 2, g.nearly(3, g.size()), g.one_of(1, 2, 5)))
    shape = (*x.shape[:2], *(g.nearly(size * g.one_of(1, 2, 3, 7), 4) for size in x.shape[2:]))
    nothing = g.constant(np.zeros(0), "float32") if g.opset < 13 else None
    way = g.one_of("asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel")
    named = {"mode": g.one_of("nearest", "linear", "cubic"), "coordinate_transformation_mode": way}
    return g.Resize(x, roi=nothing, scales=nothing, sizes=vector(g, shape), gives=shape, rough=True, **named)


@motif(1)
def squeezes_without_axes(g):
    shape = [g.nearly(g.one_of(1, 2, 3), g.size()) for _ in range(g.one_of(2, 3))]
    need(all(size == 1 or 1 not in each_run(size) for size in shape))
    return g.Squeeze(g.input("float32", shape), gives=[size for size in shape if size != 1])
