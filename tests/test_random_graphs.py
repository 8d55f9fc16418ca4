"""Random graphs against the oracle. LITECL_TEST_GRAPHS=FIRST:STOP chooses the seeds, as in 0:5000."""

import os

import pytest

from support.builder import Model
from support.layers import CPU_ONLY
from support.oracle import TARGETS, check
from support.random_graphs import RandomGraph

SEEDS = range(*map(int, os.environ.get("LITECL_TEST_GRAPHS", "0:40").split(":")))
TOGETHER = 10  # graphs in one model, since each program has a fixed cost to build
BATCHES = [SEEDS[first : first + TOGETHER] for first in range(0, len(SEEDS), TOGETHER)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"{seeds.start}:{seeds.stop}")
def test_graphs(seeds, target):
    model = Model()
    graphs = [RandomGraph(model, seed) for seed in seeds]
    declined = {CPU_ONLY for graph in graphs if graph.uses_cpu}
    # A sum of a few numbers may cancel, and leave nothing for its error to be relative to.
    check(model, declined=declined, slack=1e-4, min_partition_nodes=1, cache_dir="off", **TARGETS[target])
