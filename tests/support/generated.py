"""Seeded data with a known truth, shaped like what users bring."""

import numpy as np

import teracp


def ratings(seed=0, count=100_000, shape=(1000, 1700, 8)):
    """Stars by user, item and month, in random order. Most users and items have few, and the month matters little."""
    rng = np.random.default_rng(seed)
    shares = [rng.lognormal(0, spread, length) for spread, length in zip((1.0, 1.4, 0.3), shape)]
    coords = np.column_stack([rng.choice(len(share), count, p=share / share.sum()) for share in shares])
    user, item, month = (coords := rng.permutation(np.unique(coords, axis=0))).T
    taste = (rng.normal(0, 0.4, (shape[0], 6))[user] * rng.normal(0, 0.4, (shape[1], 6))[item]).sum(axis=1)
    bias = rng.normal(0, 0.4, shape[0])[user] + rng.normal(0, 0.5, shape[1])[item] + 0.01 * month
    return coords, np.clip(np.round(3.5 + bias + taste + rng.normal(0, 0.8, len(user))), 1, 5), shape


def split(coords, values, shape):
    """Four fifths as a tensor whose other cells are missing, and the cells and values of the rest."""
    cut = len(values) * 4 // 5
    return teracp.SparseTensor(coords[:cut], values[:cut], shape, absent="missing"), coords[cut:], values[cut:]


def rmse(model, cells, values):
    return float(np.sqrt(np.mean((model.predict(cells, unseen="typical") - values) ** 2)))


def blocks(seed=0):
    """Six small blocks of rank one in a tensor of zeros."""
    rng = np.random.default_rng(seed)
    data = np.zeros((80, 70, 60))
    for _ in range(6):
        box = tuple(slice(start, start + 4) for start in rng.integers(np.array(data.shape) - 4))
        data[box] += 10 ** rng.random() * np.einsum("ir,jr,kr->ijk", *(rng.random((3, 4, 1)) + 0.5))
    return data


def separate_blocks(count, side, seed):
    """Cubes of rank one that share no slice, with weights from 1 to 30."""
    rng, cells = np.random.default_rng(seed), np.indices((side,) * 3).reshape(3, -1).T
    values = [weight * np.einsum("i,j,k->ijk", *(0.2 + rng.random((3, side)))) for weight in np.geomspace(1, 30, count)]
    return teracp.SparseTensor(np.concatenate([cells + side * block for block in range(count)]), np.ravel(values))
