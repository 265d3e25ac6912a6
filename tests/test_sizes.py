import pytest
from hypothesis import given
from hypothesis import strategies as st

from folder import UsageError
from folder.options.byte_counts import ceil_size, format_size, parse_size
from tests.test_options import seeded


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("10mb", 10**7),
        ("10 MiB", 10 * 2**20),
        (" 1.5G ", 1_500_000_000),
        (".5kB", 500),
        ("1e6", 10**6),
        ("1_000 bytes", 1000),
    ],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-1", "1,5MB", "1,000", "10 mbit", "nan"])
def test_a_doubtful_size_is_refused(text):
    with pytest.raises(UsageError, match="cannot read the size"):
        parse_size(text)


@seeded
@given(st.integers(1, 10**15))
def test_what_is_printed_reads_back(size):
    assert size <= parse_size(ceil_size(size)) <= 2 * size
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)
