"""Phrases that the terminal, the reports and `folder explain` share."""


def printable(line: str) -> str:
    """Names from a model must not steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
