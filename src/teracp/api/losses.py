"""The public names of losses."""

from ..objectives.losses.base import Loss
from ..objectives.losses.huber import Huber
from ..objectives.losses.negative_binomial import NegativeBinomial

__all__ = ["Huber", "Loss", "NegativeBinomial"]
