"""``constraints=``, from the call to the model."""

import itertools
import json

import numpy as np
import pytest
from reference import sparse
from shapes import CASES, check, objective, peaks, with_gaps

import teracp
from teracp import L1, Orthogonal, Simplex, Smooth, Unimodal
from teracp.cli import main
from teracp.engines.resources import Resources

FITS = {
    "dense": lambda *given, **options: teracp.cp(*given, **options),
    "sparse": lambda X, *rest, **options: teracp.cp(sparse(X), *rest, **options),
    "streamed": lambda *given, **options: teracp.cp(*given, method=teracp.Streamed(), **options),
}
fits = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, TRUTH = peaks()
QUICK = {"starts": 1, "max_iter": 12}


def labelled(data, labels):
    return pytest.importorskip("xarray").DataArray(data, dims=["sample", "nm", "time"], coords={"nm": labels})


@fits
@cases
def test_the_model_is_feasible_and_its_account_true(fit, case):
    for data, most in (X, 12), (with_gaps(X.astype("f4")), 1), (with_gaps(X, empty_rows=True), 4):
        check(data, fit(data, 3, starts=1, max_iter=most, **case))


@cases
def test_dead_components_and_zeros_are_feasible(case):
    for data, options in (0 * X, {}), (-np.abs(X), {"nonneg": True}), (X, {"ridge": 0.7}):
        model = teracp.cp(data, 6, **case | options | QUICK)
        check(data, model)


@cases
@pytest.mark.parametrize("after", [0, 3])
def test_an_interrupted_model_is_feasible(case, after, monkeypatch):
    calls = itertools.count()
    monkeypatch.setattr(Resources, "interrupted", lambda _: next(calls) >= after)
    with pytest.raises(teracp.Interrupted) as caught:
        teracp.cp(X, 3, **case)
    check(X, caught.value.model)


@cases
def test_no_sweep_raises_the_objective(case):
    model = teracp.cp(with_gaps(X), 3, init=(None, TRUTH), tol=0, max_iter=25, **case)
    assert (np.diff(model.info.objectives) <= 1e-10).all()
    assert model.info.objectives[-1] == pytest.approx(model.info.objective)


@fits
@pytest.mark.parametrize("gaps", [False, True])
def test_true_constraints_recover_the_truth(fit, gaps):
    constraints = {0: Simplex(), 1: [Smooth(), Unimodal()], 2: Unimodal()}
    model = fit(with_gaps(X) if gaps else X, 3, nonneg=True, constraints=constraints, tol=1e-4)
    assert teracp.match(model, (None, TRUTH)).score > 0.995


def test_orthogonal_modes_of_a_matrix_are_its_singular_vectors():
    model = teracp.cp(X.sum(axis=2), 3, constraints={0: Orthogonal(), 1: Orthogonal()}, tol=1e-12)
    np.testing.assert_allclose(model.weights, np.linalg.svd(X.sum(axis=2))[1][:3], rtol=1e-5)


@fits
@pytest.mark.parametrize("scale", [1, 1e60])
def test_l1_shrinks_by_half_its_strength_wherever_the_scale_starts(fit, scale):
    column, unit = np.array([5.0, -3, 0.4, 0, 2]), np.array([0.6, 0.8])
    data = scale * np.einsum("i,j,k->ijk", column, unit, unit)
    start = (None, [1e-6 * column[:, None], scale * 1e6 * unit[:, None], unit[:, None]])
    for init in (None, start):
        model = fit(data, 1, constraints={0: L1(scale)}, init=init, tol=1e-13)
        np.testing.assert_allclose(model.to_dense() @ unit @ unit / scale, [4.5, -2.5, 0, 0, 1.5], rtol=1e-4)


@pytest.mark.parametrize("case", ["smooth", "simplex"])
def test_the_units_of_the_data_do_not_matter(case):
    small, large = (teracp.cp(X * scale, 3, **CASES[case]) for scale in (1, 2.0**300))
    assert large.info.constraints == small.info.constraints
    assert large.info.objective / 2.0**600 == pytest.approx(small.info.objective, rel=1e-3)


def test_smooth_chooses_a_strength_that_helps_and_does_no_harm():
    noisy, truth = peaks(1, (20, 80, 12), noise=1.5)
    plain, smooth = (teracp.cp(noisy, 3, nonneg=True, constraints=c) for c in (None, {1: Smooth()}))
    assert 1 - teracp.match(smooth, (None, truth)).score < 0.6 * (1 - teracp.match(plain, (None, truth)).score)
    again = teracp.cp(noisy, 3, nonneg=True, constraints={1: Smooth(smooth.info.constraints[0]["strength"])})
    assert np.array_equal(again.weights, smooth.weights)
    assert teracp.cp(peaks(noise=0)[0], 3, constraints={1: Smooth()}).info.rel_error < 1e-6


@pytest.mark.parametrize("kind", ["f8", "u2", "M8[D]"])
@pytest.mark.parametrize("step", [1, -1])
def test_smooth_bridges_along_uneven_labels(kind, step):
    at = np.array([1, 2, 3, 10, 11, 30, 31, 50])[::step]
    whole = np.einsum("i,j,k->ijk", [1.0, 2], 5 + at, [3.0, 1, 2])
    data = np.where((at == 10)[:, None] | (at == 50)[:, None], np.nan, whole)
    model = teracp.cp(labelled(data, at.astype(kind)), 1, constraints={"nm": Smooth(10)})
    np.testing.assert_allclose(np.asarray(model.to_dense()), whole, rtol=1e-5)


