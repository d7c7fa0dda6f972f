import numpy as np
import pytest
from reference import sparse

import teracp
from teracp.analysis.slices import take
from teracp.core.axes import Axes
from teracp.core.foreign import as_tensor
from teracp.core.source import Source
from teracp.gallery import planted
from teracp.objectives.constraints.orthogonal import Orthogonal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRUTH = planted((20, 12, 10), 2, noise=0.2)


def test_match_can_skip_a_mode():
    first, *others = TRUTH.factors
    halves = (None, [first[:8], *others]), (None, [first[8:], *others])
    assert teracp.match(*halves, skip=0).score == pytest.approx(1)
    for skip, cause in (((), "skip"), ([0, 1, 2], "every mode")):
        with pytest.raises(ValueError, match=cause):
            teracp.match(*halves, skip=skip)


@pytest.mark.parametrize("data", [TRUTH, TRUTH[...], sparse(TRUTH[...])])
def test_slices_are_taken_with_repeats(data):
    rows = np.array([1, 1, 4, 9, 9, 9])
    taken, axes = as_tensor(take(data, Axes.of(TRUTH.shape), 1, rows))
    whole = taken.to_dense() if hasattr(taken, "nnz") else Source(taken).whole()
    np.testing.assert_allclose(whole, TRUTH[...][:, rows])
    assert axes.labels[1].tolist() == rows.tolist()


@pytest.mark.parametrize("data", [TRUTH, sparse(TRUTH[...])])
def test_halves_agree_only_on_real_components(data):
    real, excess = (teracp.split_half(data, rank, starts=1, max_iter=100) for rank in (2, 3))
    assert real.validated and real.score == pytest.approx(teracp.match(*real.models, skip=0).score)
    assert sorted(np.concatenate(real.halves)) == list(range(20))
    assert not excess.validated and excess.scores[0] > 0.98 and excess.scores[2] < 0.5
    assert excess.to_frame().shape == (3, 2) and len(excess.plot().axes) == 6


def test_halves_take_a_models_own_options():
    X = teracp.load(abs(TRUTH[...]), names="s,a,b")
    given = planted(X.shape, 2, seed=1).model()
    model = teracp.cp(X, 2, init=given, fixed="b", nonneg=["s"], ridge=0.1, constraints={"a": Orthogonal()})
    for half in teracp.split_half(X.T, model, "s", max_iter=20).models:
        assert (half.info.nonneg, half.info.ridge, half.info.constraints[0]["mode"]) == ([2], 0.1, 1)
        assert teracp.match(half, model, skip=["s", "a"]).score == pytest.approx(1)


def test_halves_take_their_own_weights():
    X, weights = TRUTH[...], 1.0 * (np.random.default_rng(0).random(TRUTH.shape) > 0.1)
    X[weights == 0] = 100
    assert teracp.split_half(X, 2, cell_weights=weights, prior=False).validated


@pytest.mark.parametrize("mode", [None, 0])
def test_intervals_cover_the_truth(mode):
    covered = []
    for seed in range(5):
        tensor = planted((30, 12, 10), 2, noise=0.7, seed=seed)
        model, truth = teracp.cp(tensor[...], 2), tensor.model()
        found = model.bootstrap(tensor[...], mode, repeats=40, level=0.8)
        for m in (0, 1, 2) if mode is None else (1, 2):
            true = truth.factors[m][:, teracp.match(model, truth).pairs[:, 1]]
            true = true * np.sign((true * model.factors[m]).sum(axis=0))
            covered += ((found.lower[m] <= true) & (true <= found.upper[m])).ravel().tolist()
    assert 0.72 < np.mean(covered) < 0.88 and np.isnan(found.lower[0]).all() == (mode == 0)


@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma"])
def test_refits_keep_the_models_options_and_order(loss):
    rng = np.random.default_rng(0)
    values = 1.0 + rng.poisson(np.einsum("ir,jr,kr->ijk", *(4 * rng.random((n, 2)) ** 3 + 0.1 for n in (9, 8, 7))))
    values[0, 0] = np.nan
    X = teracp.load(values, axes={"a": list("abcdefghi"), "b": range(8), "c": range(7)})
    model = teracp.cp(X, 2, loss=loss, nonneg=True, starts=1)
    found, again = (model.bootstrap(data, repeats=9, level=0.8) for data in (X, X[::-1].T))
    table = found.to_frame()
    assert table.equals(again.to_frame()) and (table["lower"] >= 0).all()
    assert table["loading"].between(table["lower"], table["upper"]).mean() > 0.8 and np.isnan(X).sum() == 7


def test_what_bootstrap_refuses():
    X = TRUTH[...]
    model = teracp.cp(X, 2, constraints={0: Orthogonal()}, max_iter=5)
    for data, options, cause in (
        (sparse(X), {}, "give `mode`"),
        (X, {"mode": 0}, "Orthogonal"),
        (X, {"repeats": 10}, "at least 40 repeats"),
        (X, {"level": 95}, "between 0 and 1"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.bootstrap(data, **options)


def test_core_consistency_sees_through_a_link():
    X = 1.0 * (teracp.gallery.spikes(rate=3).data[:30, :40, :30] > 0)
    model = teracp.cp(X, 2, loss="bernoulli", starts=1)
    assert model.core_consistency(X) > 95
    assert model.core_consistency(sparse(np.asarray(X))) == pytest.approx(model.core_consistency(X))
