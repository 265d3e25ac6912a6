"""For `kernels`, until it imports from `rules.attention`."""

from folder.rewriting import Builder, Node, Value, known
from folder.rules.attention.blocks import Block, blocks_in
from folder.rules.attention.scores import without_shape_readers


class _Block(Block):
    def detached(self, build: Builder) -> dict[Value, Value]:
        return without_shape_readers(build, self)


def block_around(softmax: Node) -> _Block:
    return _Block(**vars(known(blocks_in(softmax.result.region).get(softmax))))
