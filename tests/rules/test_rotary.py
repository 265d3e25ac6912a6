import numpy as np
import pytest

import folder
from folder import files
from tests.harness import declines, fires
from tests.rules.snippets import model

INPUTS = "float[b,2,s,8] x, float[1,1,s,4] f"
HALVES = "a, b = Split<axis = 3>(x, $[4, 4]) "
NEIGHBOURS = "a = Slice(x, $[0], $[8], $[3], $[2]) b = Slice(x, $[1], $[8], $[3], $[2]) "
DOUBLED = """g = Concat<axis = 3>(f, f) c = Cos(g) s = Sin(g) n = Neg(b) o = Concat<axis = 3>(n, a)
    l = Mul(x, c) r = Mul(o, s) y = Add(l, r)"""
PAIRS = """c = Cos(f) s = Sin(f) ac = Mul(a, c) bs = Mul(b, s) bc = Mul(b, c) as = Mul(a, s)
    l = Sub(ac, bs) r = Add(bc, as) """
WOVEN = (
    "u = Unsqueeze(l, $[4]) v = Unsqueeze(r, $[4]) w = Concat<axis = 4>(u, v) y = Reshape(w, $[0, 0, 0, 8])"
)


@pytest.mark.parametrize("options", [{"to_opset": 23}, {"target": "onnxruntime"}])
@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (INPUTS, HALVES + DOUBLED),
        (INPUTS, HALVES + PAIRS + "y = Concat<axis = 3>(l, r)"),
        (INPUTS, NEIGHBOURS + PAIRS + WOVEN),
        (
            INPUTS.replace("8", "12"),
            "a, b, rest = Split<axis = 3>(x, $[4, 4, 4]) " + PAIRS + "y = Concat<axis = 3>(l, r, rest)",
        ),
    ],
)
def test_any_spelling_of_a_rotation_is_one_op(inputs, body, options):
    result = fires("compose_rotary_embedding", model(inputs, body), **options)
    assert result.ops[-1] == "RotaryEmbedding"


def test_sequences_with_angles_of_their_own_turn_as_one_in_onnxruntime():
    made = model("float[b,s,2,8] x, float[b,s,1,4] f", HALVES + DOUBLED)
    fires("compose_rotary_embedding", made, target="onnxruntime")
    by_heads = model("float[b,2,s,8] x, float[b,1,s,4] f", HALVES + DOUBLED)
    declines("compose_rotary_embedding", by_heads, target="onnxruntime")


@pytest.mark.parametrize(
    "body",
    [
        HALVES + DOUBLED.replace("g = Concat<axis = 3>(f, f)", "e = Abs(f) g = Concat<axis = 3>(f, e)"),
        HALVES + DOUBLED.replace("Neg", "Identity"),
        HALVES + PAIRS + WOVEN,
        NEIGHBOURS + DOUBLED,
    ],
)
def test_other_angles_signs_or_pairs_are_no_rotation(body):
    declines("compose_rotary_embedding", model(INPUTS, body), to_opset=23)


def test_one_table_may_hold_both_cosines_and_sines():
    body = HALVES + PAIRS.replace("c = Cos(f) s = Sin(f)", "c, s = Split<axis = 3>(f, $[4, 4])")
    made = model(INPUTS.replace("4]", "8]"), body + "y = Concat<axis = 3>(l, r)")
    fires("compose_rotary_embedding", made, to_opset=23)


def test_the_default_brings_in_no_rotary_embedding():
    declines("compose_rotary_embedding", model(INPUTS, HALVES + DOUBLED, opset=23))


def test_a_stored_table_is_read_no_more_often_for_more_layers(monkeypatch):
    def reads(layers):
        body = "h = Shape(x0) length = Gather(h, $2) at = Range($0, length, $1) "
        body += "c = Gather(cos, at) s = Gather(sin, at) "
        for layer in range(layers):
            body += """a@, b@ = Split<axis = 3>(x@, $[4, 4]) n@ = Neg(b@) o@ = Concat<axis = 3>(n@, a@)
                l@ = Mul(x@, c) r@ = Mul(o@, s) """.replace("@", str(layer))
            body += f"x{layer + 1} = Add(l{layer}, r{layer}) "
        angles = np.tile(np.arange(4000, dtype=np.float32).reshape(1000, 4), 2)
        made = model(
            "float[b,2,n,8] x0", f"{body} y = Relu(x{layers})", cos=np.cos(angles), sin=np.sin(angles)
        )
        sizes.clear()
        result = folder.optimize(made, opset=23)
        assert sum(node.op_type == "RotaryEmbedding" for node in result.graph.node) == layers
        return sizes.count(angles.size)

    sizes, read = [], files.read_array
    monkeypatch.setattr(files, "read_array", lambda tensor: sizes.append(tensor.size) or read(tensor))
    assert 0 < reads(1) == reads(4)
