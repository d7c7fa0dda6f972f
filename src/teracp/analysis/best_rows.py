"""The highest products of each query with a mode's rows. Scores exist only a tile at a time, in cache."""

from __future__ import annotations

import numpy as np
from numba import uint64 as unsigned

from ..machine.simd import kernel
from ..machine.threads import Threads, cores, spans
from .ranking import Exclusions, Queries

QUERIES, ROW_BYTES = 128, 4096  # a tile's sides: half a megabyte, which stays in a core's own cache
RUN = 64  # scores that are compared with a query's worst in a few vector instructions


@kernel
def _keep_best(
    tile: np.ndarray,
    first: int,
    cursors: np.ndarray,
    stops: np.ndarray,
    excluded: np.ndarray,
    scores: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Merge a tile, whose columns are the rows from ``first`` on, into each query's descending ``scores``."""
    width, last = tile.shape[1], scores.shape[1] - 1
    for query in range(len(tile)):
        line, worst = tile[query], scores[query, last]
        while cursors[query] < stops[query] and excluded[cursors[query]] < first + width:
            line[excluded[cursors[query]] - first] = -np.inf
            cursors[query] += 1
        for start in range(0, width, RUN):
            stop, better = min(start + RUN, width), False
            for column in range(start, stop):
                better |= line[unsigned(column)] > worst
            if not better:
                continue
            for column in range(start, stop):
                score = line[unsigned(column)]
                if score > worst:
                    place = last
                    while place and scores[query, place - 1] < score:
                        scores[query, place], rows[query, place] = scores[query, place - 1], rows[query, place - 1]
                        place -= 1
                    scores[query, place], rows[query, place] = score, first + column
                    worst = scores[query, last]


def best_rows(queries: Queries, exclusions: Exclusions, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's ``count`` best scores and their rows. Ties go to the first row, and -inf fills what is left."""
    factor = queries.factor.copy()
    factor[queries.model.unknown_rows(queries.target)] = np.nan  # which is never better, so those rows stay out
    parts = spans(len(factor), ROW_BYTES // factor.itemsize)
    panels = [np.ascontiguousarray(factor[part].T) for part in parts]
    scores, rows = np.full((queries.count, count), -np.inf, factor.dtype), np.zeros((queries.count, count), np.int64)

    def work(some: slice) -> None:
        vectors, cursors = queries.vectors(some).astype(factor.dtype), exclusions.starts[some].copy()
        kept = (cursors, exclusions.stops[some], exclusions.rows, scores[some], rows[some])
        room = np.empty(len(vectors) * panels[0].shape[1], factor.dtype)
        for part, panel in zip(parts, panels):
            tile = room[: len(vectors) * panel.shape[1]].reshape(len(vectors), -1)
            _keep_best(np.matmul(vectors, panel, out=tile), part.start, *kept)

    with Threads(cores()) as threads:
        threads.map(work, spans(queries.count, QUERIES))
    return scores, rows
