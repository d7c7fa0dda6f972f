"""The table of routes: which strategy serves which data and request."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..core.source import Source
from ..engines.resources import Resources
from ..machine.memory import NotEnoughMemory
from . import any_loss, in_memory, listed, paracomp, streamed
from .listed import Listed
from .methods import ALS, GaussNewton, Paracomp, Streamed
from .outcome import Outcome
from .request import Request

Data = Source | Listed


class Plan(Protocol):
    """What a route will do, in words as its ``str``. It is made before anything large is allocated."""

    @property
    def memory(self) -> int:
        """The bytes that the fit will add, at most."""
        ...


class Route(NamedTuple):
    name: str
    kind: type  #: of the data that it takes
    applies: Callable[[Request, Resources], bool]
    plan: Callable[[Any, Request, Resources], Plan]  #: raises NotEnoughMemory, and then the next route is tried
    solve: Callable[[Any, Any, Request, Resources], Outcome]


def _iterates_in_memory(request: Request, _: Resources) -> bool:
    return isinstance(request.method, ALS | GaussNewton | None) and not request.checkpoint


def _alone_in_memory(request: Request, resources: Resources) -> bool:
    return _iterates_in_memory(request, resources) and resources.layout.size == 1


def _streams(request: Request, _: Resources) -> bool:
    return isinstance(request.method, Streamed | None)


def _is_paracomp(request: Request, _: Resources) -> bool:
    return isinstance(request.method, Paracomp)


ROUTES = (
    Route("sparse", Listed, _iterates_in_memory, listed.plan, listed.solve),
    Route("in memory", Source, _alone_in_memory, in_memory.plan, in_memory.solve),
    Route("streamed", Source, _streams, streamed.plan, streamed.solve),
    Route("Paracomp", Source, _is_paracomp, paracomp.plan, paracomp.solve),
)
#: For the other losses, and for cell weights.
LOSS_ROUTES = (
    Route("sparse", Listed, _iterates_in_memory, any_loss.plan_listed, any_loss.solve_listed),
    Route("in memory", Source, _alone_in_memory, any_loss.plan_dense, any_loss.solve_dense),
    Route("streamed", Source, _streams, any_loss.plan_streamed, any_loss.solve_streamed),
)


def applicable(data: Data, request: Request, resources: Resources) -> list[Route]:
    """The routes that can honour the request, the fastest first."""
    if not request.is_least_squares:
        any_loss.refuse_what_cannot_be_served(request, resources)
    if isinstance(request.method, GaussNewton | Paracomp):
        request.refuse(*request.objective.restrictions, *(["prior"] if request.objective.prior else []))
    table = ROUTES if request.is_least_squares else LOSS_ROUTES
    routes = [route for route in table if isinstance(data, route.kind) and route.applies(request, resources)]
    if routes:
        return routes
    if isinstance(request.method, Streamed | Paracomp):
        raise TypeError(f"{type(request.method).__name__} is for dense data: a sparse tensor takes ALS or GaussNewton")
    if request.checkpoint:
        raise ValueError("checkpoint is for Streamed and Paracomp: to go on from a saved model, pass it as init")
    raise ValueError("on several processes, dense data takes Streamed or Paracomp: leave `method` unset")


def _first_that_fits(data: Data, request: Request, resources: Resources, attempt: Callable[[Route], Any]) -> Any:
    """If none does, the refusal is that of the route that needs least."""
    refusals, card = [], resources.card
    exhausted = card.exhausted if card else NotEnoughMemory
    *others, last = applicable(data, request, resources)
    for route in (*others, last):
        try:
            return attempt(route)
        except NotEnoughMemory as refusal:
            refusals.append(refusal.with_traceback(None))  # which would keep what the route had allocated
        except exhausted:  # another program has taken the card's memory
            if route is last:
                raise
        if card:
            card.measure()
    raise min(refusals, key=lambda refusal: refusal.needed)


def plan(data: Data, request: Request, resources: Resources) -> Plan:
    return _first_that_fits(data, request, resources, lambda route: route.plan(data, request, resources))


def solve(data: Data, request: Request, resources: Resources) -> Outcome:
    def attempt(route: Route) -> Outcome:
        return route.solve(data, route.plan(data, request, resources), request, resources)

    return _first_that_fits(data, request, resources, attempt)
