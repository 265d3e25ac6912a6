import numpy as np
import pytest

from folder.checking import check
from folder.errors import UsageError
from tests.checking.models import unary


def test_given_inputs_replace_generated_ones(tmp_path):
    a, b = unary("y = Abs(x)"), unary("y = Relu(x)")
    np.savez(tmp_path / "real.npz", x=np.ones((4, 3)))
    assert check(a, b, inputs=tmp_path / "real.npz").sizes == ({"n": 4},)
    assert check(a, b, inputs={"x": [[1, 2, 3]]})
    assert not check(a, b, inputs=[{"x": [[1, 2, 3]]}, {"x": [[1, 2, -3]]}])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": [[1, 2, 3]]}, "no input 'z'"),
        ({}, "lack 'x'"),
        ([], "is empty"),
        ({"x": [1, 2, 3]}, r"has shape \[3\]"),
        ({"x": [[1, 2]]}, r"must have \[n=1, 3\]"),
        ({"x": [[1.5, 2, 3]]}, "takes int64"),
        ({"x": [["a", "b", "c"]]}, "takes int64"),
        ({"x": [[1, 2, 3]]}, "break the assumption 'n>=2'"),
        ("no such file.npz", "cannot read"),
        (__file__, "not an .npz"),
    ],
)
def test_unfit_inputs_are_refused(inputs, message):
    model = unary("y = Abs(x)", dtype="int64", assumptions="n>=2")
    with pytest.raises(UsageError, match=message):
        check(model, model, inputs=inputs)
