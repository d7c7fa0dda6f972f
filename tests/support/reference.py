"""Plain versions of what the fast paths compute, and small tensors to try them on."""

import functools
import sys
import threading

import numpy as np

import teracp

K = np.einsum("i,j,k->ijk", [1.0, 2], [1.0, 2, 3], [1.0, 2])


def full(model):
    weights, factors = model
    columns = zip(*(np.asarray(factor, np.float64).T for factor in factors))
    return sum(float(w) * functools.reduce(np.multiply.outer, vectors) for w, vectors in zip(weights, columns))


def true_error(X, model):
    X = np.asarray(X, np.float64)
    unit = np.nanmax(np.abs(X))
    return np.sqrt(np.nansum(((X - full(model)) / unit) ** 2) / np.nansum((X / unit) ** 2))


def mttkrp(coords, values, factors, mode):
    terms = np.asarray(values, np.float64)[:, None] * np.ones(factors[0].shape[1])
    for other, factor in enumerate(factors):
        if other != mode:
            terms = terms * factor[coords[:, other]]
    result = np.zeros(factors[mode].shape)
    np.add.at(result, coords[:, mode], terms)
    return result


def dense_mttkrp(X, factors, mode):
    return mttkrp(np.argwhere(np.ones(X.shape)), X.ravel(), factors, mode)


def sparse(X):
    """The same tensor as a list of cells: the known ones if any is NaN, and else the nonzeros."""
    missing = np.isnan(X).any()
    listed = ~np.isnan(X) if missing else X != 0
    return teracp.SparseTensor(np.argwhere(listed), X[listed], X.shape, absent="missing" if missing else "zero")


def on(device, array):
    return sys.modules["cupy"].asarray(array) if device == "cuda" else array


def random_factors(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.random((length, rank)) for length in shape]


class Lazy:
    """The least that a source must offer. It counts what is read, and can fail after some reads."""

    def __init__(self, array, chunks=None, fail_after=None):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.entries, self._fail_after, self._lock = 0, fail_after, threading.Lock()
        if chunks:
            self.chunks = chunks

    def __getitem__(self, box):
        assert all(isinstance(part, slice) and part.step is None for part in box)
        block = self._array[box]
        with self._lock:
            if self._fail_after is not None and self.entries > self._fail_after:
                raise OSError("the disk is gone")
            self.entries += block.size
        return block
