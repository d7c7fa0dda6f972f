"""The options with which a model was fitted, for fitting it again."""

from __future__ import annotations

from typing import Any

from ..core.model import Model
from ..core.preprocessing import Preprocessing
from ..objectives.constraints import named

ONE_FIT_ONLY = ("checkpoint", "comm", "partition")


def own_options(model: Model) -> dict[str, Any]:
    """Those that say what is minimised. Modes are numbers, so the data must have the model's order of them."""
    from ..analysis.deviance import loss_of

    info, preprocessing = model.info, model.preprocessing or Preprocessing()
    return {
        "center": list(preprocessing.means),
        "scale": list(preprocessing.scales),
        "nonneg": info.nonneg,
        "ridge": info.ridge,
        "fixed": info.fixed,
        "prior": info.prior,
        "loss": loss_of(model),
        "constraints": named.remembered(info.constraints),
    }


def refuse_one_fit_options(options: dict[str, Any], caller: str) -> None:
    for name in ONE_FIT_ONLY:
        if options.get(name) is not None:
            raise ValueError(f"{caller} makes several fits, so it cannot honour {name}")
