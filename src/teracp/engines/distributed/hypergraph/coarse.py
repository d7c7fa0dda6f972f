"""Whole groups are dealt to the parts by Mt-KaHyPar, on a small graph of the rows that they share."""

from __future__ import annotations

import numpy as np

from ....core.sorting import run_heads, sort_order
from ....machine.extras import optional
from ....machine.threads import cores
from .pattern import Sample

mtkahypar = optional("mtkahypar", "mpi", "hypergraph partitioning")

CRUMBS = 0.02  # of the nonzeros. The smallest groups that make it up are often most groups, and are dealt in turn
LINKS = 4  # the strongest of each group are kept. The rest are mostly chance, and would take most of the time


def parts_of_groups(
    groups: np.ndarray, sample: Sample, parts: int, imbalance: float, rng: np.random.Generator
) -> np.ndarray:
    """Each group's part. The parts are as even as whole groups allow."""
    sizes = np.bincount(groups)
    ascending = np.argsort(sizes, kind="stable")
    large = np.sort(ascending[sizes[ascending].cumsum() > CRUMBS * len(groups)])
    numbers = np.full(len(sizes), -1, groups.dtype)
    numbers[large] = np.arange(len(large))
    links, strengths = _strongest(*_links(numbers[groups[sample.entries]], sample.starts, len(large)), len(large))
    dealt = np.arange(len(sizes), dtype=np.int32) % parts
    dealt[large] = _cut(sizes[large], links, strengths, parts, imbalance, int(rng.integers(2**31)))
    return dealt


def _cut(
    sizes: np.ndarray, links: np.ndarray, strengths: np.ndarray, parts: int, imbalance: float, seed: int
) -> list[int]:
    library = mtkahypar.initialize(cores(), False)
    context = library.context_from_preset(mtkahypar.PresetType.DETERMINISTIC)  # the others do not repeat
    context.set_partitioning_parameters(parts, imbalance, mtkahypar.Objective.CUT)
    context.logging = False
    mtkahypar.set_seed(seed)
    graph = library.create_graph(context, len(sizes), len(links), links.tolist(), _fitted(sizes), _fitted(strengths))
    return graph.partition(context).get_partition()


def _fitted(weights: np.ndarray) -> list[int]:
    """Mt-KaHyPar sums weights in 32 bits."""
    divisor = weights.sum() // 2**29 + 1
    return (-(-weights // divisor)).tolist()


def _links(met: np.ndarray, starts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of groups that follow one another in some row's sample, and how often they do. -1 is no group."""
    linked = np.append(False, (met[1:] != met[:-1]) & (met[1:] >= 0) & (met[:-1] >= 0))
    linked[starts[starts < len(met)]] = False
    before, after = met[:-1][linked[1:]], met[linked]
    keys = np.minimum(before, after).astype(np.int64) * count + np.maximum(before, after)
    keys.sort()
    heads = np.flatnonzero(run_heads([keys]))
    return np.stack(np.divmod(keys[heads], count), axis=1), np.diff(heads, append=len(keys))


def _strongest(links: np.ndarray, strengths: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Those that are among the strongest at either end."""
    ends, top = links.ravel(), int(strengths.max(initial=0))
    order = sort_order([ends, np.repeat(top - strengths, 2)], [count, top + 1])
    degrees = np.bincount(ends, minlength=count)
    places = np.arange(len(ends)) - np.repeat(degrees.cumsum() - degrees, degrees)
    kept = np.unique(order[places < LINKS] // 2)
    return links[kept], strengths[kept]
