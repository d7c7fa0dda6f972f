"""Partitions, which one process computes."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import teracp
from teracp.cli import main
from teracp.engines.distributed import partitioners
from teracp.engines.distributed.hypergraph import annealing, coarse
from teracp.engines.distributed.hypergraph.pattern import Pattern


def clustered(count=6000):
    rng = np.random.default_rng(0)
    cluster = rng.integers(8, size=(count, 1))
    rows = np.where(rng.random((count, 3)) < 0.01, rng.integers(8, size=(count, 3)), cluster) * 30
    return teracp.SparseTensor(rng.permutation(240)[rows + rng.integers(30, size=(count, 3))], np.ones(count))


def skewed(shape, count, seed=0, power=3):
    coords = (np.random.default_rng(seed).random((count, len(shape))) ** power * shape).astype(int)
    return teracp.SparseTensor(coords, np.ones(count), shape)


def uses(X, assigned):
    cells = zip(X.coords.tolist(), assigned.tolist())
    return {(mode, row, part) for cell, part in cells for mode, row in enumerate(cell)}


@pytest.mark.parametrize("method", partitioners.PARTITIONERS)
def test_the_report_is_a_plain_count(method):
    X = clustered()
    found = teracp.partition(X, 6, method)
    sent = [(part, mode, found.owners[mode][row]) for mode, row, part in uses(X, found.assigned)]
    sent = [(part, mode, owner) for part, mode, owner in sent if owner != part]
    assert (found.report["volume"], found.report["messages"]) == (len(sent), len(set(sent)))
    assert found.report["max_volume"] == np.bincount([part for part, _, _ in sent]).max()
    assert found.report["imbalance"] == pytest.approx(np.bincount(found.assigned).max() / (X.nnz / 6))


def test_the_hypergraph_finds_clusters_and_stays_balanced():
    X = clustered()
    best, grid, random = (teracp.partition(X, 4, method).report for method in ("hypergraph", "grid", "random"))
    assert 3 * best["volume"] < grid["volume"] < random["volume"]
    assert best["imbalance"] <= 1.025 and max(best["row_imbalance"]) <= 1.09


def test_a_long_chain_is_cut_in_few_places():
    places = np.repeat(np.arange(4000), 6)[:, None] + np.random.default_rng(0).integers(3, size=(24_000, 3))
    X = teracp.SparseTensor(np.random.default_rng(1).permutation(4002)[places], np.ones(len(places)))
    assert teracp.partition(X, 8, "hypergraph").report["volume"] < 150  # a cut costs about 5 rows


def test_where_there_are_no_clusters_the_hypergraph_is_as_good_as_the_grid():
    X = skewed((300, 300, 300), 200_000, power=1)
    best, grid = (teracp.partition(X, 16, method).report for method in ("hypergraph", "grid"))
    assert best["volume"] <= 1.05 * grid["volume"] and best["imbalance"] <= 1.025


@pytest.mark.parametrize("method", ["hypergraph", "random"])
def test_a_seed_repeats_on_any_number_of_cores(method, monkeypatch):
    X = skewed((500, 400, 30), 4000)
    first = teracp.partition(X, 5, method, seed=3).arrays()
    monkeypatch.setattr(coarse, "cores", lambda: 1)
    np.testing.assert_equal(teracp.partition(X, 5, method, seed=3).arrays(), first)
    assert not np.array_equal(teracp.partition(X, 5, method).assigned, first["assigned"])
    with pytest.raises(ValueError, match="seed"):
        teracp.partition(X, 5, method, seed=-1)


def test_the_shell_takes_the_seed(tmp_path, capsys):
    teracp.save(X := clustered(), tmp_path / "x.tcs")
    main(["partition", str(tmp_path / "x.tcs"), "--parts", "3", "--method", "random", "--seed", "7", "--json"])
    assert json.loads(capsys.readouterr().out)["max_volume"] == teracp.partition(X, 3, "random", 7).report["max_volume"]


SHAPES = st.lists(st.sampled_from([1, 2, 7, 60, 900]), min_size=2, max_size=5)
PARTS = st.sampled_from([1, 2, 3, 16, 40])


@given(SHAPES, st.sampled_from([0, 1, 5, 50, 700]), PARTS, st.integers(0, 99))
def test_any_tensor_is_balanced(shape, count, parts, seed):
    X = skewed(shape, count, seed)
    found = teracp.partition(X, parts, "hypergraph", seed)
    for members, imbalance in [(found.assigned, 1.025), *((owners, 1.09) for owners in found.owners)]:
        sizes, mean = np.bincount(members, minlength=parts), len(members) / parts
        assert len(sizes) == parts and sizes.max() <= max(imbalance * mean, np.ceil(mean))


@given(SHAPES, PARTS, st.integers(0, 99))
def test_annealing_keeps_true_counts_and_empties_an_overfull_part(shape, parts, seed):
    X = skewed(shape, 400, seed)
    assigned, most = np.zeros(X.nnz, np.int32), X.nnz // parts + 1
    volume = annealing.anneal(Pattern.of(X.coords, X.shape), assigned, parts, most, np.random.default_rng(seed))
    pairs = uses(X, assigned)
    assert volume == len(pairs) - len({(mode, row) for mode, row, _ in pairs})
    assert np.bincount(assigned).max() <= most
