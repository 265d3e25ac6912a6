"""The work of a whole run, at one choice of sizes that a person can picture."""

import functools

from folder.analyses.cost import Point, summed, work_of
from folder.facts.region import Region
from folder.results import Work
from folder.symbolic.dims import symbols

BATCH, LENGTH = 1, 128


def typical_work(graph: Region) -> Work:
    """The first of an input's several axes is taken as `BATCH`, and every other open size as `LENGTH`."""
    shapes = (value.fact.shape or () for value in graph.inputs)
    batches = {symbol for shape in shapes if len(shape) > 1 for symbol in symbols(shape[0])}
    point = Point(lambda symbol: BATCH if symbol in batches else LENGTH)
    point.count = functools.cache(point.count)  # type: ignore[method-assign]  # few shapes occur
    return _work_in(graph, point)


def _work_in(region: Region, point: Point) -> Work:
    works = [work_of(node, point) for node in region.nodes]
    for node in region.nodes_of("If", "Loop", "Scan"):
        bodies = [(_work_in(body, point), body.trips) for body in node.regions if body]
        each = (
            Work(*(part * point.of(1 if trips is None else trips) for part in work)) for work, trips in bodies
        )
        works.append(max(each, default=Work()))
    return summed(works)
