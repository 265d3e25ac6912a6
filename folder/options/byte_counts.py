"""Byte counts as people read and type them."""

import math
import re

from folder.errors import UsageError

_UNITS = ("B", "KB", "MB", "GB", "TB")


def _scaled(size: int) -> tuple[float, str]:
    power = min(int(math.log10(max(size, 1))) // 3, len(_UNITS) - 1)
    return size / 1000**power, _UNITS[power]


def format_size(size: int) -> str:
    amount, unit = _scaled(size)
    return f"{amount:.{int(unit != 'B' and amount < 100)}f} {unit}"


def ceil_size(size: int) -> str:
    """A round size, spelled for a flag, that is at least `size`."""
    amount, unit = _scaled(size)
    return f"{math.ceil(amount)}{unit}"


def parse_size(text: str) -> int:
    """`10MB` is ten million bytes, `10 MiB` is ten times 2**20, and a bare number counts bytes."""
    number = r"\d{1,18}(?:\.\d*)?(?:e\d{1,2})?|\.\d+"
    found = re.fullmatch(
        rf"({number})\s*(?:([kmgt])(i?))?(?:b|bytes?)?", text.strip().lower().replace("_", "")
    )
    if found is None:
        raise UsageError(f"cannot read the size {text!r}: write it as 500KB, 1.5MB or 2GiB")
    amount, prefix, binary = found.groups()
    return round(float(amount) * math.pow(1024 if binary else 1000, " kmgt".index(prefix or " ")))
