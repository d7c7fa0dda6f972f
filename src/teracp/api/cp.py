"""``cp``."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, cast

from ..objectives.losses.base import Loss
from ..strategies.methods import Method
from ..strategies.request import DEFAULT_MAX_ITER
from .fit import fit
from .model import CPModel
from .options import Options
from .result import concerns


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a fit. ``model`` is the model so far."""

    def __init__(self, model: CPModel) -> None:
        super().__init__("the fit was interrupted: this exception's `model` is the model so far")
        self.model = model


def cp(
    X: Any,
    rank: int,
    *,
    loss: str | Loss = "squared",
    cell_weights: Any = None,
    center: int | str | Sequence[int | str] | None = None,
    scale: int | str | Sequence[int | str] | None = None,
    method: Method | None = None,
    init: Any = None,
    starts: int | None = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    nonneg: bool | Sequence[int | str] = False,
    ridge: float = 0.0,
    fixed: Sequence[int | str] = (),
    constraints: Mapping[int | str, Any] | None = None,
    prior: bool | None = None,
    memory: str | int | None = None,
    threads: int | None = None,
    device: str | None = None,
    comm: Any = None,
    partition: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> CPModel:
    """Fit a CP model: a sum M of ``rank`` outer products that minimises a loss, by default |X - M|^2.

    Args:
        X: a SparseTensor, an array, or anything with ``shape`` and ``dtype`` that slices like one.
            NaN and masked cells are missing.
        rank: the number of components.
        loss: "squared", "poisson" (counts), "bernoulli" (0 or 1), "negative_binomial", "gamma", "huber" (outliers),
            ``NegativeBinomial(dispersion)``, ``Huber(threshold)``, or your own ``Loss``.
        cell_weights: what each cell's loss is multiplied by: an array that broadcasts against dense X. For
            sparse X, a SparseTensor of the same cells, or an array in the order of ``X.coords``.
        center: modes to centre across: each fiber along them loses the mean of its known cells.
        scale: other modes, to scale within: each of their slices is then divided by its root mean square.
            The model keeps both as ``preprocessing``, and predicts in the data's own units.
        method: ``ALS()``, ``GaussNewton()``, ``Streamed()`` or ``Paracomp()``. By default it is chosen.
        init: "random", "hosvd", a model, or ``(weights, factors)``. By default it is chosen.
        starts: keep the best of this many starts. By default, a few where they cost little.
        seed: of every random choice.
        tol: stop when iterations lower the error by less than this share of it (by default 1e-6, or 2e-5
            under a prior). With 0, run ``max_iter`` iterations.
        max_iter: the most iterations on the data.
        nonneg: True, or the modes whose factors must not be negative.
        ridge: add this times the free factors' squared norms, with the weights spread over them.
        fixed: modes that keep their factors from ``init``.
        constraints: by mode, a constraint or a list of them, such as ``{"emission": Unimodal()}``.
        prior: whether each mode's rows have a Gaussian prior, which is learned with them. By default they do
            where some slice has too few known cells for least squares.
        memory: the most that the fit may add to resident memory: bytes, or text such as "2GB".
            By default 60% of the machine's or container's. On a GPU it bounds the card's memory too.
        threads: by default, every core that the process may use.
        device: "cpu", "cuda" or such as "cuda:1". By default, where the data is. The model is on the host.
        comm: an mpi4py communicator, on which every process makes the same call. Each gives its own
            nonzeros with the whole shape, or the same dense source or loaded file. The model is returned
            on rank 0, and None on the others.
        partition: how nonzeros are divided among the processes: "grid" (the default), "random", or
            what ``teracp.partition`` made, or its file.
        checkpoint: a file in which an out-of-core fit saves its progress, and from which it resumes.
        progress: show progress on standard error. By default, for long fits on a terminal.

    Raises:
        ValueError, TypeError: for bad input, and for a job that cannot fit in ``memory``.
        Interrupted: on Ctrl-C, carrying the model so far.
    """
    options = {name: value for name, value in locals().items() if name not in ("X", "rank")}
    plain, interrupted = fit(X, rank, Options(**options))
    model = cast(CPModel, plain and CPModel(**vars(plain)))
    if interrupted:
        raise Interrupted(model)
    for text, category in concerns(model, tol) if plain else ():
        warnings.warn(text, category, stacklevel=2)
    return model
