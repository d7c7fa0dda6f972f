"""The public tensor products, for dense and sparse tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import checks
from ..core.algebra import evaluate
from ..core.foreign import as_tensor
from ..core.mapped import is_mapped
from ..core.seams import Layout, Problem, collect
from ..core.source import Source
from ..core.tensor import SparseTensor
from ..engines.dense.engine import UNSURVEYED, DenseProblem, Stored
from ..engines.dense.products import Products, around
from ..engines.gpu.card import Card, opened
from ..engines.resources import Resources
from ..engines.sparse.cells import Cells, rows_in_use
from ..machine import memory
from ..machine.arrays import as_floats, beside, inverse
from ..machine.monitor import Monitor
from ..machine.progress import Progress
from ..machine.threads import Threads, cores
from ..strategies.in_memory import in_reach
from ..strategies.listed import local_problem, plan_engine
from ..strategies.methods import ALS


def _stored(data: Any, dtype: np.dtype, card: Card | None, threads: Threads) -> Stored:
    array = data if is_mapped(data) and not card else in_reach(Source(data), card, threads)  # one reading needs no copy
    return Stored(as_floats(array, dtype), dtype)


def mttkrp(
    X: Any,
    factors: Any,
    mode: int | str,
    *,
    engine: str = "auto",
    threads: int | None = None,
    device: str | None = None,
) -> np.ndarray:
    """The unfolding of ``X`` in ``mode`` times the Khatri-Rao product of the other modes' factors.

    ``factors`` has one matrix per mode, and that of ``mode`` is ignored. In modes of raw ids they may
    have just the rows in use, as a model's do, and then so has the result. A sparse tensor keeps its sorted copies
    from call to call. ``engine`` is as for ``ALS``, and ``device`` as for ``cp``. The result is on that device.
    """
    data, axes = as_tensor(X)
    mode, scheme = axes.number(mode), ALS(engine).engine
    if isinstance(data, SparseTensor):
        cells, kept = rows_in_use(data)
        if kept.kept == data.shape or any(
            np.shape(f)[:1] == (k,) != (n,) for f, k, n in zip(factors, kept.kept, data.shape)
        ):
            axes = kept
        else:
            cells = Cells(data.coords, data.values, data.shape)
    factors = checks.factor_list(factors, [None if m == mode else n for m, n in enumerate(axes.kept)], "factors", None)
    given = [factor for m, factor in enumerate(factors) if m != mode]
    dtype, rank = np.result_type(checks.working_dtype(data.dtype), *given), given[0].shape[1]
    factors[mode] = np.broadcast_to(np.zeros(rank), (axes.kept[mode], rank))
    pool = Threads(cores() if threads is None else checks.whole(threads, "threads"))
    with pool, opened(device, data, None, Layout()) as card:
        if isinstance(data, SparseTensor):
            resources = Resources(memory.budget(None), pool, Monitor(Progress(False)), card=card)
            order = tuple(range(data.ndim))
            planned = plan_engine(cells, rank, dtype, scheme, order, resources)
            problem: Problem = local_problem(cells, planned, dtype, order, resources)
        else:
            stored = _stored(data, dtype, card, pool)
            problem = DenseProblem(stored, rank, Products.for_array(stored.data, pool), survey=UNSURVEYED)
        return collect(problem.engine(factors), mode)


def ttv(X: Any, vectors: Any, modes: int | str | Sequence[int | str]) -> Any:
    """Multiply ``X`` by a vector in each of ``modes``, which then vanish.

    With no mode left the result is a float, and with one an array. With more it is of the same
    kind as ``X``: an array or a SparseTensor. Unlisted cells count as zero.
    """
    data, axes = as_tensor(X)
    chosen = checks.mode_numbers(modes, len(axes.shape), axes.names)
    if len(chosen) == 1 and len(vectors) and np.ndim(vectors[0]) == 0:
        vectors = [vectors]
    if not 0 < len(chosen) == len(set(chosen)) == len(vectors):
        raise ValueError(f"ttv needs distinct modes and one vector for each, not {len(vectors)} for {chosen}")
    columns = {mode: checks.real_array(vector, f"the vector for mode {mode}") for mode, vector in zip(chosen, vectors)}
    for mode, vector in columns.items():
        if vector.shape != (axes.shape[mode],):
            raise ValueError(f"the vector for mode {mode} has shape {vector.shape}, not {(axes.shape[mode],)}")
    dtype = np.result_type(checks.working_dtype(data.dtype), *columns.values())
    left = [mode for mode in range(len(axes.shape)) if mode not in columns]
    if isinstance(data, SparseTensor):
        terms = data.values * evaluate(
            [v[:, None] for v in columns.values()], data.coords[:, chosen], np.ones(1, dtype)
        )
        shape = [data.shape[mode] for mode in left]
        if len(left) > 1:
            names, labels = axes.names and [axes.names[m] for m in left], [axes.labels[m] for m in left]
            return SparseTensor(data.coords[:, left], terms, shape, modes=names, labels=labels)
        if not left:
            return float(terms.sum(dtype=np.float64))
        memory.require(8 * shape[0], memory.budget(None), "the resulting vector")
        return np.bincount(data.coords[:, left[0]], terms, shape[0]).astype(dtype)
    with Threads(cores()) as pool, opened(None, data, None, Layout()) as card:
        stored = _stored(data, dtype, card, pool)
        value, order = stored.data, list(stored.modes)
        for mode in sorted(chosen, key=lambda mode: -axes.shape[mode]):
            axis, vector = order.index(mode), beside(columns[mode].astype(dtype)[:, None], value)
            product = Products(pool).contract(around(value, axis, axis), vector)
            order.remove(mode)
            value = product.reshape([axes.shape[m] for m in order])
    return value.transpose(inverse(order)) if left else float(value)
