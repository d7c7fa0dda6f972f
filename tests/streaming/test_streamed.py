import json
import math
import mmap
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import K, Lazy, true_error

import teracp
from teracp.core.source import Source
from teracp.engines.streamed import fused
from teracp.gallery import Planted, planted
from teracp.strategies import policy

STREAMED = teracp.Streamed()
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("device")]


@pytest.mark.parametrize(
    "shape", [(300, 280, 260), (31, 47, 29), (400, 6, 50), (20, 9, 30, 25), (8, 7, 9, 6, 8), (90, 70)]
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exact_tensors(shape, dtype):
    truth = planted(shape, 4, dtype=dtype)
    source = Lazy(truth)
    model = teracp.cp(source, 4, method=STREAMED, memory="20MB")
    assert truth.mse(model) < 1e-10
    assert model.info.passes == pytest.approx(source.entries / math.prod(shape)) and model.info.passes <= 5


@pytest.mark.cpu_only
def test_a_large_exact_tensor_takes_one_pass_on_the_compiled_kernels():
    truth = planted((520, 530, 510), 5, dtype="f4")
    model = teracp.cp(truth, 5, memory="450MB")
    assert model.info.method == "Streamed" and model.info.passes < 1.05 and truth.mse(model) < 1e-10


@pytest.mark.parametrize("chunks", [None, (4, 250, 250)], ids=["sampled", "sketched"])
def test_noise_is_averaged_away_in_four_passes(chunks):
    truth = planted((250, 250, 250), 5, noise=0.2, dtype="f4")
    X = truth[...]
    model, optimum = teracp.cp(Lazy(X, chunks), 5, method=STREAMED), teracp.cp(X, 5, init=truth.model())
    assert model.info.passes <= 4 and truth.mse(model) < 1.05 * truth.mse(optimum)
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=1e-5)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_component_in_one_percent_of_each_mode_is_found(noise):
    factors = planted((300, 300, 300), 4).factors
    for factor in factors:
        factor[:250, 3] = factor[253:, 3] = 0
    truth = Planted(np.ones(4), factors, noise, dtype="f4")
    assert teracp.match(teracp.cp(Lazy(truth[...]), 4, method=STREAMED), truth.model()).scores.min() > 0.99


def test_a_larger_component_outside_the_sample_is_not_missed():
    factors = planted((300, 300, 300), 3).factors
    for factor in factors:
        factor[30:, 2] = 0
    truth = Planted([1, 1, 100], factors, dtype="f4")
    assert teracp.match(teracp.cp(truth, 2, method=STREAMED), ([1], [f[:, 2:] for f in factors])).score > 0.99


