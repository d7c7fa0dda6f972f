"""Dense CP in memory, beside TensorLy, pyttb and pygenten."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from common import (
    add_parts,
    against,
    check_same_model,
    header,
    installed,
    median_time,
    our_sweep,
    peer_fit,
    peer_sweep,
    process,
    row,
    run_parts,
    save_plot,
    timed,
)

import teracp
from teracp.gallery import Planted, planted

PEERS = installed("tensorly", "pyttb", "pygenten")
SHAPES = [
    ((500,) * 3, 16, "float64", "C"),
    ((100,) * 4, 16, "float64", "C"),
    ((5, 201, 61), 3, "float64", "F"),
    ((50_000, 40, 12), 16, "float64", "C"),
    ((12,) * 7, 16, "float64", "C"),
    ((200,) * 3, 2, "float64", "C"),
    ((200,) * 3, 200, "float64", "C"),
    ((300,) * 3, 50, "float64", "F"),
    ((300,) * 3, 16, "float32", "C"),
]


def error(X, model):
    return float(np.linalg.norm(X - teracp.CPModel.of(model[0], list(model[1])).to_dense()) / np.linalg.norm(X))


def noisy(truth, share, seed=0):
    """The tensor with noise of ``share`` times its norm."""
    X = truth[...]
    return X + np.random.default_rng(seed).standard_normal(X.shape) * share * np.sqrt(np.mean(X**2))


def sweeps(arguments):
    """Seconds per exact sweep, with the peers' ratio to ours. All must reach our model from the same start."""
    header("shape", "rank", "type", "teracp", *PEERS)
    for shape, rank, dtype, order in SHAPES:
        rng = np.random.default_rng(0)
        X = np.asarray(rng.standard_normal(shape, dtype), order=order)
        start, count = [rng.standard_normal((length, rank)) for length in shape], 3 if X.size > 1e6 else 100
        ours, cells = our_sweep(X, rank, 4 * count)[0], []
        for name in PEERS:
            seconds, theirs = peer_sweep(peer_fit(name, X, start), count, 1 if X.size > 3e7 else 3)
            check_same_model(name, X, start, count + 1, theirs)
            cells.append(against(ours, seconds))
        row(" x ".join(map(str, shape)), rank, f"{dtype}, {order}", ours, *cells)


def tensorly_curve(X, rank, until, **options):
    """TensorLy with its line search, which is its fastest: seconds and error after each iteration."""
    from tensorly.decomposition import parafac

    began, curve = time.perf_counter(), []

    def note(_, error):
        curve.append((time.perf_counter() - began, float(error)))
        return bool(error <= until)

    parafac(X, rank, linesearch=True, tol=1e-14, callback=note, random_state=0, **options)
    return np.array(curve)


def peers_to(level, X, rank, limit):
    """For pyttb and pygenten, from a random start: seconds to an error level, doubling the sweeps up to a limit."""
    for name in installed("pyttb", "pygenten"):
        fit, count = (
            peer_fit(name, X, [np.random.default_rng(n).random((length, rank)) for n, length in enumerate(X.shape)]),
            50,
        )
        while True:
            seconds, model = timed(lambda: fit(count))
            if (reached := error(X, model)) <= level or 2 * seconds > limit:
                break
            count *= 2
        yield name, seconds, reached, count


def answers(arguments):
    """Seconds for the whole default call, and for each peer to get as far."""
    from tensorly.datasets import load_indian_pines

    truth = planted((300,) * 3, 10, collinearity=0.9)
    collinear = noisy(truth, 0.01)
    header("tensor", "program", "seconds", "relative error", "iterations")
    for name, X, rank, level, most in (
        ("Indian Pines, rank 20", load_indian_pines().tensor.astype(float), 20, 0.0609, 500),
        ("300^3, rank 10, cosine 0.9, 1% noise", collinear, 10, error(collinear, truth.model()), 2000),
    ):
        ours, model = median_time(lambda: teracp.cp(X, rank))
        row(name, "teracp", ours, f"{model.info.rel_error:.6f}", model.info.iterations)
        curve = tensorly_curve(X, rank, 0 if rank == 20 else level, n_iter_max=most)
        row("", "tensorly", against(ours, curve[-1, 0]), f"{curve[-1, 1]:.6f}", len(curve) - 1)
        for peer, seconds, reached, count in peers_to(level, X, rank, 15):
            row("", peer, against(ours, seconds), f"{reached:.6f}", count)
        if rank == 20:
            times, errors = np.transpose([*model.info.lead_in, *zip(model.info.times, model.info.history)])
            sooner = min(
                seconds / times[np.argmax(errors <= e)] if errors.min() <= e else 0 for seconds, e in curve[1:]
            )
            row("", "each of tensorly's levels", f"at least {sooner:.1f}x sooner", "", "")
            if arguments.plot:
                save_plot(
                    arguments.plot,
                    lambda panel: (
                        panel.plot(times, errors, ".-", label="teracp, default"),
                        panel.plot(*curve[1:].T, label="TensorLy, line search"),
                    ),
                    xscale="log",
                    xlabel="seconds",
                    ylabel="relative error",
                    ylim=(0.059, 0.075),
                    title="Indian Pines, rank 20",
                )


MEMORY = """
import numpy as np, teracp, common
from teracp.gallery import planted
teracp.cp(planted((260,) * 3, 16, noise=1)[...], 16, max_iter=2)
X = planted((500,) * 3, 16, noise=1)[...]
open("/proc/self/clear_refs", "w").write("5")
before = common.resident()
teracp.cp(X, 16, **%s)
print((common.resident("VmHWM") - before) / X.nbytes)
"""


