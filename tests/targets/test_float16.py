"""An NPU computes in float16 whatever the model says."""

import numpy as np
import pytest

from tests.harness import optimized
from tests.rules.snippets import model

LOWEST = np.finfo(np.float32).min
INPUTS = "float[3,3] raw, bool[3,3] keep, bool[3,3] causal"
FEED = {
    "raw": np.arange(9, dtype=np.float32).reshape(3, 3),
    "keep": np.array([[0, 0, 0], [0, 0, 1], [0, 1, 1]], bool),
    "causal": np.tri(3, dtype=bool),
}
MASK = f"m = Where(keep, $0.0, ${LOWEST}) "


def for_the_npu(body):
    made = model(INPUTS, f"x = MatMul(raw, w) bias = Sin(raw) {body}", w=(3, 3))
    return optimized(made, target="qnn", feeds=[FEED])


@pytest.mark.parametrize(
    "scores",
    [
        f"s = Where(keep, x, ${LOWEST})",
        MASK + "s = Add(x, m)",
        MASK + "a = Add(m, x) s = Add(a, bias)",
        MASK + "a = Add(m, bias) s = Add(x, a)",
        MASK + f"a = Where(causal, x, ${LOWEST}) s = Add(a, m)",
        f"c = Cast<to = 1>(keep) d = Sub($1.0, c) m = Mul(d, ${LOWEST}) s = Add(x, m)",
    ],
)
def test_a_mask_comes_within_range_and_hides_as_before(scores):
    result = for_the_npu(f"{scores} y = Softmax(s)")
    assert max(np.abs(each).max() for each in result.constants.values()) == 16384
    assert not result.report.warnings


def test_a_number_that_is_no_mask_stays_and_is_named():
    result = for_the_npu(MASK + "y1 = Add(x, m) y = Softmax(y1)")
    assert "weaken_masks" not in result.fired
    assert "float16, which may overflow at the Where" in result.report.warnings[0]
