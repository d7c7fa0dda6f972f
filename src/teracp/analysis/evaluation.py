"""A model's scores on held-out data, each beside that of the plainest guess."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core import checks
from ..core.alignment import lacking, mode_order
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.scalar_search import least_between
from ..core.source import Source
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use
from ..machine import memory
from ..machine.threads import spans
from ..objectives.losses.base import SQUARED, Loss
from ..objectives.zeros import expected_squares, zeros_total
from .deviance import loss_of
from .ranking import SCORES, Exclusions, Queries, cells_on_rows, expected_in, is_centred, own_rows, with_typical

LEVELS = 14  # in natural logarithms: how far either way the level of sparse test data is sought
LEVEL_STEPS = 35  # which find it to a millionth
CELL_BYTES, INDEX_BYTES = 48, 48  # for a cell that is scored, and more for each of its modes

Scores = dict[str, tuple[float, float]]  # by name: the model's, and the baseline's


class _Test(NamedTuple):
    rows: list[np.ndarray]  #: by the model's mode: its row for each of the data's, or -1 for a typical one
    cells: np.ndarray  #: on the model's rows
    values: np.ndarray
    zeros: float  #: cells that are not listed, and hold zero
    leveled: bool  #: whether the data is a sample of events, whose total has a level of its own


def evaluate(model: Model, X: Any, mode: int | str | None, count: int, known: Any) -> pd.DataFrame:
    count = checks.whole(count, "the number of items")
    target = None if mode is None else model.axes.number(mode)
    if known is not None and not isinstance(known, SparseTensor):
        raise TypeError("known must be a SparseTensor: the data that was fitted")
    test = _read(model, X)
    scores, level = _errors(model, test, known)
    if target is not None:
        scores |= _rankings(model, test, target, count, known)
    frame = pd.DataFrame.from_dict(scores, "index", columns=["model", "baseline"]).rename_axis("score")
    frame.attrs = {"cells": len(test.values), "unseen": int((test.cells < 0).any(axis=1).sum()), "level": level}
    return frame


def _read(model: Model, X: Any) -> _Test:
    data, axes = as_tensor(X)
    ours, loss, places = model.axes, loss_of(model), mode_order(model.axes, axes)
    leveled = isinstance(data, SparseTensor) and data.absent == "zero"
    if leveled and model.info.absent == "missing":
        raise ValueError("unlisted cells were missing in the fit: give the test data absent='missing' too")
    if isinstance(data, SparseTensor):
        listed, axes = rows_in_use(data)
        coords, values = listed.coords, data.values.astype(np.float64)
    else:
        for mode, place in enumerate(places):
            if axes.shape[place] != ours.shape[mode] and not axes.labelled(place):
                raise ValueError(f"{ours.name(mode)} {lacking(ours, mode, axes, place, 0)}")
        array = Source(data).whole()
        coords, values = np.argwhere(~np.isnan(array)), array[~np.isnan(array)].astype(np.float64)
    if not len(values):
        raise ValueError("the test data has no known cell")
    rows = [own_rows(ours, mode, axes, place, np.arange(axes.kept[place])) for mode, place in enumerate(places)]
    rows = [np.where(np.isin(own, model.unknown_rows(mode)), -1, own) for mode, own in enumerate(rows)]
    zeros = math.prod(map(float, axes.kept)) - len(values) if leveled else 0
    if zeros and (is_centred(model) or not loss.zero_power):  # their total has no closed form
        needed = (zeros + len(values)) * (CELL_BYTES + len(places) * INDEX_BYTES)
        memory.require(needed, memory.budget(None), "scoring every unlisted zero of the test data")
        array = SparseTensor(coords, values, axes.kept).to_dense()
        coords, values, zeros = np.indices(array.shape).reshape(array.ndim, -1).T, array.ravel(), 0
    if (wrong := ~(loss.allows(values) & np.isfinite(values))).any():
        raise ValueError(f"a cell holds {values[wrong][0]:.9g}, but the {loss.name} loss needs values {loss.domain}")
    cells = np.stack([own[coords[:, place]] for own, place in zip(rows, places)], axis=1)
    return _Test(rows, cells, values, zeros, leveled and loss.link not in ("log", "logit"))


def _errors(model: Model, test: _Test, known: SparseTensor | None) -> tuple[Scores, float]:
    """The scores of the values, and what the model was multiplied by for them."""
    loss, values, cells = loss_of(model), test.values, len(test.values) + test.zeros
    entries = loss.best(expected_in(model, test.cells))
    factors, unlisted = [], 0.0
    if test.zeros:
        factors = [with_typical(model, mode)[rows] for mode, rows in enumerate(test.rows)]
        factors[0] *= model.weights
        unlisted = max(zeros_total(loss, factors, {}) - float(loss.value(np.zeros(len(values)), entries).sum()), 0)

    def deviance(level: float) -> float:
        of_zeros = loss.deviance_scale * unlisted * level ** (loss.zero_power or 0)
        return float(loss.deviance(values, level * entries).sum()) + of_zeros

    level = 1.0
    if test.leveled:
        level = math.exp(least_between(lambda exponent: deviance(math.exp(exponent)), -LEVELS, LEVELS, LEVEL_STEPS))
    expected = loss.expected(level * entries)
    squares = float(np.square(values - expected).sum())
    if test.zeros:
        whole = expected_squares(loss, [factors[0] * level, *factors[1:]], careful=True)
        squares += max(whole - float(np.square(expected).sum()), 0)
    from_training = known is not None and known.absent == "missing" and known.nnz and not test.leveled
    mean = float(known.values.mean(dtype=np.float64)) if known and from_training else values.sum() / cells
    scores = {"rmse": (math.sqrt(squares / cells), math.sqrt(_of_constant(SQUARED, test, mean) / cells))}
    if loss.name != "squared":
        scores["deviance"] = (deviance(level) / cells, _of_constant(loss, test, mean) / cells)
    return scores, level


def _of_constant(loss: Loss, test: _Test, mean: float) -> float:
    entry = float(loss.best(np.array(mean)))
    of_zeros = test.zeros and test.zeros * float(loss.deviance(np.zeros(1), np.full(1, entry))[0])
    return float(loss.deviance(test.values, np.full(len(test.values), entry)).sum()) + of_zeros


def _rankings(model: Model, test: _Test, target: int, count: int, known: SparseTensor | None) -> Scores:
    """Each nonzero's place among the target's rows, given its other labels. An unseen row has none."""
    positives, length = test.cells[test.values != 0], model.axes.kept[target]
    if not len(positives):
        raise ValueError("the test data has no nonzero cell to rank")
    others = [mode for mode in range(len(model.shape)) if mode != target]
    cells = positives[positives[:, target] >= 0]
    cells = cells[np.lexsort(cells[:, others].T)]
    firsts = np.flatnonzero(np.diff(cells[:, others], axis=0, prepend=-2).any(axis=1))
    queries = Queries(model, target, {mode: cells[firsts, mode] for mode in others})
    seen = cells[:0] if known is None else cells_on_rows(model, known, range(len(model.shape)))
    exclusions = Exclusions.of(queries, seen)
    counted = (cells if known is None else seen)[:, target]
    popularity = np.bincount(counted[counted >= 0], minlength=length).astype(np.float64)
    popularity[model.unknown_rows(target)] = -np.inf
    places, bounds = np.full((2, len(positives)), np.inf), np.append(firsts, len(cells))
    for part in spans(queries.count, SCORES // length):
        mine = slice(bounds[part.start], bounds[part.stop])
        starts, rows = bounds[part.start : part.stop + 1] - mine.start, cells[mine, target]
        for ranker, scores in enumerate([queries.scores(part), np.tile(popularity, (len(starts) - 1, 1))]):
            places[ranker, mine] = _places(scores, starts, rows, exclusions.pairs(part))
    gains = {
        f"hits@{count}": places <= count,
        "mrr": 1 / places,
        f"ndcg@{count}": (places <= count) / np.log2(1 + places),
    }
    return {name: tuple(gain.mean(axis=1).tolist()) for name, gain in gains.items()}


def _places(scores: np.ndarray, starts: np.ndarray, rows: np.ndarray, excluded: Any) -> np.ndarray:
    """Of the test's ``rows``, which begin at ``starts`` for each line. They are no rivals of each other."""
    lines = np.repeat(np.arange(len(scores)), np.diff(starts))
    own = scores[lines, rows]
    scores[excluded] = scores[lines, rows] = -np.inf
    places = np.empty(len(rows))
    for part in spans(len(rows), SCORES // scores.shape[1]):
        rivals, score = scores[lines[part]], own[part, None]
        ahead, level = (np.count_nonzero(compare(rivals, score), axis=1) for compare in (np.greater, np.equal))
        places[part] = 1 + ahead + level / 2
    return places
