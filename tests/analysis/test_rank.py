import json
import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure
from reference import full, sparse

import teracp
from teracp.analysis import folds
from teracp.analysis.link_ranking import link_places
from teracp.analysis.rank_verdict import RankScore, recommend
from teracp.analysis.validation import CONSTANT, Validation
from teracp.analysis.yardstick import Yardstick
from teracp.cli import main
from teracp.core.axes import Axes
from teracp.gallery import planted
from teracp.objectives.constraints.unimodal import Unimodal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_amino_acids_have_three_components(shared):
    X, concentrations = (teracp.load(shared / "dense/amino.mat", variable=name) for name in "Xy")
    selection = teracp.select_rank(X, range(1, 7))
    assert selection.best == 3
    correlations = np.corrcoef(selection.models[3].factors[0].T, concentrations.T)[:3, 3:]
    assert (correlations.max(axis=1) > 0.99).all() and set(correlations.argmax(axis=1)) == {0, 1, 2}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_noise_has_no_rank(seed, kind):
    selection = teracp.select_rank(kind(np.random.default_rng(seed).standard_normal((12, 10, 15))), range(1, 5))
    assert selection.best is None and "No clear answer" in repr(selection)


@pytest.mark.parametrize("noise", [0, 0.1, 1])
@pytest.mark.parametrize("kind", [np.asarray, sparse, lambda X: sparse(np.where(X % 0.01 < 0.005, np.nan, X))])
def test_a_planted_rank_is_selected(noise, kind):
    selection = teracp.select_rank(kind(planted((25, 20, 30), 3, noise=noise)[...]), range(1, 6))
    assert selection.best == 3 and selection.to_frame().index.tolist() == [1, 2, 3, 4, 5]


def test_ranks_that_stop_short_give_no_answer():
    selection = teracp.select_rank(planted((25, 20, 30), 6, noise=0.1)[...], range(1, 4))
    assert selection.best is None and len(selection.plot().axes) == 3


def rates(shape, rank, mean, seed=0):
    rng = np.random.default_rng(seed)
    signal = full((np.ones(rank), [rng.gamma(0.7, size=(length, rank)) for length in shape]))
    return signal * mean / signal.mean()


def counts(shape, rank, mean, seed=0):
    return np.random.default_rng(seed + 1).poisson(rates(shape, rank, mean, seed)).astype(float)


@pytest.fixture(scope="module")
def noisy():
    """Each component explains under 2% of the squares."""
    X = planted((60, 50, 40), 3, noise=8, seed=1)[...]
    return X, teracp.select_rank(X, range(1, 6), starts=4)


def test_small_gains_count_where_the_error_is_mostly_noise(noisy):
    frame = noisy[1].to_frame()
    assert noisy[1].best == 3 and frame.held_out[2] < 1.01 * frame.held_out[3]
    assert frame.gain[3] > 2 > frame.gain[4] and (frame.splits[[2, 3, 4]] >= 2).all()


def test_every_start_is_kept(noisy):
    _, selection = noisy
    frame = selection.starts_frame()
    assert frame.index.tolist() == [(rank, start) for rank in range(1, 6) for start in range(4)]
    for (rank, start), row in frame.iterrows():
        model, best = selection.ensemble[rank][start], selection.models[rank]
        assert row.error == model.info.rel_error >= (1 - 1e-4) * best.info.rel_error
        assert row.similarity == teracp.match(model, best).score
    assert frame.similarity[3][1:].max() > 0.99 > frame.similarity[5][1:].min()


def test_the_figure_spans_the_errors_and_shows_the_starts(noisy):
    errors, similarities, _ = noisy[1].plot(Figure()).axes
    assert errors.get_ylim()[0] > 0.9
    assert sum(len(points.get_offsets()) for points in similarities.collections) == 5 * 3


def test_the_recommended_model_is_as_good_as_the_default():
    rng = np.random.default_rng(0)
    X = full((np.ones(3), [rng.random((length, 3)) + 0.1 for length in (12, 10, 9)]))
    X += 1e-3 * rng.standard_normal(X.shape)
    options = {"method": teracp.ALS(accelerate=False)}
    selection, default = teracp.select_rank(X, [2, 3, 4], **options), teracp.cp(X, 3, **options)
    assert selection.best == 3 and selection.models[3].info.rel_error <= 1.0001 * default.info.rel_error
    assert default.info.iterations > 100


