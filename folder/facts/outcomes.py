"""The ways in which inference or a rule stops short."""

from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


class Undecided(Exception):  # a verdict, not an error
    """What was asked for is not known. A rule that meets this declines, and an inference gives up."""


class Fault(Exception):
    """The node fails whenever it runs."""


@dataclass(frozen=True)
class Obstacle:
    """Why a sound rewrite is held back, and the flag that would release it, if one would."""

    reason: str
    flag: str | None = None


class HeldBack(Undecided):
    def __init__(self, reason: str, flag: str | None = None) -> None:
        super().__init__(reason)
        self.obstacle = Obstacle(reason, flag)


def known(thing: T | None) -> T:
    if thing is None:
        raise Undecided
    return thing


def require(condition: object) -> None:
    if not condition:
        raise Undecided
