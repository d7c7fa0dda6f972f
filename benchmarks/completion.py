"""Predicting cells that the fit never saw."""

import argparse

import numpy as np
from common import add_parts, header, row, run_parts, timed

import teracp


def planted(arguments):
    """Rank 5, 2000 x 1500 x 100, with 0.5% of the cells listed."""
    truth, rng = teracp.gallery.planted((2000, 1500, 100), 5).model(), np.random.default_rng(0)
    cells = np.transpose(np.unravel_index(rng.choice(300_000_000, 1_600_000, replace=False), truth.shape))
    listed, held = cells[100_000:], cells[:100_000]
    X = teracp.SparseTensor(listed, truth.predict(listed), truth.shape, absent="missing")
    seconds, model = timed(lambda: teracp.cp(X, 5))
    header("seconds", "iterations", "held-out relative error")
    expected = truth.predict(held)
    row(
        seconds, model.info.iterations, float(np.linalg.norm(model.predict(held) - expected) / np.linalg.norm(expected))
    )


def triples(arguments):
    """Share of 2,000 held-out triples whose tail is among the first 10, with known tails left out."""
    whole = teracp.load(arguments.triples, modes=[0, 1, 2])
    held = np.zeros(whole.nnz, bool)
    held[np.random.default_rng(0).choice(whole.nnz, 2000, replace=False)] = True
    X = teracp.SparseTensor(whole.coords[~held], whole.values[~held], whole.shape)
    heads, relations, tails = X.coords.T
    header("ranking", "hits at 10", "seconds to fit")

    def popular(head, relation, counted):
        counts = np.bincount(tails[counted], minlength=X.shape[2])
        counts[tails[(heads == head) & (relations == relation)]] = -1
        return np.argsort(-counts, kind="stable")[:10]

    def hits(best):
        return float(np.mean([tail in best(head, relation) for head, relation, tail in whole.coords[held]]))

    row("most popular tails", hits(lambda head, relation: popular(head, relation, slice(None))), "")
    row(
        "most popular tails of the relation",
        hits(lambda head, relation: popular(head, relation, relations == relation)),
        "",
    )
    for rank in (50, 200):
        seconds, model = timed(lambda: teracp.cp(X, rank, max_iter=40))
        row(
            f"`recommend`, rank {rank}",
            hits(lambda head, relation: model.recommend({0: head, 1: relation}, known=X).index),
            seconds,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, triples)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triples", help="a table of head, relation and tail, such as FB15k-237's training set")
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
