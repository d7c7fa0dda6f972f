"""A model and its fit, in a few lines."""

from __future__ import annotations

from ..core.model import Model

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
    info, names = model.info, model.modes
    sizes = " x ".join(f"{n:,}" + (f" {names[mode]}" if names else "") for mode, n in enumerate(model.shape))
    lines = {"fit": f"{info.fit:.6f} (relative error {info.rel_error:.6g})"}
    lines["stopped"] = f"{STOP_REASONS[info.stop_reason]}, after {_counted(info.iterations, 'iteration')}"
    lines["stopped"] += f" and {sum(info.seconds.values()):.2f} s"
    lines["method"] = f"{info.method}; {info.engine}" + f"; on {info.device}" * (info.device != "cpu")
    if info.nnz is not None:
        lines["data"] = f"{info.nnz:,} listed cells; the others are taken as {info.absent}"
    elif info.known is not None:
        lines["data"] = f"{info.known:,} known cells; the others are missing"
    if info.starts > 1:
        lines["starts"] = f"{info.agreeing} of {info.starts} reached the best error"
    if info.passes is not None:
        lines["passes"] = f"{info.passes:.3g}"
    if info.replicas is not None:
        lines["replicas"] = f"{info.replicas_kept} of {info.replicas} kept"
    rules = [
        f"{word} in {', '.join(map(model.axes.name, modes))}"
        for word, modes in (("non-negative", info.nonneg), ("fixed", info.fixed))
        if modes
    ]
    if rules or info.ridge:
        lines["factors"] = "; ".join(rules + [f"ridge {info.ridge:g}"] * bool(info.ridge))
    lines = {} if info.stop_reason == "given" else lines
    lines["weights"] = " ".join(f"{weight:.5g}" for weight in model.weights[:12]) + " ..." * (model.rank > 12)
    return f"CP model of rank {model.rank} for {sizes}", [
        *lines.items(),
        *(("warning", text) for text in info.warnings),
    ]


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
