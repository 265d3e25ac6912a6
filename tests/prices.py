"""On tiny tensors a kernel's launch outweighs all else, and cost vetoes what would pay on real ones."""

import dataclasses
from unittest import mock

from folder.analyses.cost import Prices


def without_launch_price(is_free=True):
    """A context in which a tiny model stands for a large one."""
    price = Prices.of

    def without_launch(prices, node, point):
        return price(dataclasses.replace(prices, launch=0), node, point)

    return mock.patch.object(Prices, "of", without_launch if is_free else price)
