"""CP (CANDECOMP/PARAFAC) decomposition of dense, sparse and out-of-core tensors."""

from . import gallery
from .analysis.holdout import split
from .analysis.match import match
from .api.cp import Interrupted, cp
from .api.losses import Huber, Loss, NegativeBinomial
from .api.model import CPModel, load_model
from .api.products import mttkrp, ttv
from .api.rank import select_rank
from .api.result import ConvergenceWarning, DegeneracyWarning
from .api.split_half import split_half
from .core.labelled import LabelledArray
from .core.model import FitInfo
from .core.scatter import mask_scatter
from .core.tensor import SparseTensor
from .engines.distributed.partition import Partition, partition
from .io.load import load
from .io.save import save
from .objectives.constraints.l1 import L1
from .objectives.constraints.orthogonal import Orthogonal
from .objectives.constraints.simplex import Simplex
from .objectives.constraints.smooth import Smooth
from .objectives.constraints.unimodal import Unimodal
from .strategies.methods import ALS, GaussNewton, Paracomp, Streamed

__all__ = [
    "ALS",
    "L1",
    "CPModel",
    "ConvergenceWarning",
    "DegeneracyWarning",
    "FitInfo",
    "GaussNewton",
    "Huber",
    "Interrupted",
    "LabelledArray",
    "Loss",
    "NegativeBinomial",
    "Orthogonal",
    "Paracomp",
    "Partition",
    "Simplex",
    "Smooth",
    "SparseTensor",
    "Streamed",
    "Unimodal",
    "cp",
    "gallery",
    "load",
    "load_model",
    "mask_scatter",
    "match",
    "mttkrp",
    "partition",
    "save",
    "select_rank",
    "split",
    "split_half",
    "ttv",
]
