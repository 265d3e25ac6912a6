"""Tiny models whose sizes, formulas, bounds or strings would grow without end."""

import numpy as np
import onnx
import pytest

import folder
from folder import files
from folder.evaluator import text_bytes
from folder.symbolic import algebra
from folder.symbolic.dims import INF, LONGEST_KEY, as_atom, product
from folder.symbolic.knowledge import Knowledge, Symbols
from tests.harness import ops, optimized, parse


def sizes(count, most=INF):
    source = Symbols()
    return source, [source.fresh(0, most) for _ in range(count)]


def tiled(size, steps):
    body = " ".join(f"s{i} = Shape(x{i}) x{i + 1} = Tile(x{i}, s{i})" for i in range(steps))
    return parse(f"g (float[{size}] x0) => (float[m] x{steps}) {{ {body} }}")


def test_a_product_of_sums_is_not_multiplied_out():
    _, dims = sizes(16)
    whole = product(dim + 2 for dim in dims)
    assert len(whole.key) < 2 * LONGEST_KEY
    assert algebra.substitute(whole, {as_atom(dim): 1 for dim in dims}) == 3**16


def test_the_size_of_a_padded_tensor_stays_right():
    optimized(
        f"""g (float[{",".join(f"d{i}" for i in range(12))}] x) => (int64 y)
        <int64[24] pads = {{{",".join("1" * 12 + "0" * 12)}}}> {{ p = Pad(x, pads) y = Size(p) }}""",
        feeds=[{"x": np.ones((2, *[1] * 11), np.float32)}],
    )


def test_a_bound_that_is_squared_again_and_again_is_given_up():
    source, (dim,) = sizes(1, most=100)
    for _ in range(12):
        dim = source.fresh(0, (dim * dim).high)
    assert dim.high == INF


def test_equalities_do_not_double_a_formula_without_end():
    source, dims = sizes(16)
    knowledge = Knowledge(source)
    for newer, older in zip(dims[:0:-1], dims[-2::-1], strict=True):
        knowledge.equate(newer, older * older)
    assert len(knowledge.refine(dims[-1]).key) <= LONGEST_KEY


def test_a_size_past_int64_is_unknown():
    assert ops(folder.optimize(tiled(3, 8), strict=True)).count("Tile") == 8


def test_an_empty_tensor_with_huge_sizes_is_left_alone():
    model = parse(
        f"g () => (float[a,b,c] y) <int64[3] s = {{0, {2**62}, {2**62}}}> {{ y = ConstantOfShape(s) }}"
    )
    assert ops(folder.optimize(model, strict=True)) == ["ConstantOfShape"]


@pytest.mark.parametrize(
    ("function", "comparison"), [(algebra.maximum, "is_nonnegative"), (algebra.broadcast, "is_one_only_with")]
)
def test_many_operands_are_not_compared_in_pairs(function, comparison, monkeypatch):
    compared = []
    monkeypatch.setattr(algebra, comparison, lambda *dims: compared.append(dims))
    assert len(as_atom(function(*sizes(500)[1])).args) == 500
    assert 0 < len(compared) < 2000


def test_strings_stop_doubling():
    body = " ".join(f"x{i + 1} = StringConcat(x{i}, x{i})" for i in range(23))
    model = parse(f'g () => (string[1] x23) <string[1] x0 = {{"ab"}}> {{ {body} }}', opset=21)
    assert folder.optimize(model, strict=True, max_growth=10**9).ByteSize() < 1_100_000


def test_a_long_list_of_strings_is_not_computed(monkeypatch):
    lengths = []
    monkeypatch.setattr("folder.evaluator.text_bytes", lambda x: lengths.append(x.size) or text_bytes(x))
    body = " ".join(f"x{i + 1} = Concat<axis = 0>(x{i}, x{i})" for i in range(21))
    folder.optimize(parse(f'g () => (string[n] x21) <string[1] x0 = {{"ab"}}> {{ {body} }}'), strict=True)
    assert max(lengths) == 2**17


@pytest.mark.parametrize(("count", "left"), [(1000, []), (100_000, ["Expand"])])
def test_growth_counts_the_bytes_of_strings(count, left):
    text = f"""g () => (string[{count}] y) <string[1] word = {{"{"a" * 200}"}}, int64[1] size = {{{count}}}>
        {{ y = Expand(word, size) }}"""
    assert ops(folder.optimize(parse(text), strict=True)) == left


def test_the_bytes_of_strings_are_those_in_a_file():
    strings = np.array(["", "é", "é", "a" * 127, "a" * 128, "a" * 20_000], object)
    stored = onnx.TensorProto(string_data=[text.encode() for text in strings])
    assert text_bytes(strings) == stored.ByteSize() == files.stored_bytes(files.tensor_of(strings))
