"""Constrained fits, against TensorLy's constrained_parafac and against our own non-negative fit."""

import argparse
import statistics

import numpy as np
from common import add_parts, against, header, median_time, row, run_parts, timed

import teracp
from teracp import L1, Orthogonal, Simplex, Smooth, Unimodal

RANK = 6
PEAKS = {1: Unimodal(), 2: Unimodal()}

#: Our options and TensorLy's, which takes one constraint in a mode.
#: Its simplex is on columns, and so allows the same models as non-negativity.
RIVALS = {
    "unimodal": ({"constraints": PEAKS}, {"unimodality": {1: True, 2: True}}),
    "unimodal, non-negative samples": (
        {"constraints": PEAKS, "nonneg": [0]},
        {"unimodality": {1: True, 2: True}, "non_negative": {0: True}},
    ),
    "smooth": (
        {"constraints": {1: Smooth(10)}, "nonneg": [0, 2]},
        {"smoothness": {1: 1.0}, "non_negative": {0: True, 2: True}},
    ),
    "L1": (
        {"constraints": {1: L1(0.3)}, "nonneg": [0, 2]},
        {"l1_reg": {1: 0.0003}, "non_negative": {0: True, 2: True}},
    ),
}
OURS = {
    "nonneg alone": {},
    "Unimodal": PEAKS,
    "Smooth()": {1: Smooth(), 2: Smooth()},
    "Smooth(10)": {1: Smooth(10)},
    "Smooth() and Unimodal": {1: [Smooth(), Unimodal()], 2: [Smooth(), Unimodal()]},
    "L1(0.3)": {1: L1(0.3)},
    "Orthogonal": {1: Orthogonal()},
    "Simplex": {0: Simplex()},
    "Simplex and Smooth(1)": {0: [Simplex(), Smooth(1)]},
}


def fluorescence(seed, noise, scatter):
    """Samples x emission x excitation, and its factors: overlapping single peaks, with the scatter as NaN if asked."""
    rng = np.random.default_rng(seed)

    def peaks(length, centres, widths):
        return np.exp(-0.5 * ((np.arange(length)[:, None] - centres) / widths) ** 2)

    factors = [
        rng.lognormal(0, 0.6, (60, RANK)),
        peaks(150, np.linspace(30, 105, RANK) + rng.normal(0, 3, RANK), rng.uniform(12, 20, RANK)),
        peaks(43, np.linspace(6, 28, RANK) + rng.normal(0, 1.5, RANK), rng.uniform(4, 7, RANK)),
    ]
    X = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
    X += noise * np.sqrt(np.mean(X**2)) * rng.standard_normal(X.shape)
    if scatter:
        emission, excitation = np.linspace(300, 600, 150)[:, None], np.linspace(240, 450, 43)
        X[:, (emission < excitation + 15) | (abs(emission - 2 * excitation) < 15)] = np.nan
    return X, (None, factors)


def objective(X, model, constraints):
    """Ours, of any model, over the data's squared norm. TensorLy's own penalties vanish as scale leaves their mode."""
    weights, factors = model
    norms = np.array([np.linalg.norm(factor, axis=0) for factor in factors])
    total = np.sum((X - np.einsum("r,ir,jr,kr->ijk", weights, *factors, optimize=True)) ** 2)
    for mode, constraint in constraints.items():
        sized = factors[mode] * weights * np.delete(norms, mode, axis=0).prod(axis=0)
        if constraint.on_components:
            total += constraint.along(None, len(sized)).costs(sized).sum()
    return total / np.sum(X**2)


def recovery(model, truth):
    return teracp.match(tuple(model), truth).score


def tensorly(arguments):
    """Without gaps, each with its defaults. Seconds, the objective, and the recovery of the truth."""
    from tensorly.decomposition import constrained_parafac

    header("case", "seed", "seconds", "TensorLy", "objective", "TensorLy", "recovery", "TensorLy")
    for name, (ours, theirs) in RIVALS.items():
        for seed in arguments.seeds:
            X, truth = fluorescence(seed, arguments.noise, scatter=False)
            seconds, model = median_time(lambda: teracp.cp(X, RANK, **ours))
            their_seconds, their_model = timed(lambda: constrained_parafac(X, RANK, random_state=seed, **theirs))
            objectives = (f"{objective(X, one, ours['constraints']):.5f}" for one in (model, their_model))
            recoveries = (recovery(one, truth) for one in (model, their_model))
            row(name, seed, seconds, against(seconds, their_seconds), *objectives, *recoveries)


def cost(arguments):
    """With nonneg=True: median seconds, their ratio to those of nonneg alone, and mean recovery of the truth."""
    header("constraints", "scatter as NaN", "seconds", "ratio", "recovery")
    for scatter in (False, True):
        problems, base = [fluorescence(seed, arguments.noise, scatter) for seed in arguments.seeds], None
        for name, constraints in OURS.items():
            teracp.cp(problems[0][0], RANK, nonneg=True, constraints=constraints, max_iter=2)  # loads the kernels
            runs = [timed(lambda: teracp.cp(X, RANK, nonneg=True, constraints=constraints)) for X, _ in problems]
            seconds = statistics.median(seconds for seconds, _ in runs)
            base = base or seconds
            score = statistics.mean(recovery(model, truth) for (_, model), (_, truth) in zip(runs, problems))
            row(name, "yes" if scatter else "no", seconds, seconds / base, score)


if __name__ == "__main__":
    parts = {"tensorly": tensorly, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", type=float, default=1.5, help="its norm, over the signal's")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
