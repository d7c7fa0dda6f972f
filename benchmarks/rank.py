"""How often ``select_rank`` finds a known rank, and what it costs.

To time another version, run the same command with its ``src`` first on PYTHONPATH.
"""

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import add_parts, header, median_time, row, run_parts, timed
from features import TABLE, write_inputs

import teracp

ROOT = Path(__file__).parent.parent
RANKS = range(1, 9)
RECOVERED = 0.9  # the congruence with the truth that every component must have, for a problem to count
#: Sparse with gaps is a list of the known cells. Sparse without is zero outside the components' supports.
KINDS = list(itertools.product(("dense", "sparse"), ("Gaussian", "counts"), ("complete", "gaps")))


class Problem(NamedTuple):
    X: Any
    factors: list[np.ndarray]
    options: dict[str, Any]


def listed(array, absent):
    keep = ~np.isnan(array) if absent == "missing" else array != 0
    return teracp.SparseTensor(np.argwhere(keep), array[keep], array.shape, absent=absent)


def draw_factors(rng, shape, rank, counts, clustered):
    """Components differ in size by up to three times. Gaussian ones may share a direction."""
    shared, factors = rng.uniform(0, 0.8), []
    for length in shape:
        if counts:
            factor = rng.gamma(0.7, size=(length, rank))
        else:
            factor = rng.standard_normal((length, rank)) + shared * rng.standard_normal((length, 1))
        if clustered:
            factor *= rng.permuted(np.tile(np.arange(length) < length // 4, (rank, 1)), axis=1).T
        factors.append(factor / np.linalg.norm(factor, axis=0))
    factors[0] *= 3 ** rng.random(rank)
    return factors


def stored(rng, array, storage, gaps):
    if gaps == "gaps":
        share = rng.uniform(0.05, 0.5) if storage == "dense" else rng.uniform(0.7, 0.9)
        array = np.where(rng.random(array.shape) < share, np.nan, array)
    return array if storage == "dense" else listed(array, "missing" if gaps == "gaps" else "zero")


def problem(seed, storage, noise, gaps):
    """Of rank 2 to 6, with noise from a twentieth of the signal to three times it."""
    rng = np.random.default_rng(seed)
    clustered = storage == "sparse" and gaps == "complete"
    shape = rng.integers(40, 100, 3) if clustered else rng.integers(20, 60, 3)
    factors = draw_factors(rng, shape, int(rng.integers(2, 7)), noise == "counts", clustered)
    signal = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
    support = signal != 0
    if noise == "counts":
        mean = 10 ** rng.uniform(-1.3, 0.7)
        array = rng.poisson(signal * mean / signal[support].mean()).astype(float)
    else:
        deviation = 10 ** rng.uniform(-1.3, 0.5) * np.sqrt(np.mean(signal[support] ** 2))
        array = signal + deviation * support * rng.standard_normal(signal.shape)
    options = {"nonneg": True} if noise == "counts" and rng.random() < 0.5 else {}
    return Problem(stored(rng, array, storage, gaps), factors, options)


def pure_noise(seed, storage, noise, gaps):
    rng = np.random.default_rng(seed)
    shape = rng.integers(15, 50, 3)
    array = rng.poisson(10 ** rng.uniform(-1, 0.5), shape) if noise == "counts" else rng.standard_normal(shape)
    if storage == "sparse" and gaps == "complete":
        array = array * (rng.random(shape) < 0.1)
    return stored(rng, array.astype(float), storage, gaps)


def recoverable(arguments):
    """The kinds in turn. A problem is redrawn until ``cp`` at its rank recovers the truth."""
    seeds = itertools.count(arguments.seed)
    kinds = [kind for kind in KINDS if arguments.loss is None or kind[1] == "counts"]
    for kind in itertools.islice(itertools.cycle(kinds), arguments.problems):
        for seed in seeds:
            X, factors, options = problem(seed, *kind)
            options = {"loss": arguments.loss} if arguments.loss else options
            if teracp.match(teracp.cp(X, factors[0].shape[1], **options), (None, factors)).scores.min() >= RECOVERED:
                yield kind, Problem(X, factors, options)
                break


def planted(arguments):
    """Problems in which cp at the true rank recovers the truth. Ranks 1 to 8 are tried."""
    header("data", "problems", "true rank", "too low", "too high", "no answer", "seconds")
    tallies = defaultdict(lambda: np.zeros(6))
    for kind, (X, factors, options) in recoverable(arguments):
        seconds, selection = timed(lambda: teracp.select_rank(X, RANKS, **options))
        miss = np.nan if selection.best is None else selection.best - factors[0].shape[1]
        tallies[", ".join(kind)] += (1, miss == 0, miss < 0, miss > 0, np.isnan(miss), seconds)
    for name, (*counts, seconds) in {**tallies, "all": sum(tallies.values())}.items():
        row(name, *map(int, counts), float(seconds))


def noise(arguments):
    """Independent cells with one distribution. Ranks 1 to 4 are tried."""
    header("data", "problems", "no answer")
    options = {"loss": arguments.loss} if arguments.loss else {}
    for number, kind in enumerate(KINDS):
        if arguments.loss is None or kind[1] == "counts":
            tensors = [pure_noise([arguments.seed, number, repeat], *kind) for repeat in range(5)]
            answers = [teracp.select_rank(X, range(1, 5), **options).best for X in tensors]
            row(", ".join(kind), len(answers), answers.count(None))


def real(arguments):
    """Median seconds of a warm call, on real data and on the inputs of features.py."""
    header("data", "ranks", "answer", "seconds")
    flights = teracp.load(ROOT / "examples/flights.csv", modes=["carrier", "dest", "hour", "month"], value="flights")
    with tempfile.TemporaryDirectory() as name:
        events = teracp.load(write_inputs(Path(name), 1), **TABLE)
        cube = np.load(Path(name) / "cube.npy")
    cases = {"flights": (flights, RANKS), "events": (events, [4, 8, 12]), "cube of rank 7": (cube, [6, 7, 8])}
    if arguments.amino:
        cases["amino acids"] = teracp.load(arguments.amino, variable="X"), range(1, 7)
    for name, (X, ranks) in cases.items():
        seconds, selection = median_time(lambda: teracp.select_rank(X, ranks))
        row(name, ", ".join(map(str, ranks)), selection.best, seconds)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, noise, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=100)
    parser.add_argument("--seed", type=int, default=10_000, help="the first; the thresholds were set on those from 0")
    parser.add_argument("--loss", help="such as poisson: fit only the counts, under this loss")
    parser.add_argument("--amino", type=Path, help="the N-way toolbox's amino.mat")
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