def memory(arguments):
    """Peak resident memory beyond the input and the loaded kernels, as a share of the input: 500^3, rank 16."""
    header("call", "share")
    for name, options in (("default", "{}"), ("ALS", "dict(method=teracp.ALS(), max_iter=5)")):
        row(name, float(process([sys.executable, "-c", MEMORY % options], cwd=Path(__file__).parent)[2]))


def problem(seed):
    rng = np.random.default_rng([seed, 99])
    order, rank = int(rng.integers(3, 6)), int(rng.integers(3, 21))
    shape = [max(rank, int(length)) for length in rng.integers(*{3: (30, 70), 4: (15, 26), 5: (8, 13)}[order], order)]
    weights = np.geomspace(1, 10 ** rng.uniform(0, 2), rank)
    truth = planted(shape, rank, collinearity=rng.uniform(0, 0.95), weights=weights, seed=seed)
    return truth.model(), noisy(truth, rng.uniform(0, 0.1), seed)


def recovery(arguments):
    """Of 100 seeded problems, how many each default recovers with a match score above 0.99."""
    import pyttb
    from tensorly.decomposition import parafac

    fits = {
        "teracp": lambda X, truth: teracp.cp(X, truth.rank),
        "tensorly": lambda X, truth: parafac(X, truth.rank, random_state=0),
        "pyttb": lambda X, truth: pyttb.cp_als(pyttb.tensor(X), truth.rank, printitn=0)[0],
        "teracp, started at the truth": lambda X, truth: teracp.cp(X, truth.rank, init=truth),
    }
    np.random.seed(0)  # noqa: NPY002 (pyttb draws its start from the global state)
    header("program", "recovered", "seconds in all")
    for name, fit in fits.items():
        runs = [(truth, *timed(lambda: fit(X, truth))) for truth, X in map(problem, range(100))]
        row(name, sum(teracp.match(model, truth).score > 0.99 for truth, _, model in runs), sum(run[1] for run in runs))


def constrained(arguments):
    """Seconds to TensorLy's final error, on 150^3 at rank 10 with 5% noise, and our extra memory over the input."""
    import tracemalloc

    from tensorly.decomposition import non_negative_parafac, non_negative_parafac_hals, parafac

    rng = np.random.default_rng(0)
    X = np.abs(noisy(Planted(np.ones(10), [rng.random((150, 10)) for _ in range(3)]), 0.05))
    known = rng.random(X.shape) > 0.2
    holes, zeros = np.where(known, X, np.nan), X * known
    header("fit", "tensorly", "its error", "teracp to that error", "whole call", "its error", "memory")
    for name, data, options, peer in (
        ("non-negative, multiplicative", X, {"nonneg": True}, lambda: non_negative_parafac(X, 10, random_state=0)),
        ("non-negative, HALS", X, {"nonneg": True}, lambda: non_negative_parafac_hals(X, 10, random_state=0)),
        ("20% missing", holes, {}, lambda: parafac(zeros, 10, mask=known, random_state=0)),
    ):
        theirs, found = timed(peer)
        difference = data - teracp.CPModel.of(found[0], list(found[1])).to_dense()
        level = float(np.sqrt(np.nansum(difference**2) / np.nansum(data**2)))
        whole, model = median_time(lambda: teracp.cp(data, 10, **options))
        reached = [seconds for seconds, e in zip(model.info.times, model.info.history) if e <= level]
        tracemalloc.start()
        teracp.cp(data, 10, **options)
        share = tracemalloc.get_traced_memory()[1] / data.nbytes
        tracemalloc.stop()
        sooner = f"{reached[0]:.3g} ({theirs / reached[0]:.1f}x)" if reached else "never"
        row(
            name,
            theirs,
            f"{level:.6f}",
            sooner,
            f"{whole:.3g} ({theirs / whole:.1f}x)",
            f"{model.info.rel_error:.6f}",
            share,
        )


def ranks(arguments):
    """Seconds for ranks 1 to 10 with 5 starts each on the file given as --amino, and the best error at some ranks."""
    from tensorly.decomposition import parafac

    if not arguments.amino:
        return print("skipped: give --amino")
    X = teracp.load(arguments.amino)
    ours, models = median_time(lambda: [teracp.cp(X, rank, starts=5) for rank in range(1, 11)])
    theirs, found = timed(
        lambda: [[parafac(X, rank, init="random", random_state=s) for s in range(5)] for rank in range(1, 11)]
    )
    header("program", "seconds", "rank 3", "rank 6", "rank 10")
    row("teracp", ours, *(f"{models[rank - 1].info.rel_error:.5f}" for rank in (3, 6, 10)))
    row("tensorly", against(ours, theirs), *(f"{min(error(X, m) for m in found[rank - 1]):.5f}" for rank in (3, 6, 10)))
    row(
        "`select_rank`, with its held-out fits",
        median_time(lambda: teracp.select_rank(X, range(1, 11), starts=5))[0],
        "",
        "",
        "",
    )
    whole = np.median(
        [process([sys.executable, "-m", "teracp", "fit", arguments.amino, "--rank", 3])[0] for _ in range(5)]
    )
    row("`teracp fit --rank 3`, whole process", float(whole), "", "", "")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sweeps, answers, memory, recovery, constrained, ranks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--amino", help="amino.mat of the N-way toolbox")
    parser.add_argument("--plot", help="where to save error against time")
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
