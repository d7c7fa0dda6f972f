"""The public calls that fit."""

from __future__ import annotations

import functools
from typing import Any

from . import fit
from .fit import Interrupted
from .model import CPModel


@functools.wraps(fit.cp)
def cp(*given: Any, **options: Any) -> Any:
    try:
        model = fit.cp(*given, **options)
    except Interrupted as stop:
        raise Interrupted(CPModel(**vars(stop.model))) from None
    return model and CPModel(**vars(model))


cp.__kwdefaults__ = fit.cp.__kwdefaults__
