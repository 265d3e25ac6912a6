import numpy as np

import folder
from tests.harness import ops
from tests.rules.snippets import model


def spectrum(window):
    body = 'y = STFT(x, $160, window, "")'
    return model("float[2,1040,1] x", body, window=window.astype(np.float32))


def test_the_runtimes_rounding_of_a_transform_is_not_blamed_on_a_conv():
    original = spectrum(np.hanning(400))
    result = folder.optimize(original)
    assert "Conv" in ops(result) and folder.check(original, result, tolerance=3e-6)


def test_another_window_is_still_seen():
    assert folder.check(spectrum(np.hanning(400)), spectrum(np.hamming(400))).status == "mismatch"
