"""Other losses, beside ALTO, pyttb and pygenten. Every likelihood is measured in float64."""

import argparse
import gzip
import logging
import re
import statistics
from pathlib import Path

import numpy as np
from common import add_parts, against, header, installed, median_time, process, row, run_parts, silenced, timed

import teracp
from teracp.api.losses import Huber, NegativeBinomial
from teracp.objectives.losses.named import chosen

FLIGHTS = Path(__file__).parent.parent / "examples" / "flights.csv"
RANK, UPDATES = 16, 100
ALTO_INNER = (1, 10)  # its -n: updates of a mode in a row. 10 is its default


def likelihood(weights, factors, X):
    """``sum(x log m - m)``."""
    model = teracp.CPModel.of(np.asarray(weights, float), [np.asarray(factor, float) for factor in factors])
    total = model.weights @ np.prod([factor.sum(axis=0) for factor in model.factors], axis=0)
    with np.errstate(divide="ignore"):
        return float(X.values @ np.log(model.predict(X.coords)) - total)


def alto(arguments, file, inner, seed):
    """Seconds of set-up and of updates, and the likelihood that it prints, in which rates are raised to 1e-10."""
    kept = arguments.alto_logs and Path(
        arguments.alto_logs, f"{Path(file).stem}-n{inner}-m{UPDATES // inner}-x{seed}.txt"
    )
    if kept and kept.exists():
        output = kept.read_text()
    elif arguments.alto:
        settings = ["-l", "APR", "-r", RANK, "-n", inner, "-m", UPDATES // inner, "-x", seed]
        output = process([arguments.alto, *settings, "-i", Path(file).with_suffix(".tns")])[2]
        if kept:
            kept.write_text(output)
    else:
        return None
    set_up = sum(map(float, re.findall(r"(?:ALTO: \w+|pre-processing) time +=.(\S+)", output)))
    updates, reached = (float(re.search(rf"{name} += (\S+)", output)[1]) for name in ("iteration time", "likelihood"))
    return set_up, updates, reached


def sparse(arguments):
    """Poisson at rank 16: seconds per update of every mode, and to ALTO's median likelihood after 100 updates."""
    header("tensor", "update", "ALTO", "to its likelihood", "ALTO", "likelihood: ALTO's", "our least", "our whole fit")
    ratios = []
    for file in arguments.files:
        X, seeds = teracp.load(file), range(1, arguments.seeds + 1)
        teracp.cp(X, RANK, loss="poisson", max_iter=1)
        models = [teracp.cp(X, RANK, loss="poisson", seed=seed) for seed in seeds]
        update = statistics.median(np.concatenate([np.diff(model.info.times) for model in models]))
        theirs = [[run for seed in seeds if (run := alto(arguments, file, inner, seed))] for inner in ALTO_INNER]
        medians = [np.median(runs, axis=0) for runs in theirs if runs]
        final = [-likelihood(*model, X) for model in models]
        ends = [f"{-max(final):.7g}", np.median([m.info.times[-1] for m in models])]
        if not medians:
            row(Path(file).stem, update, "", "", "", "", *ends)
            continue
        # Its better setting is the one that takes us longest to match.
        races = [(_time_to(models, -reached, final), set_up + updates, reached) for set_up, updates, reached in medians]
        ours, seconds, reached = min(races, key=lambda race: race[1] / race[0])
        each = min(updates for _, updates, _ in medians) / UPDATES
        ratios.append((each / update, seconds / ours))
        row(Path(file).stem, update, against(update, each), ours, against(ours, seconds), f"{reached:.7g}", *ends)
    if ratios:
        print("\ngeometric means: {:.1f}x and {:.1f}x".format(*np.prod(ratios, axis=0) ** (1 / len(ratios))))


def _time_to(models, target, final):
    """Our objectives include the prior's penalty, which counts against us. Only the ``final`` losses are without it."""

    def first(info, loss):
        reached = (seconds for seconds, own in zip(info.times, info.objectives) if own <= target)
        return next(reached, sum(info.seconds.values()) if loss <= target else np.inf)

    return statistics.median(first(model.info, loss) for model, loss in zip(models, final))


def flights(_):
    """Flights by carrier, destination, hour and month: Poisson at rank 8."""
    X = teracp.load(FLIGHTS, modes=["carrier", "dest", "hour", "month"], value="flights")
    header("program", "seeds", "median seconds", "least likelihood", "best")
    fits = {"teracp": (20, lambda seed: teracp.cp(X, 8, loss="poisson", seed=seed))}
    if installed("pyttb"):
        import pyttb

        def cp_apr(seed):
            np.random.seed(seed)  # noqa: NPY002 (pyttb has no other seed)
            tensor = pyttb.sptensor(X.coords.astype(np.int64), X.values[:, None], X.shape)
            model = pyttb.cp_apr(tensor, 8, printitn=0, maxiters=100)[0]
            return model.weights, model.factor_matrices

        fits["pyttb cp_apr, 100 iterations"] = (1, cp_apr)
    for name, (seeds, fit) in fits.items():
        seconds, models = zip(*(timed(lambda seed=seed, fit=fit: fit(seed)) for seed in range(seeds)))
        reached = [likelihood(*model, X) for model in models]
        row(name, seeds, statistics.median(seconds), f"{min(reached):,.0f}", f"{max(reached):,.0f}")


def recovery(_):
    """Known truths: the least and the median over five seeds, beside least squares."""
    header("data", "measure", "loss", "worst", "median", "least squares")
    for form in ("dense", "sparse"):
        scores = []
        for seed in range(5):
            X, truth = _spikes(seed)
            X = X if form == "dense" else teracp.SparseTensor(np.argwhere(X), X[X != 0], X.shape)
            scores.append([_congruence(teracp.cp(X, 5, loss=loss), truth) for loss in ("poisson", "squared")])
        row(f"spikes, {form}", "congruence", "poisson", np.min(scores, axis=0)[0], *np.median(scores, axis=0))
    errors = []
    for seed in range(5):
        X, clean = _drawn("huber", (60, 50, 40), 5, seed)
        models = (teracp.cp(X, 5, loss=loss) for loss in ("huber", "squared"))
        errors.append([np.linalg.norm(model.to_dense() - clean) / np.linalg.norm(clean) for model in models])
    row("3% gross outliers", "distance from clean", "huber", np.max(errors, axis=0)[0], *np.median(errors, axis=0))


def _spikes(seed, rate=0.02):
    """Poisson counts, neurons x time x trials, of rank 5, and their factors."""
    rng = np.random.default_rng(seed)
    cue, drift = rng.integers(2, size=150), np.linspace(0, 1, 150)
    trials = np.column_stack([np.ones(150), cue, 1 - cue, drift, 1 - drift]) + 0.1 * rng.random((150, 5))
    peaks = np.exp(-0.5 * ((np.arange(100)[:, None] - np.linspace(15, 85, 5)) / 7) ** 2)
    factors = [rate * rng.gamma(0.4, size=(120, 5)), peaks, trials]
    return rng.poisson(np.einsum("ir,jr,kr->ijk", *factors, optimize=True)).astype(float), factors


def _congruence(model, truth):
    """The mean over matched components of the product of their columns' cosines."""
    from scipy.optimize import linear_sum_assignment

    cosines = abs(np.prod([own.T @ true / np.linalg.norm(true, axis=0) for own, true in zip(model.factors, truth)], 0))
    return cosines[linear_sum_assignment(-cosines)].mean()


def _drawn(name, shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((n, rank)) if name == "huber" else rng.gamma(1, 1, (n, rank)) for n in shape]
    m = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
    draws = {
        "poisson": lambda: rng.poisson(m),
        "bernoulli": lambda: rng.poisson(m / (2 * rank)) > 0,
        "negative_binomial": lambda: rng.poisson(rng.gamma(4, m / 4)),
        "gamma": lambda: rng.gamma(5, m / 5),
        "huber": lambda: m + m.std() * rng.standard_normal(shape) * np.where(rng.random(shape) < 0.03, 20, 0.1),
    }
    return draws[name]().astype(float), m


def _pyttb_fit(X, rank, loss, iterations):
    """It is handed our loss, since its own links differ for two of them."""
    import pyttb
    from pyttb.gcp.optimizers import LBFGSB

    shift = 1e-10 * loss.positive
    handles = (lambda x, m: loss.value(x, m + shift), lambda x, m: loss.slope(x, m + shift))
    np.random.seed(0)  # noqa: NPY002
    objective = (*handles, 0.0 if loss.positive else -np.inf)
    model = pyttb.gcp_opt(pyttb.tensor(np.asfortranarray(X)), rank, objective, LBFGSB(maxiter=iterations), printitn=0)[
        0
    ]
    return model.weights, model.factor_matrices


def _pygenten_fit(X, rank, loss, iterations):
    import pygenten
    import pyttb

    with silenced():
        tensor = pygenten.make_gt_tensor(pyttb.tensor(np.asfortranarray(X)))
        found = pygenten.gcp_opt(tensor, rank=rank, type=loss.name, maxiters=iterations, seed=1, printitn=0)[0]
        model = pygenten.make_ttb_ktensor(found)
    return model.weights, model.factor_matrices


def _entries(weights, factors):
    return teracp.CPModel.of(weights, list(factors)).to_dense() + 1e-10


def dense(arguments):
    """Dense 100 x 100 x 100 at rank 8: each peer's seconds to its own end, and ours to the same objective.

    Within a millionth of the deviance counts as the same, since every program stops a little short.
    """
    header("loss", "peer", "our seconds", "theirs", "our whole fit", "their objective less ours")
    for loss in map(chosen, ("poisson", "bernoulli", NegativeBinomial(0.25), "gamma", Huber(0.4))):
        X, _ = _drawn(loss.name, (100, 100, 100), 8)
        seconds, model = median_time(lambda X=X, loss=loss: teracp.cp(X, 8, loss=loss))
        peers = {"pyttb": _pyttb_fit} | ({"pygenten": _pygenten_fit} if loss.name in ("poisson", "gamma") else {})
        for name in installed(*peers):
            theirs, found = timed(lambda X=X, loss=loss, fit=peers[name]: fit(X, 8, loss, arguments.iterations))
            reached = loss.value(X, _entries(*found)).sum()
            final = loss.value(X, _entries(*model)).sum()
            ours = _time_to([model], reached + 1e-6 * model.info.deviance, [final])
            row(loss.name, name, ours, against(ours, theirs), seconds, reached - final)


def _hits(scores, test, known=None):
    """The share of objects among the ten best. Ties count half. Other ``known`` answers do not compete."""
    own = scores[np.arange(len(test)), test[:, 2]][:, None]
    if known is not None:
        answers = {}
        for subject, relation, answer in known.tolist():
            answers.setdefault((subject, relation), []).append(answer)
        for place, (subject, relation, answer) in enumerate(test.tolist()):
            scores[place, [other for other in answers[subject, relation] if other != answer]] = -np.inf
    return float(np.mean((scores > own).sum(axis=1) + ((scores == own).sum(axis=1) - 1) / 2 < 10))


def _links(name, train, test, ranks, filtered):
    shape = np.maximum(train.max(axis=0), test.max(axis=0)) + 1
    X, known = teracp.SparseTensor(train, np.ones(len(train)), shape), np.vstack([train, test]) if filtered else None
    popularity = np.zeros(shape[1:3], np.float32)
    np.add.at(popularity, (train[:, 1], train[:, 2]), 1)
    for rank in ranks:
        teracp.cp(X, rank, loss="poisson", max_iter=1)
        seconds, model = timed(lambda rank=rank: teracp.cp(X, rank, loss="poisson"))
        rows = model.weights * np.prod([f[test[:, mode]] for mode, f in enumerate(model.factors) if mode != 2], axis=0)
        row(
            name,
            rank,
            seconds,
            _hits(rows @ model.factors[2].T, test, known),
            _hits(popularity[test[:, 1]], test, known),
        )


def links(arguments):
    """Hits@10 of the object, beside popularity within the relation."""
    header("data", "rank", "seconds", "hits@10", "popularity")
    if arguments.fb15k237:
        with gzip.open(arguments.fb15k237, "rt") as file:
            columns = np.array([line.split() for line in file]).T
        triples = np.stack([np.unique(column, return_inverse=True)[1] for column in columns], axis=1)
        triples = np.random.default_rng(0).permutation(triples)
        _links("fb15k237, 5,000 held out, filtered", triples[5000:], triples[:5000], (64, 128, 256), filtered=True)
    if arguments.icews14:
        train, test = (
            np.loadtxt(Path(arguments.icews14, f"{part}.txt"), int) // [1, 1, 1, 7] for part in ("train", "test")
        )
        _links("ICEWS14 by week, raw", train, test, (20,), filtered=False)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sparse, flights, recovery, dense, links)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="sparse tensors; ALTO reads the .tns of the same name")
    parser.add_argument("--alto", help="ALTO's cpd64")
    parser.add_argument("--alto-logs", help="a folder that keeps ALTO's output, which is then not made again")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=1000, help="the most that a peer takes on dense data")
    parser.add_argument("--fb15k237", help="its training triples, gzipped")
    parser.add_argument("--icews14", help="the folder of its train.txt and test.txt")
    add_parts(parser, parts)
    logging.disable(logging.WARNING)  # pyttb logs every step
    run_parts(parts, parser.parse_args())
