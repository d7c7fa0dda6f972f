"""CP (CANDECOMP/PARAFAC) decomposition of dense, sparse and out-of-core tensors."""

from . import gallery
from .analysis.match import match
from .analysis.rank import select_rank
from .api import ConvergenceWarning, DegeneracyWarning, Interrupted, cp
from .distributed.partition import Partition, partition
from .io.load import load, save
from .io.model_file import load_model
from .methods import ALS, GaussNewton, Paracomp, Streamed
from .model import CPModel, FitInfo
from .products import mttkrp, ttv
from .tensor import SparseTensor

__all__ = [
    "ALS",
    "CPModel",
    "ConvergenceWarning",
    "DegeneracyWarning",
    "FitInfo",
    "GaussNewton",
    "Interrupted",
    "Paracomp",
    "Partition",
    "SparseTensor",
    "Streamed",
    "cp",
    "gallery",
    "load",
    "load_model",
    "match",
    "mttkrp",
    "partition",
    "save",
    "select_rank",
    "ttv",
]
