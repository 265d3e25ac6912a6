import pytest
from hypothesis import given
from hypothesis import strategies as st

from folder import UsageError
from folder.options.input_shapes import parse_dims, parse_shapes
from tests.test_options import seeded


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("1,3,224,224", {"": (1, 3, 224, 224)}),
        ("1x3", {"": (1, 3)}),
        ("7", {"": (7,)}),
        ("x:1 X 3", {"x": (1, 3)}),
        ("x:1\N{MULTIPLICATION SIGN}3", {"x": (1, 3)}),
        ("x:torch.Size([1, 3])", {"x": (1, 3)}),
        ("x=(3,)", {"x": (3,)}),
        ("x:[]", {"x": ()}),
        ("x:Nx3xHxW", {"x": ("N", 3, "H", "W")}),
        ("x:batchx3", {"x": ("batch", 3)}),
        ("x:-1x?x3", {"x": (None, None, 3)}),
        ("x:max_len", {"x": ("max_len",)}),
        ("x=['batch', None, 3]", {"x": ("batch", None, 3)}),
        ("x:past + seq,2", {"x": ("past + seq", 2)}),
        ("'input:0':1x3", {"input:0": (1, 3)}),
        ("layer 1 in:2", {"layer 1 in": (2,)}),
        ("a:1x3,b:0:2x4", {"a": (1, 3), "b:0": (2, 4)}),
        ("a:1,3 b=[2, 4]", {"a": (1, 3), "b": (2, 4)}),
    ],
)
def test_shapes_as_people_type_them(text, shapes):
    assert dict(parse_shapes(text)) == shapes


@pytest.mark.parametrize(
    "text", ["", "x", "input1", "x:", "x:1,,3", "x:1.5", "x:[1,3", "x:1x", "x:1e3", f"x:{2**63}"]
)
def test_a_doubtful_shape_is_refused(text):
    with pytest.raises(UsageError):
        parse_shapes(text)


names = st.from_regex(r"[a-z/][a-zA-Z0-9_./:]{0,8}", fullmatch=True)
sizes = st.lists(st.integers(0, 10**6), min_size=1, max_size=5)
SPELLINGS = [
    str,
    lambda shape: str(tuple(shape)),
    *(lambda s, by=by: by.join(map(str, s)) for by in (",", "x", " ", ", ")),
]


@seeded
@given(names, st.sampled_from([":", "=", " = ", ": "]), sizes, st.sampled_from(SPELLINGS))
def test_every_spelling_gives_the_same_shape(name, sign, shape, spell):
    assert parse_shapes(f"{name}{sign}{spell(shape)}") == [(name, tuple(shape))]


@seeded
@given(
    st.dictionaries(
        st.from_regex(r"[a-z][a-z_.]{0,5}( \+ 1)?", fullmatch=True), st.integers(0, 10**9), min_size=1
    ),
    st.sampled_from(["=", ":", " = "]),
    st.sampled_from([",", ", ", " ", ";"]),
)
def test_every_spelling_gives_the_same_dims(dims, sign, between):
    assert dict(parse_dims(between.join(f"{name}{sign}{size}" for name, size in dims.items()))) == dims


@pytest.mark.parametrize("text", ["", "n", "n=", "=1", "n=-1", "n=N", "n=1.5", "n=1,024"])
def test_a_doubtful_dim_is_refused(text):
    with pytest.raises(UsageError, match="batch=1"):
        parse_dims(text)
