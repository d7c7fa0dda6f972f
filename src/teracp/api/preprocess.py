"""``center`` and ``scale``: the step between the checked request and its route."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ..core import checks
from ..core.alignment import mode_order
from ..core.axes import Axes
from ..core.model import Model
from ..core.preprocessed import Preprocessed
from ..core.preprocessing import Preprocessing, fiber_shape
from ..core.sealed import seal
from ..core.sorting import STEP
from ..core.source import Source
from ..engines.distributed.agreement import require_same
from ..engines.resources import Resources
from ..engines.sparse.cells import Cells
from ..engines.tallies import DenseTally, ListedTally, OutOfPasses
from ..machine import memory
from ..objectives.losses.base import Loss
from ..strategies import routes, standardise, tuning
from ..strategies.methods import Streamed
from ..strategies.outcome import Outcome
from ..strategies.request import Request
from ..strategies.sparse_data import Listed
from .options import Options

FIT_PASSES = 2  # the least that a streamed fit takes
FIBERS_A_CELL, FEW_FIBERS = 4, 1 << 16  # with more means than both, they would cost more than the listed cells
PIECE_BYTES = 48  # for each listed cell in a piece that is tallied


class _Steps(NamedTuple):
    center: list[int]
    scale: list[int]

    def __str__(self) -> str:
        return " and ".join(name for name, modes in self._asdict().items() if modes)


class _Prepared(NamedTuple):
    data: routes.Data
    preprocessing: Preprocessing
    held: int  #: bytes on the host, for as long as the fit runs
    passes: int = 0


def solve(
    data: routes.Data, axes: Axes, options: Options, request: Request, resources: Resources
) -> tuple[Outcome, Request, Preprocessing | None]:
    """With the outcome, the request that it answers, and what was taken out of the data."""
    steps = _steps(options.center, options.scale, axes)
    require_same(resources.layout, steps._asdict())
    check_start(options.init, options.center, options.scale, axes)
    if not any(steps):
        return *tuning.solve(data, request, resources), None
    _check(steps, data, axes, request)
    routes.applicable(data, request, resources)  # refuses before a pass is spent
    with resources.monitor.phase("preprocess"):
        if isinstance(data, Listed):
            prepared = _listed(data, steps, resources)
        else:
            assert isinstance(data, Source)
            prepared = _dense(data, axes, steps, request, resources)
    # The processes' number sets the order of the sums, and so the last digits of the data that a checkpoint is for.
    marks = {**steps._asdict(), "number of processes": resources.layout.size}
    request = request.but(wording={**request.wording, **marks})
    if isinstance(request.method, Streamed) and request.method.passes:
        request = request.but(method=Streamed(request.method.passes - prepared.passes))
    try:
        left = dataclasses.replace(resources, memory=resources.memory - prepared.held)
        outcome, request = tuning.solve(prepared.data, request, left)
    except memory.NotEnoughMemory as refusal:
        if not resources.card and math.isfinite(refusal.needed):
            memory.require(refusal.needed + prepared.held, resources.memory, f"the fit, with {steps},")
        raise
    if "passes" in outcome.details:
        outcome.details["passes"] += prepared.passes
    wording = {name: value for name, value in request.wording.items() if name not in marks}
    return outcome, request.but(wording=wording), prepared.preprocessing


def _steps(center: Any, scale: Any, axes: Axes) -> _Steps:
    return _Steps(_modes(center, "center", axes), _modes(scale, "scale", axes))


def _modes(chosen: Any, name: str, axes: Axes) -> list[int]:
    if isinstance(chosen, bool | np.bool_):
        raise TypeError(f"{name} takes a mode or a list of modes, not {chosen}")
    return [] if chosen is None else sorted(set(checks.mode_numbers(chosen, len(axes.shape), axes.names)))


def check_start(init: Any, center: Any, scale: Any, axes: Axes) -> None:
    """A model of preprocessed data starts only a fit that preprocesses in the same way."""
    if not isinstance(init, Model) or init.preprocessing is None:
        return
    places, own = mode_order(init.axes, axes), init.preprocessing
    if _steps(center, scale, axes) != tuple(
        sorted(places[mode] for mode in modes) for modes in (own.means, own.scales)
    ):
        raise ValueError(
            f"init is a model of data that was {own.describe(init.axes)}: give the same center and scale, "
            "or give (weights, factors) to start from those as they are"
        )


def _check(steps: _Steps, data: routes.Data, axes: Axes, request: Request) -> None:
    loss = request.objective.loss
    if loss.positive or loss.link != "identity" or type(loss).allows is not Loss.allows:
        raise ValueError(f"the {loss.name} loss needs the data as it is, so it cannot honour {steps}")
    if request.weights is not None:
        raise ValueError(f"{steps} cannot go with cell_weights: make unwanted cells NaN instead")
    for mode in steps.center:
        name = axes.name(mode)
        if mode in steps.scale:
            raise ValueError(f"center and scale both name {name}, where each would undo the other: change one")
        if axes.kept[mode] == 1:
            raise ValueError(f"center across {name} would leave only zeros, since it has one row")
        if isinstance(data, Listed) and data.absent == "zero":
            raise ValueError("center would fill every unlisted zero of sparse data: give dense data, or only scale")
        fibers = math.prod(fiber_shape(axes.kept, mode))
        if isinstance(data, Listed) and fibers > max(FIBERS_A_CELL * data.nnz, FEW_FIBERS):
            raise ValueError(
                f"center across {name} needs a mean for each of {fibers:,} fibers, and {data.nnz:,} listed cells "
                "leave most of them empty: center across a longer mode"
            )


def _dense(source: Source, axes: Axes, steps: _Steps, request: Request, resources: Resources) -> _Prepared:
    passes = (request.method.passes if isinstance(request.method, Streamed) else None) or math.inf
    least = FIT_PASSES + len(steps.center) + len(steps.scale)
    if passes < least:
        raise ValueError(f"passes={passes} is too few: with {steps}, this fit takes at least {least}")
    tally = DenseTally(source, resources, standardise.working_bytes(source.shape, *steps), passes - FIT_PASSES)
    try:
        found = standardise.measure(tally, axes, *steps)
    except OutOfPasses:
        raise ValueError(f"passes={passes} ran out before {steps} had settled in several modes: allow more") from None
    return _Prepared(Preprocessed(source, found), found, found.nbytes, tally.passes)


def _listed(data: Listed, steps: _Steps, resources: Resources) -> _Prepared:
    cells, shape = data.cells, data.axes.kept
    tables = standardise.working_bytes(shape, *steps)
    piece = min(len(cells), max(STEP, tables // (8 * standardise.TABLES)))
    needed = resources.held + tables + cells.values.nbytes + PIECE_BYTES * piece
    needed += 2 * 8 * cells.coords.size if data.share else 0
    memory.require(resources.layout.max(float(needed)), resources.memory, f"applying {steps}")
    tally = ListedTally(_on_whole_rows(data), cells.values, shape, data.absent == "zero", resources.layout)
    found = standardise.measure(tally, data.axes, *steps)
    cells = Cells(cells.coords, seal(tally.applied(found)), cells.shape)
    share = data.share and dataclasses.replace(data.share, cells=cells)
    return _Prepared(data._replace(cells=cells, share=share), found, found.nbytes + cells.values.nbytes)


def _on_whole_rows(data: Listed) -> np.ndarray:
    if data.share is None:
        return data.cells.coords
    from ..engines.cellwise.shared import whole_numbers

    return whole_numbers(data.share)
