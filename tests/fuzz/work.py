"""The graphs of `graphs`, from the motifs of needless work alone."""

from tests.fuzz import graphs, graphs_work
from tests.fuzz.graphs_builder import MOTIFS


def program(seed):
    return graphs.program(seed, [each for each in MOTIFS if each[0].__module__ == graphs_work.__name__])