def test_real_data_in_half_its_size():
    X = pytest.importorskip("tensorly.datasets").load_indian_pines().tensor.astype(np.float64)
    model = teracp.cp(Lazy(X), 20, memory=X.nbytes // 2)
    assert model.info.passes <= 10 and model.info.rel_error < 1.01 * 0.0598
    assert model.info.rel_error == pytest.approx(true_error(X, model))


@pytest.mark.parametrize("passes", [2, 3, 4, 7])
@pytest.mark.parametrize("case", ["plain", "nonneg", "missing", "hosvd", "random"])
def test_the_limit_on_passes_holds(passes, case):
    X = np.random.default_rng(0).random((30, 20, 25))
    X[3, 4, 5] = np.nan if case == "missing" else 1
    source = Lazy(X)
    init = case if case in ("hosvd", "random") else None
    model = teracp.cp(source, 3, method=teracp.Streamed(passes), nonneg=case == "nonneg", init=init)
    assert source.entries == model.info.passes * X.size <= passes * X.size
    assert model.info.rel_error == pytest.approx(true_error(X, model))


@pytest.mark.parametrize(("scale", "dtype"), [(0, "f8"), (1e-30, "f4"), (1e30, "f4"), (1e200, "f8"), (20, "u1")])
def test_extreme_magnitudes(scale, dtype):
    model = teracp.cp(Lazy((K * scale).astype(dtype)), 1, method=STREAMED)
    assert float(model.weights[0]) == pytest.approx(18.70829 * scale, rel=1e-5, abs=0)


def test_a_given_start_is_refined():
    truth = planted((40, 30, 50), 3, noise=0.1, weights=[900, 500, 300])
    start = (truth.weights, [factor + 0.05 for factor in truth.factors])
    model = teracp.cp(truth, 3, method=STREAMED, init=start)
    assert model.info.history[0] < 0.15 and truth.mse(model) < 1e-3


def test_a_gap_outside_the_sample_is_noticed():
    X = planted((260, 260, 260), 2, dtype="f4")[...]
    expected, X[1, 2, 3] = X[1, 2, 3], np.nan
    model = teracp.cp(Lazy(X), 2, method=STREAMED)
    assert model.info.known == X.size - 1 and model.predict([[1, 2, 3]]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", [".npy", ".h5", ".zarr", "raw", "netcdf", "netCDF4", "dask", "fortran"])
def test_stores(kind, tmp_path):
    dask, netCDF4, xarray = map(pytest.importorskip, ("dask.array", "netCDF4", "xarray"))

    X = planted((60, 50, 70), 2)[...]
    path = tmp_path / f"x{kind}"
    if kind == "raw":
        X.tofile(path)
        source = teracp.load(path, shape=X.shape, dtype="float64")
    elif kind in ("netcdf", "netCDF4"):
        xarray.DataArray(X, name="x").to_netcdf(tmp_path / "x.nc", encoding={"x": {"chunksizes": (7, 50, 9)}})
        source = teracp.load(tmp_path / "x.nc") if kind == "netcdf" else netCDF4.Dataset(tmp_path / "x.nc")["x"]
    elif kind == "dask":
        source = xarray.DataArray(dask.from_array(X, (25, 25, 30)))
    else:
        path = tmp_path / "x.npy" if kind == "fortran" else path
        teracp.save(np.asfortranarray(X) if kind == "fortran" else X, path)
        source = teracp.load(path)
    assert true_error(X, teracp.cp(source, 2, method=STREAMED, memory="30MB")) < 1e-10


@pytest.mark.parametrize("through", ["numpy", "mmap"])
def test_a_copy_on_write_map_keeps_its_changes(through, tmp_path):
    np.zeros(40**3).tofile(tmp_path / "x")
    with open(tmp_path / "x", "rb") as file:
        X = (
            np.memmap(file, float, "c")
            if through == "numpy"
            else np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        )
    X[...] = 2
    assert teracp.cp(X.reshape(40, 40, 40), 1, method=STREAMED).weights == pytest.approx(2 * 40**1.5)
    assert (X == 2).all()


@pytest.mark.parametrize("options", [{}, {"nonneg": True}, {"init": (None, [np.eye(3)[:, 2:]] * 3)}])
def test_several_starts_are_honoured(options):
    X = np.zeros((3, 3, 3))
    X[range(3), range(3), range(3)] = 3, 2, 1
    model = teracp.cp(X, 1, method=STREAMED, starts=10, **options)
    assert model.weights == pytest.approx(3) and model.info.starts == 10


@pytest.mark.cpu_only
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9)), min_size=2, max_size=4), st.integers(1, 3000))
def test_blocks_are_whole_chunks_and_cover_every_cell_once(modes, entries):
    shape, chunks = zip(*modes)
    source, counts = Source(Lazy(np.empty(shape), chunks)), np.zeros(shape)
    for box in source.boxes(source.block(entries)):
        counts[box] += 1
        assert all(part.start % chunk == 0 for part, chunk in zip(box, chunks))
    assert (counts == 1).all()


def test_a_budget_too_small_is_refused_with_one_that_works():
    source = Lazy(planted((200, 200, 200), 3))
    with pytest.raises(ValueError, match=r"needs (.*) of memory") as refusal:
        teracp.cp(source, 3, memory="100kB")
    assert source.entries == 0
    assert teracp.cp(source, 3, memory=str(refusal.value).split("needs ")[1].split(" of")[0]).info.rel_error < 1e-10


