import numpy as np

from tests.harness import declines, fires
from tests.rules.snippets import model

TABLE = np.random.default_rng(0).standard_normal((300, 4), np.float32)
BODY = "e = Gather(table, ids) h = Relu(e) y = MatMul(h, weight)"


def test_a_tied_table_is_read_from_the_weight():
    tied = model("int64[b,s] ids", BODY, table=TABLE, weight=TABLE.T.copy())
    assert list(fires("share_tied_weight", tied, target="onnxruntime").constants) == ["weight"]
    declines("share_tied_weight", tied)


def test_a_table_that_differs_in_one_place_stays():
    weight = TABLE.T.copy()
    weight[-1, -1] += 1
    declines(
        "share_tied_weight", model("int64[b,s] ids", BODY, table=TABLE, weight=weight), target="onnxruntime"
    )
