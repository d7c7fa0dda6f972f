"""The table of routes: which strategy serves which data and request."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..core.source import Source
from ..engines.resources import Resources
from ..machine.memory import NotEnoughMemory
from .methods import ALS, GaussNewton, Paracomp, Streamed
from .outcome import Outcome
from .request import Request
from .sparse_data import Listed, Stored

Data = Source | Listed | Stored


class Plan(Protocol):
    """What a route will do, in words as its ``str``. It is made before anything large is allocated."""

    @property
    def memory(self) -> int:
        """The bytes that the fit will add, at most."""
        ...


class Route(NamedTuple):
    """Its module is imported only once it applies, so that a small dense fit starts sooner."""

    name: str
    applies: Callable[[Data, Request, Resources], bool]
    module: str
    suffix: str = ""  #: of the names of its ``plan`` and ``solve``, where a module has several routes

    def _function(self, name: str) -> Callable[..., Any]:
        return getattr(importlib.import_module(f"{__package__}.{self.module}"), name + self.suffix)

    def plan(self, data: Data, request: Request, resources: Resources) -> Plan:
        """Raises NotEnoughMemory, and then the next route is tried."""
        return self._function("plan")(data, request, resources)

    def solve(self, data: Data, planned: Plan, request: Request, resources: Resources) -> Outcome:
        return self._function("solve")(data, planned, request, resources)


def _iterates_in_memory(request: Request) -> bool:
    return isinstance(request.method, ALS | GaussNewton | None) and not request.checkpoint


def _sparse_in_memory(data: Data, request: Request, _: Resources) -> bool:
    return isinstance(data, Listed) and _iterates_in_memory(request)


def _sparse_streamed(data: Data, request: Request, _: Resources) -> bool:
    return not isinstance(data, Source) and data.tensor is not None and isinstance(request.method, Streamed | None)


def _dense_in_memory(data: Data, request: Request, resources: Resources) -> bool:
    return isinstance(data, Source) and _iterates_in_memory(request) and resources.layout.size == 1


def _dense_streamed(data: Data, request: Request, _: Resources) -> bool:
    return isinstance(data, Source) and isinstance(request.method, Streamed | None)


def _paracomp(data: Data, request: Request, _: Resources) -> bool:
    return isinstance(data, Source) and isinstance(request.method, Paracomp)


ROUTES = (
    Route("sparse", _sparse_in_memory, "listed"),
    Route("sparse, streamed", _sparse_streamed, "stored"),
    Route("in memory", _dense_in_memory, "in_memory"),
    Route("streamed", _dense_streamed, "streamed"),
    Route("Paracomp", _paracomp, "paracomp"),
)
#: For the other losses, and for cell weights.
LOSS_ROUTES = (
    Route("sparse", _sparse_in_memory, "any_loss", "_listed"),
    Route("sparse, streamed", _sparse_streamed, "stored_loss"),
    Route("in memory", _dense_in_memory, "any_loss", "_dense"),
    Route("streamed", _dense_streamed, "any_loss", "_streamed"),
)


def applicable(data: Data, request: Request, resources: Resources) -> list[Route]:
    """The routes that can honour the request, the fastest first."""
    if not request.is_least_squares:
        from .any_loss import refuse_what_cannot_be_served

        refuse_what_cannot_be_served(request, resources)
    if isinstance(request.method, GaussNewton | Paracomp):
        request.refuse(*request.objective.restrictions, *(["prior"] if request.objective.prior else []))
    table = ROUTES if request.is_least_squares else LOSS_ROUTES
    routes = [route for route in table if route.applies(data, request, resources)]
    if routes:
        return routes
    if isinstance(request.method, Paracomp):
        raise TypeError("Paracomp is for dense data: a sparse tensor takes ALS, GaussNewton or Streamed")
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
