"""Partitioners: plain functions from nonzeros to parts, and from the rows' users to their owners.

``grid`` and ``random`` depend on a nonzero's coordinates alone, so processes can apply them to
their own shares, and duplicates end up together.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...core.seams import Layout
from ...core.sorting import STEP
from ...machine.extras import optional
from ...machine.threads import cores, spans

FINE_GRAIN_LIMIT = 2_000_000  # nonzeros. Beyond it they are grouped first
IMBALANCE = 0.025
ROW_IMBALANCE = 1.09


def hashes(columns: Sequence[np.ndarray], seed: int = 0) -> np.ndarray:
    """A well-mixed uint64 for each tuple."""
    mixed = np.full(len(columns[0]), seed + 1, np.uint64)
    for part in spans(len(mixed), STEP):
        h = mixed[part]
        for column in columns:
            h += column[part].astype(np.uint64)
            for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
                h *= np.uint64(multiplier)
                h ^= h >> np.uint64(32)
    return mixed


def part_dtype(parts: int) -> np.dtype:
    return np.min_scalar_type(parts - 1)


def layers(column: np.ndarray, length: int, count: int, layout: Layout) -> np.ndarray:
    """For each row, which of ``count`` runs of rows with about equal nonzeros it is in."""
    sizes = layout.sum(np.bincount(column, minlength=length))
    return np.minimum((sizes.cumsum() - sizes / 2) * count // max(sizes.sum(), 1), count - 1).astype(np.int32)


def grid(coords: np.ndarray, shape: Sequence[int], parts: int, layout: Layout) -> np.ndarray:
    """Medium grain: each prime factor of ``parts`` cuts the mode whose layers are longest."""
    counts, primes, left = np.ones(len(shape), int), [], parts
    for prime in range(2, parts + 1):
        while left % prime == 0:
            primes.append(prime)
            left //= prime
    for prime in reversed(primes):
        counts[np.argmax(np.array(shape) / counts)] *= prime
    assigned = np.zeros(len(coords), np.int32)
    for mode in np.flatnonzero(counts > 1).tolist():
        assigned *= int(counts[mode])
        assigned += layers(coords[:, mode], shape[mode], counts[mode], layout)[coords[:, mode]]
    return assigned.astype(part_dtype(parts))


def random(coords: np.ndarray, shape: Sequence[int], parts: int, layout: Layout) -> np.ndarray:
    return (hashes(list(coords.T), seed=1) % np.uint64(parts)).astype(part_dtype(parts))


def hypergraph(coords: np.ndarray, shape: Sequence[int], parts: int, layout: Layout) -> np.ndarray:
    """Fine grain: a vertex per nonzero and a net per row, so that connectivity minus one is the rows sent."""
    mtkahypar = optional("mtkahypar", "mpi", "hypergraph partitioning")
    if parts == 1 or len(coords) <= parts:
        return (np.arange(len(coords)) % parts).astype(part_dtype(parts))
    rows = coords + np.cumsum([0, *shape[:-1]])  # numbered across the modes
    vertices = np.arange(len(coords))
    if len(coords) > FINE_GRAIN_LIMIT:  # each nonzero joins its lightest row, in groups of bounded size
        lightest = rows[vertices, np.bincount(rows.ravel())[rows].argmin(axis=1)]
        pieces = np.bincount(lightest)[lightest] // max(len(coords) // (200 * parts), 1) + 1
        vertices = np.unique(lightest * pieces.max() + vertices % pieces, return_inverse=True)[1]
    weights = np.bincount(vertices)
    nets, pins = np.divmod(np.unique(rows * len(weights) + vertices[:, None]), len(weights))
    members = [net for net in np.split(pins, np.flatnonzero(np.diff(nets)) + 1) if len(net) > 1]
    library = mtkahypar.initialize(cores(), False)
    context = library.context_from_preset(mtkahypar.PresetType.DETERMINISTIC)  # the others do not repeat
    context.set_partitioning_parameters(parts, IMBALANCE, mtkahypar.Objective.KM1)
    context.logging = False
    mtkahypar.set_seed(0)
    graph = library.create_hypergraph(
        context, len(weights), len(members), members, weights.tolist(), [1] * len(members)
    )
    return np.array(graph.partition(context).get_partition(), part_dtype(parts))[vertices]


PARTITIONERS = {"grid": grid, "hypergraph": hypergraph, "random": random}


def drawn_owners(rows: np.ndarray, users: np.ndarray, length: int, parts: int, layout: Layout) -> np.ndarray:
    """Each row goes to one of the parts that use it, by lot. ``(rows, users)`` are this process's pairs."""
    tickets = np.full(length, np.iinfo(np.int64).max)
    np.minimum.at(tickets, rows, (hashes([rows, users], seed=2) >> np.uint64(32)).astype(np.int64) * parts + users)
    tickets = layout.least(tickets)
    return (np.where(tickets == np.iinfo(np.int64).max, np.arange(length), tickets) % parts).astype(part_dtype(parts))


def balanced_owners(rows: np.ndarray, users: np.ndarray, length: int, parts: int, sending: np.ndarray) -> np.ndarray:
    """Owners that even out the rows and the traffic. ``sending`` is each part's so far, and is updated.

    The rows with the least choice go first. A row goes to the busiest of its users that has room,
    which then need not send it, or else to the part with the fewest rows.
    """
    starts = np.searchsorted(rows, np.arange(length + 1))
    choices = np.diff(starts)
    most = max(int(ROW_IMBALANCE * length / parts), -(-length // parts))
    owners, owned, loads = np.empty(length, part_dtype(parts)), [0] * parts, sending.tolist()
    bounds, candidates = starts.tolist(), users.tolist()
    for row in np.argsort(np.where(choices, choices, parts + 1), kind="stable").tolist():
        if with_room := [part for part in candidates[bounds[row] : bounds[row + 1]] if owned[part] < most]:
            owner = max(with_room, key=loads.__getitem__)
            loads[owner] -= 1
        else:
            owner = owned.index(min(owned))
        owners[row] = owner
        owned[owner] += 1
    sending[:] = loads
    return owners
