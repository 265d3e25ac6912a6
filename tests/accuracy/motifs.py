"""Small float models around what the inexact rules match, with hostile constants and inputs."""

import math
import re

import numpy as np
import onnx

from tests.harness import parse

# Each makes `y` from `x`, both of shape [1, 2, 3, 3]. `z` is a second input. `$` starts a constant: a number,
# `$c` for any that broadcasts, `$s` for any scalar, `$(2, 3)` for a weight, or `$[0, 1]` for integers.
STEP = "Add(x, $c)", "Sub(x, $c)", "Sub($c, x)", "Mul(x, $c)", "Mul($c, x)", "Div(x, $c)", "Neg(x)"
ARITHMETIC = [f"y = {step}" for step in STEP] + [
    "a = Sub($1, x) y = Mul(a, $c)",
    "a = Mul(x, $s) y = Div(a, $s)",
    "a = Add(x, $c) y = Sub(a, $same)",
    "a = Mul(x, $c) y = Sub(a, $same)",
    "a = Mul(x, $c) y = Mul(a, $same)",
]
MATRIX = "m = Reshape(x, $[6, 3]) {} y = Reshape(r, $[1, 2, 3, 3])"
SIGNALS = (  # enough of them for a rewrite to pay
    "r = Reshape(x, $[1, {}]) t = Tile(r, $[256, 1, 1]) k = Squeeze($[7]) s = {} m = ReduceMean(s, $[0])"
    " y = Reshape(m, $[1, 2, 3, 3])"
)
NORM = "$(2,), $(2,), $(2,), $positive(2,)"
LAYERS = [
    "y = Conv(x, $(2, 2, 1, 1))",
    "y = Conv(x, $(2, 2, 1, 1), $(2,))",
    "y = Conv<group = 2, pads = [1, 1, 1, 1]>(x, $(2, 1, 3, 3), $(2,))",
    "y = ConvTranspose(x, $(2, 2, 1, 1), $(2,))",
    "y = MatMul(x, $(3, 3))",
    f"y = BatchNormalization(x, {NORM})",
    f"a = Conv(x, $(2, 2, 1, 1), $(2,)) y = BatchNormalization(a, {NORM})",
    "a = Mul(x, $s) b = Add(a, $c) y = Conv<pads = [1, 1, 1, 1]>(b, $(2, 2, 3, 3), $(2,))",
    "a = MatMul(x, $(3, 3)) b = Add(a, $(3,)) c = Transpose<perm = [0, 1, 3, 2]>(b) y = Mul(c, $s)",
    "a = Mul(x, $s) b = Mul(z, $s) y = MatMul(a, b)",
    "k = Transpose<perm = [0, 2, 1, 3]>(z) t = Transpose<perm = [0, 2, 3, 1]>(z)"
    " q = Reshape(x, $[1, 3, 2, 3]) p = MatMul(q, t) r = MatMul(p, k) y = Reshape(r, $[1, 2, 3, 3])",
    "a = MatMul(x, $(3, 3)) b = MatMul(x, $(3, 3)) c = MatMul(x, $(3, 3)) d = Max(a, b) y = Add(d, c)",
    MATRIX.format("r = Gemm(m, $(3, 3), $(3,))"),
    MATRIX.format("p = Gemm<transB = 1>(m, $(3, 3), $(3,)) q = Mul(p, $(3,)) r = Add(q, $s)"),
    MATRIX.format("p = MatMul(m, $(3, 3)) q = Add(p, $s) r = Sub(q, $same)"),
    MATRIX.format("p = MatMul(m, $(3, 3)) r = BatchNormalization(p, $(3,), $(3,), $(3,), $positive(3,))"),
    MATRIX.format("p = MatMul(m, $(3, 3)) q = MatMul(m, $(3, 3)) s = Add(p, q) r = Add(s, $(3,))"),
    MATRIX.format(
        "n = Relu(m) p = MatMul(m, $(3, 3)) q = MatMul(n, $(3, 3)) s = Add(p, q) r = Add(s, $(3,))"
    ),
    MATRIX.format("n = Reshape(z, $[3, 6]) t = Transpose(n) r = MatMul(t, $(3, 3))"),
    MATRIX.format("n = Reshape(z, $[3, 6]) t = Gemm($(3, 3), n) r = Transpose(t)"),
    "y = Conv(x, $(2, 2, 1, 1), $zeros(2,))",
    "a = Pad(x, $[0, 0, 1, 1, 0, 0, 1, 1]) y = Conv(a, $(2, 2, 3, 3))",
    "r = Reshape(x, $[1, 2, 9]) a = Pad(r, $[0, 0, 1, 0, 0, 1]) b = Unsqueeze(a, $[2])"
    " c = Conv(b, $(2, 2, 1, 3)) y = Reshape(c, $[1, 2, 3, 3])",
    "a = Pad(x, $[0, 0, 1, 1, 0, 0, 1, 1]) y = AveragePool<kernel_shape = [3, 3]>(a)",
    "a = Conv<pads = [1, 1, 1, 1]>(x, $(2, 2, 3, 3), $(2,)) b = Conv(x, $(2, 2, 1, 1)) y = Add(a, b)",
    "a = MatMul(x, $(3, 3)) b = MatMul(x, $(3, 1)) c = MatMul(b, $(1, 3)) y = Add(a, c)",
    'y = Einsum<equation = "abij,jk->abik">(x, $(3, 3))',
    "a = MatMul(x, $(3, 3)) b = Gather<axis = 1>(a, $[0]) y = Add(z, b)",
    SIGNALS.format("9, 2", "DFT(t)"),
    SIGNALS.format("18, 1", "STFT(t, k, $(4,))"),
    "p = Transpose<perm = [3, 0, 1, 2]>(x) b = Reshape(p, $[3, 2, 3]) c = Conv<pads = [1, 1]>(b, $(2, 2, 3))"
    " d = Reshape(c, $[3, 1, 2, 3]) y = Transpose<perm = [1, 2, 3, 0]>(d)",
    "r = Reshape(x, $[6, 1, 3]) l, s = Scan<num_scan_inputs = 1, body = cell (h, i) => (n, o) {"
    " p = MatMul(i, $(3, 3)) n = Sub(p, h) o = Neg(n) }>($(1, 3), r) y = Reshape(s, $[1, 2, 3, 3])",
]
ROOT = "v = ReduceMean(p, $[-1]) e = Add(v, $1e-5) r = Sqrt(e)"
COMPOSITES = [
    f"m = ReduceMean(x, $[-1]) c = Sub(x, m) p = Mul(c, c) {ROOT} y = Div(c, r)",
    f"p = Mul(x, x) {ROOT} y = Div(x, r)",
    f"a = Div(x, ${math.sqrt(2)}) e = Erf(a) g = Add(e, $1) h = Mul(x, g) y = Mul(h, $0.5)",
    f"s = Mul(x, x) c = Mul(x, s) k = Mul(c, $0.044715) u = Add(x, k) w = Mul(u, ${math.sqrt(2 / math.pi)})"
    " t = Tanh(w) g = Add(t, $1) h = Mul(x, g) y = Mul(h, $0.5)",
    "a = Clip(x, $0, $6) y = Div(a, $6)",
    "y = Clip(x, $0, $1)",
    "a = Add(x, $s) y = HardSigmoid(a)",
    "a = Add(x, $3) b = Clip(a, $0, $6) c = Mul(x, b) y = Div(c, $6)",
    "a = Softplus(x) b = Tanh(a) y = Mul(x, b)",
    "a = Mul(x, $s) y = Max(x, a)",
    "m = ReduceMax(x, $[-1]) c = Sub(x, m) e = Exp(c) s = ReduceSum(e, $[-1]) y = Div(e, s)",
]
OTHERS = [
    "y = Add(x, $0)",
    "y = Add(x, z)",
    "a = Reciprocal(z) y = Mul(x, a)",
    "a = Relu(x) y = Min(a, $s)",
    "a = ReduceSum(x, $[2]) b = ReduceSum(a, $[3]) y = Add(z, b)",
    "y = ReduceMean(x, $[0])",
    "y = MaxPool<kernel_shape = [1, 1]>(x)",
    "a = Less(z, $0.5) b = Not(a) y = Where(b, x, z)",
    "a = Less(z, $0.5) y = Where(a, x, x)",
    "a = Transpose<perm = [0, 2, 3, 1]>(x) b = Relu(a) y = Transpose<perm = [0, 3, 1, 2]>(b)",
]
SHAPE = (1, 2, 3, 3)
_CONSTANT = re.compile(r"\$(\w*\([^)]*\)|\[[^\]]*\]|[-+\w.]+)")
_VALUE = re.compile(r"(?<![\w$.])[a-y](?![\w(])")


