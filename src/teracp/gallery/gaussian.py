"""Lazy tensors of any size with normal factors, for tests and benchmarks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..api.model import CPModel
from ..core import checks
from ..core.algebra import Factors, hadamard, khatri_rao
from ..core.canonical import canonical
from ..core.noise import add_noise, noise_key
from ..machine.arrays import cupy, host


class Planted:
    """A lazy dense tensor: the model of ``weights`` and ``factors``, plus noise. Slice it to get entries.

    An entry's noise depends on the seed and its position alone, so every read gives the same tensor.
    With ``device="cuda"``, blocks are made on the current GPU.
    """

    def __init__(
        self,
        weights: Any,
        factors: Factors,
        noise: float = 0.0,
        seed: int = 0,
        dtype: Any = np.float64,
        device: str = "cpu",
    ) -> None:
        if device not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
        self.device = device
        self.dtype = checks.working_dtype(dtype)
        self.weights, self.factors = (np.asarray(weights, self.dtype), [np.asarray(f, self.dtype) for f in factors])
        self.shape = checks.tensor_shape(map(len, factors))
        self.ndim, self.noise = len(self.shape), checks.amount(noise, "noise")
        self._key = noise_key(seed)
        self._last = np.ascontiguousarray((self.factors[-1] * self.weights).T)

    def __getitem__(self, box: Any) -> np.ndarray:
        box = () if box is ... else box if isinstance(box, tuple) else (box,)
        box = (*box, *[slice(None)] * (self.ndim - len(box)))
        if len(box) != self.ndim or not all(isinstance(part, slice) for part in box):
            raise TypeError(f"a planted tensor takes up to {self.ndim} slices")
        xp = np if self.device == "cpu" else cupy()
        rows = [xp.asarray(factor[part]) for factor, part in zip(self.factors[:-1], box)]
        last = xp.asarray(self._last[:, box[-1]])
        block = khatri_rao(rows) @ last
        if self.noise:
            add_noise(block, box, self.shape, self._key, self.noise)
        return block.reshape(*map(len, rows), last.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(host(self[...]), dtype)

    def model(self) -> CPModel:
        """The planted model, in canonical form."""
        found = canonical([self.factors[0] * self.weights, *self.factors[1:]], 1.0, self.dtype, {})
        return CPModel.of(found.weights, found.factors)

    def mse(self, model: Any) -> float:
        """The mean squared error of a model against this tensor without its noise."""
        weights, factors = model
        signed = np.concatenate([self.weights, -np.asarray(weights)], dtype=np.longdouble)
        both = [np.hstack(pair, dtype=np.longdouble) for pair in zip(self.factors, factors)]
        return max(float(signed @ hadamard([f.T @ f for f in both]) @ signed) / math.prod(self.shape), 0.0)


def planted(
    shape: Sequence[int],
    rank: int,
    *,
    noise: float = 0.0,
    collinearity: float | None = None,
    weights: Sequence[float] | None = None,
    dtype: Any = np.float64,
    seed: int = 0,
    device: str = "cpu",
) -> Planted:
    """A lazy tensor whose factors have standard normal entries.

    Args:
        noise: the standard deviation of the Gaussian noise on each entry.
        collinearity: if given, the cosine between every two columns of a factor, in [0, 1).
        weights: of the components. All 1 by default.
        device: where its blocks are made: "cpu" or "cuda".
    """
    shape, rank = checks.tensor_shape(shape), checks.whole(rank, "rank", 1, checks.MAX_RANK)
    rng = np.random.default_rng([checks.whole(seed, "seed", 0), 0, 1 << 20])
    factors = [rng.standard_normal((length, rank)) for length in shape]
    if collinearity is not None:
        if not 0 <= collinearity < 1 or min(shape) < rank:
            raise ValueError("collinearity must be in [0, 1), and needs every mode to be as long as the rank")
        mixing = np.linalg.cholesky((1 - collinearity) * np.eye(rank) + collinearity).T
        factors = [np.linalg.qr(factor)[0] @ mixing * math.sqrt(len(factor)) for factor in factors]
    if weights is not None and np.shape(weights) != (rank,):
        raise ValueError(f"there must be {rank} weights")
    return Planted(np.ones(rank) if weights is None else weights, factors, noise, seed, dtype, device)
