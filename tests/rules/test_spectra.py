import numpy as np
import pytest

from tests.harness import declines, fires, session
from tests.rules.snippets import model


@pytest.mark.parametrize(
    "call", ["STFT(x, $3, window)", 'STFT<onesided = 0>(x, $4, "", $8)', "STFT(x, $1, odd, $7)"]
)
def test_a_short_stft_is_a_conv(call):
    result = fires(
        "stft_to_conv", model("float[n,s,1] x", f"y = {call}", window=(8,), odd=(7,)), feeds=signals(40)
    )
    assert "STFT" not in result.ops


def signals(*shape):
    return [{"x": np.random.default_rng(0).standard_normal((2, *shape, 1), np.float32)}]


def test_the_conv_is_at_least_as_accurate():
    window, (feed,) = np.hanning(400).astype(np.float32), signals(2000)
    made = model("float[n,s,1] x", "y = STFT(x, $160, window)", window=window)
    frames = np.lib.stride_tricks.sliding_window_view(feed["x"][..., 0].astype(float), 400, axis=1)[:, ::160]
    wanted = np.fft.rfft(frames * window)[..., None].view(float)
    both = made, fires("stft_to_conv", made, feeds=[feed], tolerance=1e-2).model
    before, after = (np.abs(session(each).run(None, feed)[0] - wanted).max() for each in both)
    assert after <= min(before, 1e-4)


def test_a_long_stft_and_one_of_a_given_window_stay():
    long = model("float[n,s,1] x", "y = STFT(x, $512, window)", window=(2048,))
    declines("stft_to_conv", long, feeds=signals(4096), max_growth=10**8)
    declines("stft_to_conv", model("float[n,16,1] x, float[8] window", "y = STFT(x, $2, window)"))


@pytest.mark.parametrize(
    ("parts", "call"),
    [
        (1, "DFT(x)"),
        (1, "DFT<onesided = 1>(x)"),
        (2, "DFT(x)"),
        (2, "DFT<inverse = 1>(x)"),
        (1, "DFT(x, $8)"),
        (2, "DFT(x, $4)"),
    ],
)
def test_a_short_dft_is_a_matmul(parts, call):
    assert (
        "DFT"
        not in fires(
            "dft_to_matmul", model(f"float[n,6,{parts}] x", f"y = {call}", opset=17), assume="n>=1"
        ).ops
    )


def test_a_dft_of_another_axis_stays():
    declines("dft_to_matmul", model("float[2,6,4,1] x", "y = DFT<axis = 1>(x)", opset=17))
