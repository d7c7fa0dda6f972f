"""``cp``: validate, choose a strategy, run it, and make the model."""

from __future__ import annotations

import contextlib
import math
import os
import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.canonical import canonical, divergence
from ..core.foreign import as_tensor
from ..core.model import FitInfo, Model
from ..core.seams import Layout
from ..core.tensor import SparseTensor
from ..engines.gpu.card import opened
from ..engines.sparse.cells import rows_in_use
from ..machine import memory as memories
from ..machine.monitor import Monitor
from ..machine.progress import Progress
from ..machine.threads import Threads
from ..solvers.driver import DEFAULT_MAX_ITER, Job, Outcome
from ..strategies import routes as routing
from ..strategies.methods import Method
from . import request
from .start import start


class ConvergenceWarning(UserWarning):
    """The fit ran out of iterations or passes."""


class DegeneracyWarning(UserWarning):
    """Two components grow without bound and cancel."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a fit. ``model`` is the model so far."""

    def __init__(self, model: Model) -> None:
        super().__init__("the fit was interrupted: this exception's `model` is the model so far")
        self.model = model


def together(comm: Any) -> contextlib.AbstractContextManager[Layout]:
    """The layout for a communicator or None. Within it, a failure on one process ends them all."""
    if comm is None:
        return contextlib.nullcontext(Layout())
    from ..engines.distributed.layout import joined

    return joined(comm)