class _Constants:
    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.arrays, self.last = rng, dtype, {}, None
        self.reach = 4.5 if dtype is np.float16 else 30

    def magnitudes(self, shape):
        """Ordinary, small and whole, a mask's penalty, or spread over the whole range."""
        rng = self.rng
        match rng.integers(8):
            case 0 | 1 | 2:
                return rng.uniform(0.3, 3, shape)
            case 3 | 4:
                return rng.choice([1.0, 2, 3, 5, 7, 10, 255], shape)
            case 5:
                return np.full(shape, rng.choice([1e4, 1e9, 1e-9, 1.5 * 2 ** np.finfo(self.dtype).nmant]))
            case 6:
                return rng.uniform(1, 2, shape) * 10 ** rng.uniform(-self.reach, self.reach)
        return 10 ** rng.uniform(-self.reach, self.reach, shape)

    def array(self, text):
        if text.startswith("["):
            return np.array(text.strip("[]").split(","), np.int64)
        if text == "same":
            return self.last
        if text[0].isdigit():
            return np.array(float(text), self.dtype)
        kind, _, sizes = text.partition("(")
        shape = tuple(int(size) for size in re.findall(r"\d+", sizes))
        shape = [(), (), (2, 1, 1), (3,)][self.rng.integers(4)] if kind == "c" else shape
        signs = 0 if kind == "zeros" else 1 if kind == "positive" else self.rng.choice([1, 1, -1], shape)
        limit = float(np.finfo(self.dtype).max)
        self.last = np.array(np.minimum(self.magnitudes(shape), limit) * signs, self.dtype)
        return self.last

    def name(self, match):
        self.arrays[name := f"constant{len(self.arrays)}"] = self.array(match[1])
        return name