def test_a_fit_that_stopped_short_is_marked():
    selection = teracp.select_rank(planted((12, 10, 15), 3, noise=1)[...], [2, 3], max_iter=2)
    assert not selection.to_frame().converged.any() and repr(selection).count("not converged") == 2


@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_noise_about_a_mean_has_no_rank(kind):
    X = np.random.default_rng(0).poisson(0.3, (20, 25, 15)).astype(float)
    assert teracp.select_rank(kind(X), range(1, 4)).best is None


def test_no_answer_where_only_the_links_improve():
    blocks = np.repeat(np.eye(4), 10, axis=0)
    held = np.argwhere(full((np.ones(4), [blocks] * 3)))[::8]
    models = {rank: teracp.CPModel.of(np.ones(rank), [blocks[:, :rank]] * 3) for rank in (1, 4)}
    scores = [RankScore(rank, 0.9, 0.9, 1, 100, 0, 2, True) for rank in (1, 4, 5)]
    places = link_places(models | {5: models[4]}, held, seed=0)
    assert recommend(scores, 1, places, False).best is None
    assert recommend(scores, 4, places, False).best == 4


def test_a_faint_block_beside_a_heavy_one(monkeypatch):
    X, rng = np.zeros((30, 30, 30)), np.random.default_rng(0)
    X[:6, :6, :6], X[10:18, 10:18, 10:18] = 100, 1
    X = sparse(X + 0.01 * (X > 0) * rng.standard_normal(X.shape))
    assert teracp.select_rank(X, [1, 2, 3], starts=1).best == 2
    monkeypatch.setattr("teracp.analysis.rank_trial.MOST_WRITTEN", 0)
    assert teracp.select_rank(X, [1, 2, 3], starts=1).best is None


def scripted(means):
    """Of deviances by rank and split, with noise of their own."""

    def score(split, ranks):
        levels = [2.0, 2.0, *(np.broadcast_to(means[rank], folds.FOLDS)[split] for rank in ranks)]
        return np.random.default_rng(split).normal(np.c_[levels], 0.01, (len(levels), folds.GROUPS))

    return Validation(list(means), score, least_gain=1e-3)


def test_one_poor_fit_does_not_decide():
    once = np.arange(folds.FOLDS) == 0
    assert scripted({1: 1.5, 2: 1 + 0.4 * once, 3: 1.001}).leader() == 2
    assert scripted({1: 1.5, 2: np.where(once, np.inf, 1), 3: np.where(once, 9, 1.001)}).leader() == 2
    assert scripted({1: 2.01, 2: 2.02}).leader() == CONSTANT


def test_splits_are_spent_near_the_answer():
    validation = scripted({1: 1.8, 2: 1.5, 3: 1.0, 4: 1.1, 5: 1.2})
    assert [validation.splits(rank) for rank in range(1, 6)] == [1, 2, 2, 2, 1]


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("storage", ["dense", "zero", "missing"])
def test_the_folds_add_up_to_the_whole_deviance(loss, storage):
    X = counts((9, 8, 7), 2, 1.0)
    if storage != "zero":
        X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    data = X if storage == "dense" else sparse(X)
    model = teracp.cp(data, 1, loss=loss, prior=False)
    yardstick, M = Yardstick(model, data, None), model.to_dense()
    place = (Axes.of(X.shape),) if storage == "dense" else ()
    kind = folds.DenseFold if storage == "dense" else folds.ListedFold
    total = sum(kind(data, *place, number, 0, yardstick).deviances([model]).sum() for number in range(folds.FOLDS))
    if loss == "squared":
        assert total == pytest.approx(np.nansum((X - M) ** 2) / np.nansum(X**2))
    else:
        assert total == pytest.approx(2 * np.nansum(X * np.log(np.maximum(X, 1) / M) - X + M))


@pytest.mark.parametrize(
    ("loss", "kind"),
    [("poisson", np.asarray), ("poisson", sparse), ("bernoulli", sparse), ("negative_binomial", sparse)],
)
def test_counts_are_scored_by_their_loss(loss, kind):
    X = counts((24, 20, 18), 2, 0.4)
    selection = teracp.select_rank(kind(X.clip(max=1) if loss == "bernoulli" else X), [1, 2, 3], loss=loss, starts=2)
    assert selection.best == 2 and selection.models[2].info.loss == loss
    assert selection.scores[1].error ** 2 == pytest.approx(1 - selection.models[2].info.deviance_explained)


