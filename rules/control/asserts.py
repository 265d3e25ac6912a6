"""Assertions."""

from folder.rewriting import TOKEN, Builder, Node, Replacement, op, rule


def _remove(build: Builder, node: Node) -> Replacement:
    build.supersede(node)
    return [build.constant(TOKEN) for _ in node.outputs]


@rule(op.Assert())
def drop_proved_assert(build: Builder, node: Node) -> Replacement:
    """An assertion that facts prove goes, and a token that something reads becomes a constant."""
    return _remove(build, node) if node.is_proved else None


@rule(op.Assert())
def strip_assert(build: Builder, node: Node) -> Replacement:
    """With --strip-asserts an assertion goes though it is not proved."""
    return _remove(build, node) if node.options.strip_asserts and node.is_assertion else None
