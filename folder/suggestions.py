"""Errors for mistyped names."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from folder.errors import UsageError

_MOST_LISTED = 8


def no_such(what: str, name: str, names: Collection[str]) -> UsageError:
    """Offers the nearest names, or the first few if none is near."""
    by_case = {each.lower(): each for each in names}
    near = [by_case[each] for each in difflib.get_close_matches(name.lower(), by_case)]
    if near:
        return UsageError(f"there is no {what} {name!r}; did you mean {' or '.join(map(repr, near))}?")
    listed = ", ".join([*map(repr, list(names)[:_MOST_LISTED]), *["..."] * (len(names) > _MOST_LISTED)])
    return UsageError(
        f"there is no {what} {name!r}; " + (f"there are {listed}" if names else "there are none")
    )