@fits
def test_only_smooth_determines_rows_with_no_known_cell(fit):
    data = np.where((np.arange(24) // 2 == 5)[:, None], np.nan, X)
    bridged = fit(data, 3, constraints={1: Smooth()}, starts=1).to_dense()[:, 10:12]
    assert np.linalg.norm(bridged - X[:, 10:12]) < 0.1 * np.linalg.norm(X[:, 10:12])
    for constraint in (Unimodal(), Simplex(), Orthogonal()):
        model = fit(data, 3, constraints={1: constraint}, **QUICK)
        assert model.unknown_rows(1).tolist() == [10, 11]
    assert not model.factors[1][10:12].any()


@fits
@pytest.mark.parametrize("scale", [1, 1e60])
def test_unmixing_keeps_the_given_weights(fit, scale):
    weights = scale * np.array([3.0, 1, 2])
    data = np.einsum("r,ir,jr,kr->ijk", weights, *TRUTH)
    start = (weights, [np.ones((16, 3)), *TRUTH[1:]])
    model = fit(data, 3, init=start, fixed=[1, 2], constraints={0: Simplex()})
    assert np.array_equal(model.weights, weights)
    np.testing.assert_allclose(model.factors[0], TRUTH[0], atol=1e-5)
    check(data, model)


@pytest.mark.parametrize("case", ["smooth", "l1", "simplex", "all"])
@pytest.mark.parametrize("mode", [0, 1])
def test_a_saved_model_transforms_its_own_data_to_its_own_rows(case, mode, tmp_path):
    fitted = teracp.cp(X, 3, init=(None, TRUTH), tol=1e-10, **CASES[case])
    fitted.save(tmp_path / "m.npz")
    model = teracp.load_model(tmp_path / "m.npz")
    assert model.info.constraints == fitted.info.constraints and model.info.constraints[0]["text"] in repr(model)
    rows, own = model.transform(X, mode), model.factors[mode]
    couples = mode == 1 and case in ("smooth", "all")
    np.testing.assert_allclose(rows, own, atol=0.1 if couples else 1e-4)
    if not couples:
        assert np.array_equal(rows == 0, own == 0)
    if (case, mode) in (("simplex", 1), ("all", 0)):
        np.testing.assert_allclose(model.transform(7 * X, mode).sum(axis=1), 1)


def test_a_checkpoint_is_for_one_set_of_constraints(tmp_path, monkeypatch):
    def fit(constraint):
        return teracp.cp(X, 3, constraints={1: constraint}, checkpoint=tmp_path / "c")

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Resources, "interrupted", lambda _: (tmp_path / "c").exists())
        fit(Smooth(1))
    for other in (Smooth(2), L1(1)):
        with pytest.raises(ValueError, match="constraints"):
            fit(other)
    check(X, fit(Smooth(1)))


def test_choosing_a_strength_counts_among_the_passes():
    assert teracp.cp(X, 3, constraints={1: Smooth()}, method=teracp.Streamed(passes=4)).info.passes == 4


@pytest.mark.parametrize(
    ("constraints", "options", "text"),
    [
        ([Smooth()], {}, "must be a dict"),
        ({1: "smooth"}, {}, "must be one of L1"),
        ({1: Smooth}, {}, "write Smooth"),
        ({3: Smooth()}, {}, "a mode"),
        ({1: [Smooth(), Smooth(1)]}, {}, "Smooth and Smooth"),
        ({1: [Orthogonal(), Smooth()]}, {"nonneg": True}, "Orthogonal and Smooth cannot"),
        ({1: [Simplex(), Unimodal()]}, {}, "Simplex and Unimodal"),
        ({1: [Simplex(), L1(1)]}, {}, "L1 and Simplex"),
        (dict.fromkeys(range(3), Simplex()), {}, "Simplex on every mode"),
        ({2: Orthogonal()}, {}, "Orthogonal needs as many rows"),
        ({1: L1(1)}, {"prior": True}, "L1 cannot go with prior"),
        ({1: L1(1)}, {"fixed": [1]}, "fixed, so L1"),
        ({1: Smooth()}, {"method": teracp.GaussNewton()}, "cannot honour Smooth"),
        ({1: Smooth()}, {"method": teracp.Streamed(passes=3)}, "needs passes=4"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(constraints, options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        teracp.cp(X, 13, constraints=constraints, **options)


def test_bad_strengths_labels_and_cuda_are_refused(cupy):
    for kind, strength in itertools.product((L1, Smooth), (-1, np.nan, "1")):
        with pytest.raises((TypeError, ValueError), match=f"strength of {kind.name}"):
            kind(strength)
    with pytest.raises(ValueError, match="in nm, Smooth follows the labels"):
        teracp.cp(labelled(X, np.roll(np.arange(24), 1)), 3, constraints={"nm": Smooth()})
    with pytest.raises(ValueError, match="Unimodal cannot go with device='cuda'"):
        teracp.cp(X, 3, constraints={1: Unimodal()}, device="cuda")


def test_the_shell(tmp_path, capsys):
    np.save(tmp_path / "x.npy", X)
    command = ["fit", str(tmp_path / "x.npy"), "-r", "3", "--max-iter", "5", "-o", str(tmp_path / "m.npz"), "--json"]
    assert main([*command, "--constraint", "1,2:smooth=2", "--constraint", "1:Unimodal"]) == 0
    assert json.loads(capsys.readouterr().out)
    model = teracp.load_model(tmp_path / "m.npz")
    assert [(one["mode"], one["name"]) for one in model.info.constraints] == [
        (1, "Smooth"),
        (1, "Unimodal"),
        (2, "Smooth"),
    ]
    assert model.info.objective == pytest.approx(objective(X, model))
    for wrong in ("smooth", "1:rough", "1:l1", "1:l1=x", "1:simplex=2"):
        assert main([*command, "--constraint", wrong]) != 0
        assert wrong in capsys.readouterr().err
