"""Errors for mistyped names."""

import heapq
from collections.abc import Collection

from folder.errors import UsageError

_MOST_LISTED = 8
_MOST_COMPARED = 500


def _triples(name: str) -> set[str]:
    return {name[start : start + 3].lower() for start in range(len(name))}


def no_such(what: str, name: str, names: Collection[str]) -> UsageError:
    """Offers the nearest names, or the first few if none is near."""
    import difflib

    wanted = _triples(name)  # difflib is too slow for all the names of a large model
    likely = heapq.nsmallest(_MOST_COMPARED, names, key=lambda each: len(wanted ^ _triples(each)))
    by_case = {each.lower(): each for each in likely}
    near = [by_case[each] for each in difflib.get_close_matches(name.lower(), by_case)]
    if near:
        return UsageError(f"there is no {what} {name!r}; did you mean {' or '.join(map(repr, near))}?")
    listed = ", ".join([*map(repr, list(names)[:_MOST_LISTED]), *["..."] * (len(names) > _MOST_LISTED)])
    return UsageError(
        f"there is no {what} {name!r}; " + (f"there are {listed}" if names else "there are none")
    )
