"""A model and its fit, in a few lines."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..core.model import FitInfo, Model

MOST_WEIGHTS, MOST_LABELS = 12, 5  # that fit on a line

Facts = Iterator[tuple[str, str]]

STOP_REASONS = {
    "converged": "converged",
    "exact": "the fit is exact, to rounding",
    "max_iter": "hit max_iter before converging",
    "passes": "used all its passes before converging",
    "interrupted": "interrupted before converging",
    "given": "not fitted here",
    "complete": "the method ran to its end",
}


def summary(model: Model) -> tuple[str, list[tuple[str, str]]]:
    """A title, and named facts."""
    names = model.modes
    sizes = " x ".join(f"{n:,}" + (f" {names[mode]}" if names else "") for mode, n in enumerate(model.shape))
    facts: list[tuple[str, str]] = []
    if model.info.stop_reason != "given":
        facts += [*_fit(model.info), *_preprocessing(model), *_data(model), *_factors(model)]
    weights = [f"{weight:.5g}" for weight in model.weights[:MOST_WEIGHTS]]
    facts.append(("weights", " ".join([*weights, "..."] if model.rank > MOST_WEIGHTS else weights)))
    facts += [("warning", text) for text in model.info.warnings]
    return f"CP model of rank {model.rank} for {sizes}", facts


def _fit(info: FitInfo) -> Facts:
    if info.deviance is not None:
        explained = info.deviance_explained
        share = "the data is constant" if explained is None else f"{explained:.2%} explained"
        yield "deviance", f"{share} ({info.deviance:,.7g} is left, and a constant leaves {info.null_deviance:,.7g})"
        settings = [f"{key} {value:.4g}" for key, value in (info.loss_settings or {}).items() if type(value) is float]
        yield "loss", ", ".join([info.loss, *settings, *(["with cell weights"] if info.weighted else [])])
    yield "fit", f"{info.fit:.6f} (relative error {info.rel_error:.6g})"
    effort = f"{_counted(info.iterations, 'iteration')} and {sum(info.seconds.values()):.2f} s"
    yield "stopped", f"{STOP_REASONS[info.stop_reason]}, after {effort}"
    yield "method", f"{info.method}; {info.engine}" + ("" if info.device == "cpu" else f"; on {info.device}")
    if info.starts > 1:
        yield (
            "starts",
            f"{info.agreeing} of {info.starts} reached the best {'error' if info.deviance is None else 'loss'}",
        )
    if info.passes is not None:
        yield "passes", f"{info.passes:.3g}"
    if info.replicas is not None:
        yield "replicas", f"{info.replicas_kept} of {info.replicas} kept"


def _preprocessing(model: Model) -> Facts:
    if model.preprocessing:
        yield "fit on", f"the data {model.preprocessing.describe(model.axes)}"


def _data(model: Model) -> Facts:
    info, axes = model.info, model.axes
    if info.nnz is not None:
        yield "data", f"{info.nnz:,} listed cells; the others are taken as {info.absent}"
    elif info.known is not None:
        yield "data", f"{info.known:,} known cells, and {math.prod(model.shape) - info.known:,} missing"
    for mode, rows in enumerate(info.unknown):
        if rows:
            labels = ", ".join(map(str, axes.row_labels(mode)[rows[:MOST_LABELS]]))
            more = f" and {len(rows) - MOST_LABELS:,} more" if len(rows) > MOST_LABELS else ""
            yield "unknown", f"{axes.name(mode)} has no known cell at {labels}{more}"


def _factors(model: Model) -> Facts:
    info = model.info
    restricted = (("non-negative", info.nonneg), ("fixed", info.fixed))
    rules = [f"{word} in {', '.join(map(model.axes.name, modes))}" for word, modes in restricted if modes]
    rules += [f"{one['text']} in {model.axes.name(one['mode'])}" for one in info.constraints or ()]
    if info.ridge:
        rules.append(f"ridge {info.ridge:g}")
    if model.prior:
        rules.append(f"under a learned prior, with noise of {model.prior.noise:.4g} a cell")
    if info.shrinkage:
        rules.append(f"under a prior of strength {info.shrinkage:.3g}")
    if rules:
        yield "factors", "; ".join(rules)


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