RESIDENT = """
import json, re, sys, teracp
def kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
teracp.cp(teracp.gallery.planted((30, 30, 30), 5, noise=1), 5, method=teracp.Streamed())
X, before = teracp.load(sys.argv[1]), kilobytes("VmRSS")
model = teracp.cp(X, 5, memory="40MB")
print(json.dumps([model.info.method, 1024 * (kilobytes("VmHWM") - before)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.cpu_only
def test_memory_bounds_what_is_resident(tmp_path):
    teracp.save(planted((300, 300, 300), 5, noise=3), tmp_path / "x.npy")
    method, added = json.loads(subprocess.check_output([sys.executable, "-c", RESIDENT, tmp_path / "x.npy"]))
    assert method == "Streamed" and added <= 40e6


@pytest.mark.cpu_only
def test_planted_noise_is_white_and_independent_of_slicing():
    truth = planted((40, 50, 60), 2, noise=0.5, collinearity=0.8)
    noise = truth[...] - truth.model().to_dense()
    assert np.allclose(truth[3:9, 10:, 5:50], truth[...][3:9, 10:, 5:50], atol=1e-6)
    assert abs(noise.mean()) < 0.01 and noise.std() == pytest.approx(0.5, rel=0.01)
    assert np.linalg.svd(noise.reshape(40, -1))[1][0] < 0.5 * (3000**0.5 + 40**0.5) * 1.02
    assert truth.factors[0][:, 0] @ truth.factors[0][:, 1] / 40 == pytest.approx(0.8)
    assert truth.mse((truth.weights * 0, truth.factors)) == pytest.approx(np.mean(truth.model().to_dense() ** 2))


def positive(shape, rank, noise):
    rng = np.random.default_rng(1)
    return Planted(np.ones(rank), [rng.random((length, rank)) for length in shape], noise, dtype="f4")


@pytest.mark.cpu_only
@pytest.mark.parametrize(("chunks", "nonneg", "passes"), [(None, False, 4), (None, True, 4), ((4, 200, 190), False, 6)])
def test_components_that_differ_by_less_than_the_noise_take_few_passes(chunks, nonneg, passes):
    truth = positive((210, 200, 190), 5, 0.15)
    X = truth[...]
    model = teracp.cp(Lazy(X, chunks), 5, method=STREAMED, nonneg=nonneg)
    optimum = teracp.cp(X, 5, init=truth.model(), nonneg=nonneg, tol=1e-9)
    assert model.info.passes < passes + 0.1 and truth.mse(model) < 1.02 * truth.mse(optimum)


@pytest.mark.cpu_only
def test_a_guided_sketch_finds_a_component_that_the_sample_lacks():
    truth = positive((210, 200, 190), 5, 0.15)
    for factor in truth.factors:
        factor[:10, 4] *= 4
        factor[10:, 4] = 0
    truth = Planted(truth.weights, truth.factors, truth.noise, dtype="f4")
    assert teracp.match(teracp.cp(truth[...], 5, method=STREAMED), truth.model()).scores.min() > 0.99


@pytest.mark.cpu_only
def test_a_sample_too_small_for_the_noise_is_widened(monkeypatch):
    monkeypatch.setattr(policy, "SAMPLE_FIBERS", 36)  # so that this tensor is to its sample as a huge one is
    truth = planted((300, 300, 300), 2, noise=0.3, dtype="f4")
    X = truth[...]
    model, optimum = teracp.cp(X, 2, method=STREAMED), teracp.cp(X, 2, init=truth.model())
    assert model.info.passes < 2.1 and truth.mse(model) < 1.02 * truth.mse(optimum)


@pytest.mark.cpu_only
@given(
    st.lists(st.integers(1, 7), min_size=1, max_size=3),
    st.sampled_from([1, 15, 16, 130, 1024, 2100]),
    st.integers(1, 6),
    st.sampled_from(["f4", "f8"]),
)
def test_the_fused_gradient_is_the_plain_one(leading, width, rank, dtype):
    rng, axes = np.random.default_rng(width), "abcd"[: len(leading) + 1]
    x = rng.standard_normal((*leading, width)).astype(dtype)
    factors = [rng.standard_normal((length, rank)).astype(dtype) for length in x.shape]
    residual = x - teracp.CPModel.of(np.ones(rank), [factor.astype(float) for factor in factors]).to_dense()
    (error2, mttkrps), close = fused.residual_products(x, factors), 1000 * float(np.finfo(dtype).eps)
    assert error2 == pytest.approx(np.sum(residual**2), rel=close)
    for mode, axis in enumerate(axes):
        others = ",".join(f"{other}r" for other in axes if other != axis)
        plain = np.einsum(f"{axes},{others}->{axis}r", residual, *factors[:mode], *factors[mode + 1 :])
        assert np.abs(mttkrps[mode] - plain).max() <= close * np.abs(plain).max()
