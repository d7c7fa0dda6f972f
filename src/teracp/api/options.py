"""Turns ``cp``'s arguments into a checked request. Nothing behind this door checks them again."""

from __future__ import annotations

import numbers
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.prior import Prior
from ..objectives.constraints import named
from ..objectives.constraints.base import Constraint
from ..objectives.constraints.nonneg import NonNegative
from ..objectives.constraints.ridge import Ridge
from ..objectives.losses import named as losses
from ..objectives.objective import Objective
from ..objectives.shrinkage import Shrinkage
from ..strategies.methods import Method
from ..strategies.request import DEFAULT_MAX_ITER, Request
from .start import start


@dataclass(frozen=True)
class Options:
    """As they were given. ``cp`` says what each means."""

    loss: Any = "squared"
    cell_weights: Any = None
    center: Any = None
    scale: Any = None
    method: Any = None
    init: Any = None
    starts: Any = None
    seed: Any = 0
    tol: Any = None
    max_iter: Any = DEFAULT_MAX_ITER
    nonneg: Any = False
    ridge: Any = 0.0
    fixed: Any = ()
    constraints: Any = None
    prior: Any = None
    memory: Any = None
    threads: Any = None
    device: Any = None
    comm: Any = None
    partition: Any = None
    checkpoint: Any = None
    progress: Any = None
    held: Prior | None = None  #: an earlier fit's prior, for new rows of its one free mode
    shrinkage: Shrinkage | None = None  #: the same under another loss


def request_of(rank: int, options: Options, axes: Axes) -> Request:
    """Without the cells' weights, which depend on the data."""
    if options.method is not None and not isinstance(options.method, Method):
        raise TypeError(f"method must be ALS(), GaussNewton(), Streamed() or Paracomp(), not {options.method!r}")
    objective, wording = _objective(options, axes)
    init = start(options.init, axes, rank, objective.fixed)
    return Request(
        rank=rank,
        objective=objective,
        method=options.method,
        init=init if isinstance(init, str) else None,
        given=init if isinstance(init, list) else None,
        starts=None if options.starts is None else checks.whole(options.starts, "starts"),
        seed=checks.whole(options.seed, "seed", 0),
        tol=None if options.tol is None else checks.amount(options.tol, "tol"),
        max_iter=checks.whole(options.max_iter, "max_iter"),
        checkpoint=None if options.checkpoint is None else os.fspath(options.checkpoint),
        wording=wording,
        shrinkage=options.shrinkage,
        axes=axes,
    )


def _is_flag(value: Any) -> bool:
    return value is None or isinstance(value, bool | np.bool_)


def _modes(chosen: Any, axes: Axes) -> frozenset[int]:
    if _is_flag(chosen):
        return frozenset(range(len(axes.shape)) if chosen else ())
    return frozenset(checks.mode_numbers(chosen, len(axes.shape), axes.names))


def _objective(options: Options, axes: Axes) -> tuple[Objective, dict[str, Any]]:
    """With it, the same in the words of the options."""
    if not _is_flag(options.nonneg) and isinstance(options.nonneg, numbers.Integral) and options.nonneg in (0, 1):
        number = int(options.nonneg)
        raise ValueError(f"nonneg={number} could be a flag or a mode: give {bool(number)}, or [{number}] for that mode")
    if not _is_flag(options.prior):
        raise TypeError(f"prior must be True, False or None, not {options.prior!r}")
    order, fixed = len(axes.shape), _modes(options.fixed, axes)
    if len(fixed) == order:
        raise ValueError("fixed names every mode, so there is nothing to fit")
    loss = losses.chosen(options.loss)
    nonneg, ridge = _modes(loss.positive or options.nonneg, axes) - fixed, checks.amount(options.ridge, "ridge")
    prior = None if options.prior is None else bool(options.prior)
    if prior and ridge:
        raise ValueError("ridge and prior=True are two priors on the same factors: give one of them")
    constraints: dict[int, tuple[Constraint, ...]] = {mode: () for mode in range(order) if mode not in fixed}
    chosen = named.chosen(options.constraints, axes, fixed)
    for mode in constraints:
        constraints[mode] += chosen.get(mode, ())
        constraints[mode] += (NonNegative(),) if mode in nonneg else ()
        constraints[mode] += (Ridge(ridge),) if ridge else ()
    wording: dict[str, Any] = {"nonneg": sorted(nonneg), "ridge": ridge, "fixed": sorted(fixed), "prior": prior}
    wording["constraints"] = named.described(chosen)
    if loss.name != "squared":
        wording |= {"loss": loss.name, "loss_settings": loss.settings if loss.settled else None}
    return Objective(order, constraints, fixed, prior, options.held, loss), wording
