"""One fit from end to end: check the request, take the resources, follow a route, and make the model."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.seams import Layout
from ..core.source import Source
from ..core.tensor import SparseTensor
from ..engines.distributed.agreement import require_same
from ..engines.gpu.card import opened
from ..engines.resources import Resources
from ..engines.sparse.cells import renumbering_bytes
from ..machine import memory
from ..machine.checksum import checksum
from ..machine.monitor import Monitor
from ..machine.progress import Progress
from ..machine.threads import Threads
from ..strategies import routes
from ..strategies.listed import Listed, raw_ids_bytes
from ..strategies.request import Request
from . import constrained, preprocess
from . import weights as cell_weights
from .options import Options, request_of
from .result import model_of

MOST_THREADS = 4096


class Fitted(NamedTuple):
    model: Model | None  #: None on every process but the first
    interrupted: bool


class _Job(NamedTuple):
    data: routes.Data
    axes: Axes  #: of the model
    request: Request
    resources: Resources


def together(comm: Any) -> contextlib.AbstractContextManager[Layout]:
    """The layout for a communicator or None. Within it, a failure on one process ends them all."""
    if comm is None:
        return contextlib.nullcontext(Layout())
    from ..engines.distributed.layout import joined

    return joined(comm)


def fit(X: Any, rank: int, options: Options) -> Fitted:
    with _job(X, rank, options) as (data, axes, request, resources):
        outcome, request, preprocessing = preprocess.solve(data, axes, options, request, resources)
        model = None if resources.layout.rank else model_of(outcome, data, axes, request, resources, options.init)
    if model is not None:
        model.preprocessing = preprocessing
    return Fitted(model, outcome.stop_reason == "interrupted")


def plan(X: Any, rank: int, options: Options) -> routes.Plan:
    """What ``fit`` would do."""
    with _job(X, rank, options) as (data, _, request, resources):
        return routes.plan(data, request, resources)


@contextlib.contextmanager
def _job(X: Any, rank: int, options: Options) -> Iterator[_Job]:
    with together(options.comm) as layout, contextlib.ExitStack() as stack:
        rank = checks.whole(rank, "rank", 1, checks.MAX_RANK)
        monitor = Monitor(Progress(False if layout.rank else options.progress))
        cores, neighbours, _ = layout.share_of_host()
        budget = min(layout.each(memory.budget(options.memory, neighbours)))
        threads = Threads(
            cores if options.threads is None else checks.whole(options.threads, "threads", 1, MOST_THREADS)
        )
        tensor, axes = as_tensor(X)
        weights = cell_weights.checked(options.cell_weights, tensor, axes)
        data, layout, weights, held = _placed(
            tensor, weights, rank, options, Resources(budget, threads, monitor, layout)
        )
        axes = data.axes if isinstance(data, Listed) else axes
        request = request_of(rank, options, axes)
        if weights is not None:
            mark = True if isinstance(data, Listed) else f"{weights.shape} {checksum([weights])}"
            request = request.but(weights=weights, wording={**request.wording, "cell_weights": mark})
        require_same(layout, _terms(request))
        card = stack.enter_context(opened(options.device, tensor, options.memory, layout))
        request = constrained.checked(request, axes, options.init, card is not None)
        del tensor
        with threads, monitor.watching():
            yield _Job(data, axes, request, Resources(budget, threads, monitor, layout, card, 0 if card else held))


class _Placed(NamedTuple):
    data: routes.Data  #: that this process works on
    layout: Layout
    weights: np.ndarray | None  #: of those cells
    held: int = 0  #: bytes that this has taken


def _placed(tensor: Any, weights: np.ndarray | None, rank: int, options: Options, resources: Resources) -> _Placed:
    layout, monitor, sparse = resources.layout, resources.monitor, isinstance(tensor, SparseTensor)
    require_same(layout, {"kind of data": "sparse" if sparse else "dense"})
    require_same(layout, {"whether there are cell_weights": weights is not None})
    if options.partition is not None and (options.comm is None or not sparse):
        raise ValueError("partition is for a sparse tensor on MPI: pass comm, or start the command with mpiexec")
    if not sparse:
        source = Source(tensor)
        require_same(layout, {"shape": source.shape})
        return _Placed(source, layout, weights)
    if options.comm is None:
        data, held = _whole(tensor, rank, options, resources.memory, resources.threads)
        return _Placed(data, layout, weights, held)
    if weights is not None:
        weights = _shared_weights(tensor, weights, options.partition, layout, monitor)
    return _Placed(*_shared(tensor, options.partition, layout, monitor, _needs_ids(options, layout)), weights)


def _whole(tensor: SparseTensor, rank: int, options: Options, budget: int, threads: Threads) -> tuple[Listed, int]:
    """With it, the bytes that renumbering its rows leaves in use."""
    needed = renumbering_bytes(tensor)
    if needed > budget:
        # A given model cannot be aligned with ids that have no numbers yet.
        unaligned = dataclasses.replace(options, init=options.init if isinstance(options.init, str) else None, fixed=())
        request = request_of(rank, unaligned, tensor.axes)
        memory.require(raw_ids_bytes(tensor, request, threads), budget, "numbering the ids in use and fitting them")
    data = Listed.whole(tensor)
    if not needed or data.cells.coords is tensor.coords:
        return data, 0
    return data, data.cells.coords.nbytes + 8 * sum(data.axes.kept)


def _needs_ids(options: Options, layout: Layout) -> bool:
    """Whether every process reads a mode's raw ids: to align a start, to place a constraint, or to name a cell."""
    given = not isinstance(options.init, str | None)
    plain = options.loss == "squared" and options.cell_weights is None and options.constraints is None
    return any(layout.each(given or not plain))


def _shared(
    tensor: SparseTensor, partition: Any, layout: Layout, monitor: Monitor, ids: bool = False
) -> tuple[Listed, Layout]:
    """This process's cells, and who owns which rows."""
    from ..engines.distributed.scatter import scatter

    with monitor.phase("scatter"):
        share = scatter(tensor, "grid" if partition is None else partition, cast(Any, layout), ids)
    return Listed.part(share), share.layout


def _shared_weights(
    tensor: SparseTensor, weights: np.ndarray, partition: Any, layout: Layout, monitor: Monitor
) -> np.ndarray:
    """Weights reach their cells' process as the values of a tensor with those cells."""
    carrier = SparseTensor.from_sorted(tensor.coords, weights.copy(), tensor.axes, "missing")
    moved = _shared(carrier, partition, layout, monitor)[0]
    if moved.nnz != layout.sum(tensor.nnz):
        raise ValueError("with cell_weights, no two processes may list the same cell")
    return moved.cells.values


def _terms(request: Request) -> dict[str, Any]:
    """What all the processes must agree on."""
    terms = {
        name: getattr(request, name) for name in ("rank", "method", "starts", "seed", "tol", "max_iter", "checkpoint")
    }
    return {**terms, "init": request.given or request.init, **request.wording}
