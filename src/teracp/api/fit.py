"""One fit from end to end: check the request, take the resources, follow a route, and make the model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..core import checks
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.seams import Layout
from ..core.source import Source
from ..engines.distributed.agreement import require_same
from ..engines.gpu.card import opened
from ..engines.resources import Resources
from ..machine import memory
from ..machine.checksum import checksum
from ..machine.monitor import Monitor
from ..machine.progress import Progress
from ..machine.threads import Threads
from ..strategies import routes
from ..strategies.request import Request
from ..strategies.sparse_data import Listed
from . import constrained, preprocess
from . import weights as cell_weights
from .options import Options, request_of
from .placing import placed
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
        count = cores if options.threads is None else checks.whole(options.threads, "threads", 1, MOST_THREADS)
        threads = stack.enter_context(Threads(count))
        tensor, axes = as_tensor(X)
        weights = cell_weights.checked(options.cell_weights, tensor, axes)
        data, layout, weights, held = placed(
            tensor, weights, rank, options, Resources(budget, threads, monitor, layout)
        )
        axes = axes if isinstance(data, Source) else data.axes
        request = request_of(rank, options, axes)
        if weights is not None:
            mark = True if isinstance(data, Listed) else f"{weights.shape} {checksum([weights])}"
            request = request.but(weights=weights, wording={**request.wording, "cell_weights": mark})
        require_same(layout, _terms(request))
        card = stack.enter_context(opened(options.device, tensor, options.memory, layout))
        request = constrained.checked(request, axes, options.init, card is not None)
        del tensor
        with monitor.watching():
            yield _Job(data, axes, request, Resources(budget, threads, monitor, layout, card, 0 if card else held))


def _terms(request: Request) -> dict[str, Any]:
    """What all the processes must agree on."""
    terms = {
        name: getattr(request, name) for name in ("rank", "method", "starts", "seed", "tol", "max_iter", "checkpoint")
    }
    return {**terms, "init": request.given or request.init, **request.wording}
