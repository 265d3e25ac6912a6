"""The rules on idle ops, reshapes, broadcasts and gathers."""

import re
from typing import NamedTuple

import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model


class Row(NamedTuple):
    """`nodes` compute `y`, and each `{hit|miss}` gives the two variants."""

    rule: str
    inputs: str
    nodes: str
    leaves: str
    opset: int = 18

    def variant(self, which):
        texts = (
            re.sub(r"\{([^{}|]*)\|([^{}|]*)\}", rf"\{which}", text) for text in (self.inputs, self.nodes)
        )
        return model(*texts, self.opset)


ROWS_OF_X = "s = Shape(x) n = Gather(s, $0) rows = Range($0, n, $1)"
COLUMNS_OF_X = "m = Gather(s, $1) columns = Range($0, m, $1)"
GRID = f"""{ROWS_OF_X} {COLUMNS_OF_X} r = Unsqueeze(rows, $[1]) re = Expand(r, s) ce = Expand(columns, s)
    i = Unsqueeze(re, $[-1]) j = Unsqueeze(ce, $[-1])"""

ROWS = [
    Row(
        "drop_idle_reshape",
        "float[n,m] x, float[{n,m|m,n}] z",
        "s = Shape(z) t = Reshape(x, s) y = Sin(t)",
        "Sin",
    ),
    Row(
        "drop_idle_slice",
        "float[n,4] x",
        "t = Slice(x, {$[0], $[9], $[1], $[1]|$[9], $[-9], $[1], $[-1]}) y = Sin(t)",
        "Sin",
    ),
    Row("drop_idle_pad", "float[4] x", "t = Pad(x, {$[0,0]|$[1,-1]}) y = Sin(t)", "Sin"),
    Row("drop_idle_cast", "{float|double}[n] x", "t = Cast<to = 1>(x) y = Sin(t)", "Sin"),
    Row("drop_lone_operand_op", "float[n] x", "t = Concat<axis = 0>(x{|, x}) y = Sin(t)", "Sin"),
    Row(
        "merge_reshapes",
        "float[n,m,4] x",
        "t = Unsqueeze(x, $[{3|0}]) y = Reshape(t, {$[0,0,2,2]|$[0,0,0,2,2]})",
        "Reshape",
    ),
    Row(
        "merge_reshapes",
        "float[n,m] x",
        "t = Unsqueeze<axes = [0]>(x) {|u = Softmax(t)} y = Unsqueeze<axes = [3]>({t|u})",
        "Unsqueeze",
        9,
    ),
    Row(
        "merge_reshapes_around_pointwise",
        "float[n,m] x",
        "t = Unsqueeze(x, $[1]) u = {Sin|Softmax<axis = 1>}(t) y = Squeeze(u, $[1])",
        "Sin",
    ),
    Row(
        "spell_reshape_target",
        "float[n,m,6] x",
        "s = Shape(x) k = Gather(s, {$[0,1]|$[1,0]}) t = Concat<axis = 0>(k, $[2,3]) y = Reshape(x, t)",
        "Reshape",
    ),
    # A -1 cannot stand beside a size that may be 0.
    Row(
        "spell_reshape_target",
        "float[{5|n},m,6] x",
        "a = Shape<end = 1>(x) b = Shape<start = 1, end = 2>(x) c = Mul(b, $[3])"
        " t = Concat<axis = 0>(a, c, $[2]) y = Reshape<allowzero = 1>(x, t)",
        "Reshape",
    ),
    Row("spell_expand_target", "float[{n|1},1] x, float[n,4] z", "s = Shape(z) y = Expand(x, s)", "Expand"),
    Row("expand_to_view", "float[n,3] x", "y = Expand(x, $[{1|2},1,3])", "Unsqueeze"),
    Row("tile_to_expand", "float[{1|2},n] x", "y = Tile(x, $[3,1])", "Expand"),
    Row("spell_slice_bounds", "float[n] x, float[{n|m}] z", "s = Shape(z) y = Slice(x, $[1], s)", "Slice"),
    Row(
        "spell_even_split",
        "float[n] z",
        "x = Concat<axis = 0>(z, z{|, z}) c = Softmax(x) a = Shape(z) b = {Identity(a)|Add(a, a)}"
        " s = Concat<axis = 0>(a, b) p, q = Split(c, s) y = Concat<axis = 0>(q, p)",
        "Concat Softmax Split Concat",
        13,
    ),
    Row(
        "drop_expand_before_broadcast",
        "float[n,{4|1}] x, float[1] z",
        "t = Expand(z, $[4]) y = Div(x, t)",
        "Div",
    ),
    Row(
        "drop_expand_before_broadcast",
        "float[{2,|}n] x, float[n] z",
        "t = Unsqueeze(z, $[0]) y = Div(x, t)",
        "Div",
    ),
    Row(
        "drop_unsqueeze_before_matmul",
        "float[{2,|}n,3] x, float[3,4] w",
        "t = Unsqueeze(w, $[0]) y = MatMul(x, t)",
        "MatMul",
    ),
    Row(
        "gather_one_row",
        "float[{n|1},2] x, float[n] z",
        "w = Constant<value = float[2,2] {1, 2, 3, 4}>() s = Shape(z)"
        " i = ConstantOfShape<value = int64[1] {1}>(s) t = Gather(w, i) y = Div(x, t)",
        "Div",
    ),
    Row(
        "fill_directly",
        "float[n] x, float z",
        "s = Shape(x) t = ConstantOfShape(s) k = Constant<value_float = 2.0>() y = Sub(t, {k|z})",
        "Shape ConstantOfShape",
    ),
    Row(
        "merge_expands",
        "float[1,1] x, float[n,m] z, float[k,1] w",
        "a = Shape<start = 1>(z) t = Expand(x, a) b = Shape(z) d = Shape(w) y = Expand(t, {b|d})",
        "Shape Expand",
    ),
    Row("expand_last", "float[n,1] x", "t = Expand(x, $[4]) y = {Neg|Softmax}(t)", "Neg Expand"),
    Row(
        "shrink_uniform_operand",
        "float[{n|1}] x, float[n] z",
        "s = Shape(z) t = ConstantOfShape<value = float[1] {3}>(s) y = Sub(t, x)",
        "Sub",
    ),
    Row(
        "drop_uniform_operand",
        "bool[k,1] z, float[n] x",
        f"{ROWS_OF_X} all = GreaterOrEqual(rows, ${{0|1}}) y = And(z, all)",
        "Shape Expand",
    ),
    Row(
        "decide_where",
        "float[n] x, float[n] z",
        f"{ROWS_OF_X} c = {{GreaterOrEqual|Greater}}(rows, $0) t = Where(c, x, z) y = Sin(t)",
        "Sin",
    ),
    Row(
        "gather_whole_range",
        "float[n,3] x, float[{n|m},2] z",
        f"{ROWS_OF_X} t = Gather(z, rows) y = Sin(t)",
        "Sin",
    ),
    Row(
        "gather_flat_box",
        "float[3,m] x, float[3,k] z",
        f"{ROWS_OF_X} {COLUMNS_OF_X} r = Unsqueeze(rows, $[1]) w = Shape<start = 1>({{z|x}})"
        " o = Mul(r, w) i = Add(o, columns) flat = Flatten<axis = 2>(z) y = Gather(flat, i)",
        "Shape Slice Unsqueeze",
    ),
    Row(
        "gather_nd_box",
        "float[n,n2] x",
        f"{GRID} g = Concat<axis = -1>({{i, j|j, i}}) t = GatherND(x, g) y = Sin(t)",
        "Sin",
    ),
    Row(
        "gather_nd_by_one_axis",
        "float[3,3,2] x, int64[2] i",
        "c = Unsqueeze(i, $[{1|0}]) y = GatherND(x, c)",
        "Gather",
    ),
    Row(
        "scatter_box",
        "float[n,m] x",
        f"{GRID} q = Pad(x, $[0,1,0,{{0|1}}])"
        " k = Add(j, $1) g = Concat<axis = -1>(i, k) y = ScatterND(q, g, x)",
        "Pad Slice Concat",
    ),
    Row(
        "scatter_box",
        "float[n,4] z, float[n,2] x",
        f"{GRID} k = {{Add|Mul}}(j, $2) g = Concat<axis = -1>(i, k) y = ScatterND(z, g, x)",
        "Slice Concat",
    ),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.rule)
def test_fires(row):
    fires(row.rule, row.variant(1), row.leaves)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.rule)
def test_nearly_fires(row):
    declines(row.rule, row.variant(2))