def test_outliers_do_not_hide_the_rank_under_huber():
    X = planted((20, 18, 16), 2, noise=0.1)[...]
    X[np.random.default_rng(0).random(X.shape) < 0.03] = 200
    assert teracp.select_rank(X, [1, 2, 3], loss="huber", starts=1).best == 2


@pytest.mark.parametrize("listed", [False, True])
def test_cells_of_weight_zero_are_not_scored(listed):
    X = planted((20, 18, 16), 2, noise=0.1)[...]
    weights = np.random.default_rng(0).random(X.shape) > 0.2
    X[~weights] = 1e3
    if listed:
        X, weights = teracp.SparseTensor(np.argwhere(X), X.ravel(), absent="missing"), weights.ravel()
    selection = teracp.select_rank(X, [1, 2, 3], cell_weights=weights, starts=1)
    assert selection.best == 2 and selection.scores[1].held_out < 0.15


def test_weights_beside_unlisted_zeros_are_refused():
    X = sparse(counts((5, 5, 5), 1, 0.5))
    with pytest.raises(ValueError, match="cannot honour cell_weights"):
        teracp.select_rank(X, [1], cell_weights=np.ones(X.nnz))


def test_constraints_go_by_name():
    import xarray

    steps = np.linspace(0, 1, 25) ** 2
    peaks, rng = np.exp(-(((steps[:, None] - [0.2, 0.7]) / 0.15) ** 2)), np.random.default_rng(0)
    X = full((np.ones(2), [rng.random((12, 2)), peaks, rng.random((10, 2))])) + rng.normal(0, 0.03, (12, 25, 10))
    X = xarray.DataArray(X, {"time": steps}, ["a", "time", "b"])
    selection = teracp.select_rank(X, [1, 2, 3], nonneg=True, constraints={"time": Unimodal()}, starts=2)
    assert selection.best == 2 and all(model.info.constraints for model in selection.ensemble[2])


@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_a_held_cell_that_is_alone_in_its_slice_is_left_out(kind):
    X = planted((90, 12, 10), 1, noise=0.001)[...]
    X[30:, 1:] = X[30:, :, 1:] = np.nan
    X[30:, 0, 0] = 5
    assert teracp.select_rank(kind(X), [1], prior=False, starts=1).scores[0].held_out < 0.05


def test_raw_ids_that_lose_their_only_cell():
    X = sparse(counts((30, 20, 15), 2, 1.0))
    coords = np.vstack([X.coords, [[row, 0, 0] for row in range(30, 60)]]) * [10**7, 1, 1]
    X = teracp.SparseTensor(coords, np.append(X.values, np.ones(30)))
    assert teracp.select_rank(X, [1, 2, 3], starts=1).best == 2


def test_a_lazy_source_stays_within_memory():
    X = planted((200, 160, 160), 1, noise=0.5)  # 41 MB
    teracp.select_rank(X[:9, :9, :9], [1])
    tracemalloc.start()
    selection = teracp.select_rank(X, [1], starts=1, memory="40MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6 and selection.scores[0].held_out == pytest.approx(selection.scores[0].error, rel=0.02)


def test_the_command_prints_scores_and_starts(tmp_path, capsys):
    np.save(tmp_path / "x.npy", counts((20, 18, 16), 2, 1.0))
    assert (
        main(["rank", str(tmp_path / "x.npy"), "--ranks", "1-3", "--loss", "poisson", "--starts", "2", "--json"]) == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["best"] == 2 and {"rank", "error", "held_out", "agreement", "consistency"} < set(found["ranks"][0])
    assert [(start["rank"], start["start"]) for start in found["starts"]][:3] == [(1, 0), (1, 1), (2, 0)]


def test_an_array_on_a_card(cupy):
    selection = teracp.select_rank(cupy.asarray(planted((9, 8, 7), 2, noise=0.05)[...]), [1, 2, 3], starts=2)
    assert selection.best == 2 and all(model.info.device != "cpu" for model in selection.ensemble[2])
