"""Random programs mean the same when their blocks stop and go on, as those of a team do."""

import re
from itertools import count, islice

import pytest

import treadle as td
from tests.fuzz.generator import generate
from tests.fuzz.outcome import actual_outcome, difference


def in_clusters(source):
    source = re.sub(r"td\.shared\.array\(.*\)", r"td.shared.map(\g<0>, RANK)", source)
    source = source.replace("RANK", "td.linearBlockIdxInCluster")
    return source.replace("td.syncthreads()", "td.cluster_sync()")


def cooperative(source):
    return source.replace("td.syncthreads()", "td.cg.this_grid().sync()")


@pytest.fixture(scope="module")
def programs():
    found = (program for program in map(generate, count()) if "syncthreads()" in program[0])
    return list(islice(found, 3))


@pytest.mark.parametrize("rewrite", [in_clusters, cooperative])
def test_random_programs(monkeypatch, programs, rewrite):
    def launcher(kernel, shape, stream):
        cluster = tuple(2 if size % 2 == 0 else 1 for size in shape.grid[:2])
        shape = shape._replace(cluster=(*cluster, 1) if max(cluster) > 1 else (shape.grid[0], 1, 1))
        return plain(kernel, shape._replace(is_cooperative=rewrite is cooperative), stream)

    plain = td.Kernel._launcher
    monkeypatch.setattr(td.Kernel, "_launcher", launcher)
    with td.Device("cpu"):
        for source, expected in programs:
            assert difference(actual_outcome(rewrite(source)), expected) is None, source
