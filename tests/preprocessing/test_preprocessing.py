"""``center`` and ``scale``, against NumPy's own means."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from processes import mpiexec, needs_mpi

import teracp
from teracp.analysis.folds import DenseFold
from teracp.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Mean of empty slice")

BOTH = {"center": "time", "scale": "neuron"}
QUICK = {"starts": 1, "max_iter": 5, "tol": 0}
EVERYTHING = (slice(None),) * 3


def recording(shape=(12, 20, 10), noise=0.01, gaps=0.0, seed=0):
    """Rank 2 on a level for each neuron and trial, with neurons of very different gain."""
    rng = np.random.default_rng(seed)
    X = np.einsum("ir,jr,kr->ijk", *(rng.standard_normal((n, 2)) for n in shape)) + noise * rng.standard_normal(shape)
    X = (X + 10 * rng.random((shape[0], 1, shape[2]))) * np.geomspace(1, 100, shape[0])[:, None, None]
    X[rng.random(shape) < gaps] = np.nan
    return named(X)


def named(X):
    labels = {name: [f"{name}{row}" for row in range(n)] for name, n in zip(["neuron", "time", "trial"], X.shape)}
    return teracp.load(X, axes=labels)


def listed(X, absent="missing"):
    values = np.asarray(X)
    coords = np.argwhere(~np.isnan(values))
    return teracp.SparseTensor(coords, values[*coords.T], X.shape, absent=absent, modes=X.modes, labels=X.labels)


def by_hand(X):
    X = np.asarray(X)
    means = np.nanmean(X, axis=1, keepdims=True)
    scales = np.sqrt(np.nanmean((X - means) ** 2, axis=(1, 2), keepdims=True))
    return (X - means) / scales, means, scales


class Counted:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.reads = np.asarray(array), array.shape, array.dtype, []

    def __getitem__(self, box):
        self.reads.append(self.array[box].size)
        return self.array[box]


@pytest.fixture(scope="module")
def fitted():
    X = recording()
    return X, teracp.cp(X, 2, **BOTH)


@pytest.mark.parametrize(("gaps", "form"), [(0, named), (0.2, named), (0.2, listed)])
def test_it_is_the_fit_of_the_preprocessed_data(gaps, form):
    X = recording(gaps=gaps)
    Z, means, scales = by_hand(X)
    model, plain = teracp.cp(form(X), 2, **BOTH), teracp.cp(form(named(Z)), 2)
    np.testing.assert_array_equal(X, recording(gaps=gaps))
    np.testing.assert_allclose(model.preprocessing.means[1], means)
    np.testing.assert_allclose(model.preprocessing.scales[0], scales)
    assert plain.preprocessing is None and model.info.fit == pytest.approx(plain.info.fit, abs=1e-5)
    np.testing.assert_allclose((model.to_dense() - means) / scales, plain.to_dense(), atol=1e-3)
    np.testing.assert_allclose(model.predict(np.argwhere(np.ones(X.shape))), model.to_dense().ravel())
    np.testing.assert_allclose(model.residuals(form(X), "trial"), plain.residuals(named(Z), "trial"), rtol=1e-3)
    assert model.core_consistency(form(X)) == pytest.approx(plain.core_consistency(form(named(Z))), abs=0.01)
    assert "the data centred across time, and scaled within neuron" in repr(model)
    for mode in range(3):
        np.testing.assert_allclose(model.transform(form(X), mode), model.factors[mode], atol=2e-3)
        np.testing.assert_allclose(model.outliers(form(X), mode), plain.outliers(form(named(Z)), mode), atol=0.02)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize(("center", "scale"), [([0, 1], [2]), ([1], [0, 2]), ([], [0, 1, 2])])
def test_several_modes_all_hold(center, scale, gaps):
    X = np.asarray(recording(gaps=gaps))
    Z = teracp.cp(X, 1, center=center, scale=scale, **QUICK).preprocessing.applied(X, EVERYTHING)
    for mode in center:
        assert np.nanmax(abs(np.nanmean(Z, axis=mode))) < 1e-4
    for mode in scale:
        np.testing.assert_allclose(np.nanmean(np.moveaxis(Z, mode, 0) ** 2, axis=(1, 2)), 1, atol=1e-4)


def test_new_slices_match_where_a_flat_one_upsets_two_scales(tmp_path):
    X = recording()
    X[:3] = 7
    teracp.cp(X, 2, center="time", scale=["neuron", "trial"]).save(tmp_path / "model.mat")
    model = teracp.load_model(tmp_path / "model.mat")
    for mode in (0, 2):
        np.testing.assert_allclose(model.transform(X, mode), model.factors[mode], atol=1e-4)


@pytest.mark.parametrize(("dtype", "unit"), [("f8", 1e-200), ("f8", 1e200), ("f4", 1e30)])
def test_any_units(dtype, unit, fitted):
    X, model = fitted
    other = teracp.cp((X * unit).astype(dtype), 2, **BOTH)
    assert other.to_dense().dtype == dtype
    np.testing.assert_allclose(other.to_dense().astype(float) / unit, model.to_dense(), atol=0.05)


def test_constant_slices_and_empty_fibers():
    X = recording()
    X[0], X[1], X[2, :, 3] = 0.1, np.nan, np.nan
    model = teracp.cp(X, 2, **BOTH)
    dense, cell = model.to_dense(), np.array([[2, 5, 3]])
    assert model.info.fit > 0.95 and abs(model.factors[0][0]).max() < 1e-4
    np.testing.assert_allclose(dense[0], 0.1, atol=1e-3)
    np.testing.assert_array_equal(np.isnan(dense), np.isnan(X))
    with pytest.raises(ValueError, match=r"fiber through \(neuron2, time5, trial3\)"):
        model.predict(cell)
    assert np.isnan(model.predict(cell, "nan")) and np.isfinite(model.predict(cell, "typical"))


def test_an_unseen_label_takes_typical_means(fitted):
    model = fitted[1]
    found = model.predict([("neuron3", "time4", "new"), ("neuron3", "time4", "trial9")], "typical")
    np.testing.assert_allclose(found, [model.to_dense()[3, 4].mean(), model.to_dense()[3, 4, 9]])


def test_recommend_is_in_the_units_of_the_data(fitted):
    model = fitted[1]
    dense = model.to_dense()
    for given, mode, scores in [
        ({"time": "time2", "trial": "trial1"}, "neuron", dense[:, 2, 1]),
        ({"neuron": "neuron3"}, "time", dense[3].sum(axis=1)),
        ({"neuron": "neuron3"}, "trial", dense[3].sum(axis=0)),
    ]:
        np.testing.assert_allclose(model.recommend(given, mode, 4), np.sort(scores)[::-1][:4])


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("steps", [{"scale": [0, 1]}, {"center": 1}, {"center": [0, 2], "scale": 1}])
def test_recommend_for_a_table_agrees_with_predict(steps, gaps):
    X = np.array(recording(gaps=gaps))
    if gaps:
        X[:, 3] = np.nan
    model = teracp.cp(X, 2, **steps, **QUICK)
    asked = np.array([4, 0, 99])  # the last is unseen
    times = [time for time in range(20) if time != 3 or not gaps]
    cells = np.stack(np.meshgrid(asked, times, range(10), indexing="ij"), axis=-1)
    values = model.predict(cells.reshape(-1, 3), "typical").reshape(cells.shape[:3])
    scores = values.mean(axis=1) if gaps else values.sum(axis=1)
    found = model.recommend({0: asked}, 2, 3, unseen="typical")
    np.testing.assert_allclose(found["score"], -np.sort(-scores)[:, :3].ravel())


def test_a_scaled_model_is_scored_without_visiting_the_zeros():
    rng = np.random.default_rng(0)

    def fitted_to(length):
        coords = np.column_stack([rng.permutation(np.arange(4000) % length) for _ in range(3)])
        X = teracp.SparseTensor(coords, rng.gamma(2, 1, 4000) * (1 + coords[:, 1]))
        return X, teracp.cp(X, 2, scale=1, **QUICK)

    X, model = fitted_to(20)
    scores = model.evaluate(X)
    residuals = X.to_dense() - scores.attrs["level"] * model.to_dense()
    assert scores.loc["rmse", "model"] == pytest.approx(np.sqrt(np.square(residuals).mean()))
    X, model = fitted_to(4000)
    assert np.isfinite(model.evaluate(X, 2)["model"]).all()
    assert len(model.recommend({0: np.arange(4000)}, 2, 1)) == 4000


def test_new_slices_go_by_label(fitted):
    X, model = fitted
    shuffled = X[::-1, 3:7].transpose(2, 0, 1)
    np.testing.assert_allclose(model.transform(shuffled, "time"), model.factors[1][3:7], atol=1e-4)
    np.testing.assert_allclose(model.transform(X[:, :, 4] + 50, "trial"), model.factors[2][4], atol=1e-4)
    np.testing.assert_allclose(model.transform(X[5] * 3, "neuron"), model.factors[0][5], atol=1e-4)
    np.testing.assert_allclose(model.residuals(X[::-1].transpose(2, 0, 1)), model.residuals(X))


def test_odd_cells_and_the_report(fitted, tmp_path):
    X, model = fitted[0].copy(), fitted[1]
    X[0, 2, 3] += 1  # far less than the loud neurons' noise
    worst = model.odd_cells(X[::-1], 1, "trial")
    assert worst.index[0] == ("neuron0", "time2", "trial3") and worst["value"].item() == pytest.approx(X[0, 2, 3])
    assert worst["expected"].item() == pytest.approx(X[0, 2, 3] - 1, abs=0.2)
    model.report(tmp_path / "page.html", fitted[0], "trial")
    page = (tmp_path / "page.html").read_text()
    assert "centred across time" in page and "the components act alone" in page


def test_refits_preprocess_too(fitted):
    X, model = fitted
    halves = teracp.split_half(X.transpose(2, 0, 1), model, "trial", starts=1)
    assert all(
        half.preprocessing.describe(half.axes) == model.preprocessing.describe(model.axes) for half in halves.models
    )
    for mode, width in [(None, 0.01), ("trial", 0.3)]:
        intervals = model.bootstrap(X, mode, repeats=5, level=0.5)
        assert abs(intervals.upper[1] - model.factors[1]).max() < width and intervals.stability.min() > 0.9
    assert teracp.cp(X, 2, init=model, **BOTH).info.fit == pytest.approx(model.info.fit)
    with pytest.raises(ValueError, match="init is a model of data that was centred across time"):
        teracp.cp(X, 2, init=model, center="time")


@pytest.mark.parametrize("form", [named, listed])
def test_select_rank_is_not_misled_by_the_means_of_a_fold(form):
    selection = teracp.select_rank(form(recording((16, 20, 14), noise=0.05, seed=1)), [1, 2, 3], starts=1, **BOTH)
    assert selection.best == 2 and selection.scores[1].held_out < 0.15


def test_held_cells_do_not_reach_the_means(monkeypatch):
    X, seen, deviances = recording(), [], DenseFold.deviances

    def watched(fold, models):
        if len(models) > 3:  # the baselines and both ranks, scored on held cells
            seen.append((np.nanmean(fold[tuple(map(slice, (0, 0, 0), X.shape))], axis=1, keepdims=True), models[0]))
        return deviances(fold, models)

    monkeypatch.setattr(DenseFold, "deviances", watched)
    teracp.select_rank(X, [1, 2], starts=1, **BOTH)
    assert seen
    for means, baseline in seen:
        np.testing.assert_allclose(baseline.preprocessing.means[1], means)


def test_sparse_zeros_count_in_the_scales():
    rng = np.random.default_rng(0)
    X = np.einsum("ir,jr,kr->ijk", *(rng.random((n, 2)) * (rng.random((n, 2)) < 0.5) for n in (30, 25, 20)))
    coords = np.argwhere(X)
    sparse = teracp.SparseTensor(coords, X[X != 0], X.shape)
    model = teracp.cp(sparse, 2, scale=0)
    sizes = np.sqrt(np.mean(X**2, axis=(1, 2)))
    np.testing.assert_allclose(model.preprocessing.scales[0].ravel()[sizes > 0], sizes[sizes > 0])
    np.testing.assert_allclose(model.to_dense(), X, atol=1e-5)
    assert teracp.cp(sparse, 2).info.norm == pytest.approx(np.linalg.norm(X))
    assert teracp.select_rank(sparse, [1, 2, 3], starts=1, scale=0).best == 2
    ids = teracp.SparseTensor(coords * [10**6, 1, 1], X[X != 0])
    model = teracp.cp(ids, 2, scale=0)
    np.testing.assert_allclose(model.predict(ids.coords), ids.values, atol=1e-5)
    np.testing.assert_allclose(model.transform(ids), model.factors[0], atol=1e-4)
    assert model.residuals(ids).max() < 1e-3 and len(model.outliers(ids)) == len(model.factors[0])


def test_out_of_core_keeps_to_its_passes_and_memory():
    X = recording((120, 130, 100))
    source, options = Counted(X), {"center": 1, "scale": 0, "memory": "6MB"}
    tracemalloc.start()
    model = teracp.cp(source, 2, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6 < X.nbytes and model.info.passes == pytest.approx(sum(source.reads) / X.size)
    assert model.info.fit == pytest.approx(teracp.cp(by_hand(X)[0], 2, starts=1).info.fit, abs=1e-4)
    source = Counted(X)
    with pytest.warns(teracp.ConvergenceWarning):
        model = teracp.cp(source, 2, method=teracp.Streamed(passes=4), **options)
    assert model.info.passes == sum(source.reads) / X.size == 4


def test_a_checkpoint_resumes(tmp_path):
    X = recording((60, 50, 40))
    options = {"center": 1, "checkpoint": tmp_path / "fit.ckpt"}
    first, second = Counted(X), Counted(X)
    model = teracp.cp(first, 2, scale=0, threads=2, **options)
    np.testing.assert_array_equal(teracp.cp(second, 2, scale=0, threads=1, **options).weights, model.weights)
    assert sum(second.reads) < sum(first.reads)
    with pytest.raises(ValueError, match="other data or settings.*scale"):
        teracp.cp(second, 2, scale=2, **options)


@pytest.mark.parametrize("method", [None, teracp.Streamed()])
def test_on_a_card(cupy, fitted, method):
    X, model = fitted
    found = teracp.cp(cupy.asarray(np.asarray(X)), 2, center=1, scale=0, method=method, starts=1)
    assert found.info.device.startswith("cuda") and found.info.fit == pytest.approx(model.info.fit, abs=1e-4)


@needs_mpi
def test_several_processes_find_what_one_does():
    pytest.importorskip("mpi4py")
    done = mpiexec(2, Path(__file__).with_name("preprocessing_on_ranks.py"), timeout=120)
    assert done.returncode == 0 and done.stdout.split() == ["same"] * 3, done.stdout + done.stderr


def test_huber_works_on_the_same_scale(fitted):
    X, plain = fitted
    model = teracp.cp(X, 2, loss="huber", starts=1, **BOTH)
    assert teracp.match(model, plain).score > 0.999
    assert np.square(model.residuals(X)).sum() == pytest.approx(model.info.deviance, rel=1e-4)


@pytest.mark.parametrize("ending", ["npz", "mat"])
def test_files_keep_it(ending, tmp_path):
    X = recording()
    X[2, :, 3] = np.nan
    model = teracp.cp(X, 2, **BOTH, **QUICK)
    model.save(tmp_path / f"model.{ending}")
    np.testing.assert_array_equal(teracp.load_model(tmp_path / f"model.{ending}").to_dense(), model.to_dense())


@pytest.mark.parametrize("name", ["model.ktensor", "model.txt.gz", "model.csv"])
def test_other_formats_refuse(name, fitted, tmp_path):
    with pytest.raises(ValueError, match="cannot hold what center and scale took out"):
        fitted[1].save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_the_shell(fitted, tmp_path, capsys):
    X, model = fitted
    np.save(tmp_path / "x.npy", X)
    command = ["fit", str(tmp_path / "x.npy"), "--names", "neuron,time,trial", "-r", "2", "--center", "time"]
    assert main([*command, "--scale", "neuron", "-o", str(tmp_path / "m.npz")]) == 0
    np.testing.assert_allclose(teracp.load_model(tmp_path / "m.npz").to_dense(), model.to_dense())
    assert main([*command, "-o", str(tmp_path / "m.csv")]) != 0 and "cannot hold" in capsys.readouterr().err


FEW = teracp.SparseTensor([[0, 0, 0], [999, 999, 9]], [1, 2], absent="missing")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (recording(), {"center": True}, "center takes a mode"),
        (recording(), {"center": "tiem"}, "tiem"),
        (recording(), {"center": 1, "scale": "time"}, "both name time"),
        (recording()[:1], {"center": 0}, "has one row"),
        (recording(), {"scale": 0, "loss": "poisson"}, "poisson loss .* cannot honour scale"),
        (recording(), {"center": 0, "loss": "bernoulli"}, "bernoulli loss .* cannot honour center"),
        (recording(), {"center": 0, "cell_weights": np.ones(10)}, "center cannot go with cell_weights"),
        (recording(), {**BOTH, "method": teracp.Streamed(3)}, "passes=3 is too few.* at least 4"),
        (recording(), {"scale": [0, 1], "method": teracp.Streamed(4)}, "passes=4 ran out"),
        (recording(), {"center": 0, "memory": 1000}, "means and scales needs"),
        (recording() * np.inf, {"scale": 0}, "infinite"),
        (listed(recording(), "zero"), {"center": 0}, "center would fill every unlisted zero"),
        (FEW, {"center": 2}, "each of 1,000,000 fibers"),
    ],
)
def test_refusals(X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        teracp.cp(X, 2, **options)


def test_centring_finds_the_seasons_of_the_sea(shared):
    pytest.importorskip("netCDF4")
    X = teracp.load(shared / "dense" / "ostia_monthly.nc")
    model = teracp.cp(X, 2, center="time", starts=1)
    spectra = abs(np.fft.rfft(model.factors[0], 240, axis=0))
    assert 0.2 < model.info.fit < 0.7 and (abs(spectra.argmax(axis=0) - 240 / 12) <= 1).any()
