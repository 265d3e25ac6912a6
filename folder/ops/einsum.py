"""The equation of an Einsum."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

Size = TypeVar("Size")

_DOTS = "0123456789"  # name the axes that an ellipsis stands for, the last of them 9


class Equation(NamedTuple):
    """A letter for each axis of each operand, and of the result."""

    terms: list[str]
    result: str

    @property
    def summed(self) -> str:
        return "".join(letter for letter in dict.fromkeys("".join(self.terms)) if letter not in self.result)

    @property
    def has_diagonal(self) -> bool:
        return any(len(set(term)) < len(term) for term in self.terms)

    def sizes(self, shapes: Sequence[Sequence[Size]]) -> Iterator[list[Size]]:
        """For each axis of the result, the sizes of its letter. ONNX's inference heeds only the first."""
        pairs = [pair for each in zip(self.terms, shapes, strict=True) for pair in zip(*each, strict=True)]
        return ([size for letter, size in pairs if letter == wanted] for wanted in self.result)


def parse_equation(text: str, ranks: Sequence[int]) -> Equation | None:
    """None if it does not fit operands of these ranks."""
    left, arrow, right = text.replace(" ", "").partition("->")
    terms = [
        term.replace("...", _DOTS[len(_DOTS) - (rank - len(term) + len("...")) :])
        for term, rank in zip(left.split(","), ranks, strict=False)
    ]
    every = "".join(terms)
    dots = "".join(sorted(set(every) & set(_DOTS)))
    lone = sorted(letter for letter in every if every.count(letter) == 1 and letter not in dots)
    result = right.replace("...", dots) if arrow else dots + "".join(lone)
    fits = left.count(",") < len(ranks) and list(map(len, terms)) == list(ranks) and set(result) <= set(every)
    return Equation(terms, result) if fits else None