def _inputs(rng, constants):
    """Noise, a mask, pixels, large whole numbers that lie close together, and any magnitudes at all."""
    crowd = float(rng.choice([100, 2000] if constants.dtype is np.float16 else [1e3, 1e6]))
    yield rng.standard_normal(SHAPE)
    yield rng.integers(0, 2, SHAPE)
    yield rng.integers(0, 256, SHAPE)
    yield crowd + rng.integers(-3, 4, SHAPE)
    yield rng.standard_normal(SHAPE) * 10 ** rng.uniform(-constants.reach, constants.reach) / 3


def case(seed, motif=None):
    """A model and its feeds. One in five ends in a rounding, before which it has one layer at most."""
    rng = np.random.default_rng(seed)
    constants = _Constants(rng, dtype := np.float16 if rng.integers(4) == 0 else np.float32)
    if motif:
        kinds = [ARITHMETIC, [motif], ARITHMETIC][rng.integers(2) :]
    elif rng.integers(5) == 0:
        kinds = [ARITHMETIC] * rng.integers(1, 4)
        kinds += [LAYERS[:5], ARITHMETIC] * int(rng.integers(2))
        kinds.append([f"y = {op}(x)" for op in ("Floor", "Ceil", "Round")])
    else:
        choices = [ARITHMETIC, LAYERS, COMPOSITES, OTHERS]
        kinds = [choices[i] for i in rng.choice(4, rng.integers(2, 6), p=[0.55, 0.25, 0.1, 0.1])]
    body = ""
    for index, kind in enumerate(kinds):
        text = _CONSTANT.sub(constants.name, kind[rng.integers(len(kind))])
        body += _VALUE.sub(lambda m, i=index: f"x{i + 1}" if m[0] == "y" else f"{m[0]}{i}", text) + "\n"
    tensor = f"{'float16' if dtype is np.float16 else 'float'}{list(SHAPE)}"
    model = parse(f"g ({tensor} x0, {tensor} z) => ({tensor} x{len(kinds)}) {{ {body} }}", opset=23)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants.arrays.items())
    with np.errstate(over="ignore"):
        pairs = zip(_inputs(rng, constants), _inputs(rng, constants), strict=True)
        return model, [{"x0": x.astype(dtype), "z": z.astype(dtype)} for x, z in pairs]