def cp(
    X: Any,
    rank: int,
    *,
    method: Method | None = None,
    init: Any = None,
    starts: int | None = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    nonneg: bool | Sequence[int | str] = False,
    ridge: float = 0.0,
    fixed: Sequence[int | str] = (),
    memory: str | int | None = None,
    threads: int | None = None,
    device: str | None = None,
    comm: Any = None,
    partition: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit a CP model: minimise |X - M|^2 over the known cells, where M is a sum of ``rank`` outer products.

    Args:
        X: a SparseTensor, an array, or anything with ``shape`` and ``dtype`` that slices like one.
            NaN and masked cells are missing.
        rank: the number of components.
        method: ``ALS()``, ``GaussNewton()``, ``Streamed()`` or ``Paracomp()``. By default it is chosen.
        init: "random", "hosvd", a model, or ``(weights, factors)``. By default it is chosen.
        starts: keep the best of this many starts. By default, a few where they cost little.
        seed: of every random choice.
        tol: stop when iterations lower the error by less than this share of it (1e-6 by default).
            With 0, run ``max_iter`` iterations.
        max_iter: the most iterations on the data.
        nonneg: True, or the modes whose factors must not be negative.
        ridge: add this times the free factors' squared norms, with the weights spread over them.
        fixed: modes that keep their factors from ``init``.
        memory: the most that the fit may add to resident memory: bytes, or text such as "2GB".
            By default 60% of the machine's or container's. On a GPU it bounds the card's memory too.
        threads: by default, every core that the process may use.
        device: "cpu", "cuda" or such as "cuda:1". By default, where the data is. The model is on the host.
        comm: an mpi4py communicator, on which every process makes the same call. Each gives its own
            nonzeros with the whole shape, or the same dense source. The model is returned on rank 0,
            and None on the others.
        partition: how nonzeros are divided among the processes: "grid" (the default), "random", or
            what ``teracp.partition`` made, or its file.
        checkpoint: a file in which an out-of-core fit saves its progress, and from which it resumes.
        progress: show progress on standard error. By default, for long fits on a terminal.

    Raises:
        ValueError, TypeError: for bad input, and for a job that cannot fit in ``memory``.
        Interrupted: on Ctrl-C, carrying the model so far.
    """
    with together(comm) as layout, contextlib.ExitStack() as stack:
        if method is not None and not isinstance(method, Method):
            raise TypeError(f"method must be ALS(), GaussNewton(), Streamed() or Paracomp(), not {method!r}")
        rank = checks.whole(rank, "rank", 1, checks.MAX_RANK)
        monitor = Monitor(Progress(False if layout.rank else progress))
        data, axes, layout = _placed(X, partition, layout, monitor)
        constraints, (cores, neighbours, _) = request.constraints(nonneg, ridge, fixed, axes), layout.share_of_host()
        job = Job(
            rank=rank,
            init=start(init, axes, rank, constraints.fixed),
            starts=None if starts is None else checks.whole(starts, "starts"),
            seed=checks.whole(seed, "seed", 0),
            tol=None if tol is None else checks.amount(tol, "tol"),
            max_iter=checks.whole(max_iter, "max_iter"),
            constraints=constraints,
            memory=min(layout.each(memories.budget(memory, neighbours))),
            threads=Threads(cores if threads is None else checks.whole(threads, "threads", 1, 4096)),
            monitor=monitor,
            layout=layout,
            checkpoint=None if checkpoint is None else os.fspath(checkpoint),
            card=stack.enter_context(opened(device, data, memory, layout)),
        )
        with job.threads, monitor.watching():
            outcome = routing.solve(data, method, job)
            model = cast(Model, None) if layout.rank else _model(outcome, data, axes, job)
    if outcome.stop_reason == "interrupted":
        raise Interrupted(model)
    if model is not None:
        _warn(model, job)
    return model


def _placed(X: Any, partition: Any, layout: Layout, monitor: Monitor) -> tuple[Any, Axes, Layout]:
    """The data that this process works on, the model's axes, and who owns which rows."""
    data, axes = as_tensor(X)
    if partition is not None and (type(layout) is Layout or not isinstance(data, SparseTensor)):
        raise ValueError("partition is for a sparse tensor on MPI: pass comm, or start the command with mpiexec")
    if not isinstance(data, SparseTensor):
        if len(shapes := set(layout.each(axes.shape))) > 1:
            raise ValueError(f"every process must give the same dense tensor, not shapes {sorted(shapes)}")
        return data, axes, layout
    if type(layout) is Layout:
        return data, rows_in_use(data)[1], layout
    from ..engines.distributed.scatter import scatter

    with monitor.phase("scatter"):
        share = scatter(data, "grid" if partition is None else partition, cast(Any, layout))
    return share, share.axes, share.layout


def _model(outcome: Outcome, data: Any, axes: Axes, job: Job) -> Model:
    rules = job.constraints
    fixed = {mode: job.init[mode].copy() for mode in rules.fixed} if isinstance(job.init, list) else {}
    dtype = checks.working_dtype(data.dtype)
    weights, factors = canonical(outcome.factors, outcome.scale, dtype, fixed, rules.nonneg)
    sparse = {"nnz": data.nnz, "absent": data.absent} if hasattr(data, "absent") else {}
    info = FitInfo(
        rel_error=outcome.error,
        stop_reason=outcome.stop_reason,
        history=outcome.history,
        times=outcome.times,
        method=outcome.method,
        engine=outcome.engine,
        seconds=job.monitor.seconds,
        norm=outcome.norm * outcome.scale,
        seed=job.seed,
        device=str(job.card or "cpu"),
        nonneg=sorted(rules.nonneg),
        fixed=sorted(rules.fixed),
        ridge=rules.ridge,
        **sparse,
        **outcome.details,
    )
    return Model(weights, factors, axes, info)


def _warn(model: Model, job: Job) -> None:
    info, found = model.info, list[tuple[str, type[Warning]]]()
    if info.stop_reason == "max_iter" and job.tol != 0:
        found.append((f"stopped at max_iter={job.max_iter} before converging", ConvergenceWarning))
    if info.stop_reason == "passes":
        found.append(("used all its passes before converging", ConvergenceWarning))
    weights = model.weights * math.prod(np.linalg.norm(model.factors[mode], axis=0) for mode in info.fixed)
    if info.known is None and (text := divergence(weights, model.factors, info.norm)):
        found.append((text, DegeneracyWarning))
    for text, category in found:
        info.warnings.append(text)
        warnings.warn(text, category, stacklevel=3)


fit = cp
