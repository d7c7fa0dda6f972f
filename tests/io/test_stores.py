"""HDF5, Zarr and netCDF mean the same by every road: as a file of any name, and as any library's object."""

import json
import os
import shutil
import warnings

import h5py
import numpy as np
import pytest
import reference
import xarray
import zarr

import teracp
from teracp.cli import main
from teracp.core import stores
from teracp.core.foreign import as_tensor, is_table
from teracp.core.source import Source

netCDF4 = pytest.importorskip("netCDF4")

CUBE = np.einsum("i,j,k->ijk", [1, 2, 3, 4], [0, 1, 2], [1, 2, 3, 4, 5])
DIMS = ("a", "b", "c")
GAP = np.concatenate([CUBE[:3], np.full((1, 3, 5), np.nan)])


def seen(X):
    """What a fit reads."""
    return Source(as_tensor(X)[0]).whole()


def netcdf(path, dtype, attrs, format="NETCDF4"):
    """The last slab is never written."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dim, length in zip(DIMS, CUBE.shape):
            file.createDimension(dim, length)
        variable = file.createVariable("x", dtype, DIMS, fill_value=attrs.get("_FillValue"))
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[:3] = CUBE[:3] * (3 if "_Unsigned" in attrs else 1)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("f4", {}),
        ("i2", {}),
        ("u8", {}),
        ("f8", {"valid_range": [1.0, 20.0]}),
        ("f4", {"valid_min": np.float32(2), "_FillValue": np.float32(np.nan)}),
        ("i4", {"valid_max": 9, "missing_value": [2, 3]}),
        ("i2", {"_FillValue": 0}),
        ("i2", {"scale_factor": 0.5, "add_offset": 7.0}),
        ("i2", {"scale_factor": np.float32(-0.1), "_FillValue": -1, "valid_range": np.int16([1, 20])}),
        ("i2", {"scale_factor": 0.5, "valid_range": [0.25, 3.5]}),
        ("i1", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 2.0}),
        ("i2", {"_Unsigned": "true", "valid_range": np.int16([3, -2])}),
    ],
)
def test_netcdf_means_what_netcdf4_reads(tmp_path, dtype, attrs):
    path = netcdf(tmp_path / "x.nc", dtype, attrs)
    with netCDF4.Dataset(path) as file:
        expected = file["x"][...].astype(float).filled(np.nan)
        found = [seen(file["x"])]
        assert file["x"].mask and file["x"].scale
    assert np.isnan(expected[3]).all()
    found += [seen(teracp.load(shutil.copy(path, tmp_path / name))) for name in ("y.nc", "y.nc4", "y.h5")]
    found += [teracp.load(tmp_path / "y.nc").values, seen(h5py.File(tmp_path / "y.h5")["x"])]
    found += [seen(xarray.open_dataarray(path, mask_and_scale=decode)) for decode in (True, False)]
    found += [seen(xarray.load_dataarray(path))]
    for array in found:
        np.testing.assert_allclose(array, expected, rtol=1e-6)


def test_netcdf_fills_are_netcdf4s_and_bytes_have_none(tmp_path):
    assert {key: netCDF4.default_fillvals[key] for key in stores.NETCDF_FILLS} == stores.NETCDF_FILLS
    path = netcdf(tmp_path / "x.nc", "u1", {})
    assert (seen(teracp.load(path))[3] == 255).all()
    assert (seen(teracp.load(shutil.copy(path, tmp_path / "x.h5")))[3] == 255).all()


def test_classic_netcdf(tmp_path):
    path = netcdf(tmp_path / "x.nc", "f4", {}, "NETCDF3_CLASSIC")
    for X in (teracp.load(path), netCDF4.Dataset(path)["x"]):
        np.testing.assert_equal(seen(X), GAP)


def test_a_range_does_not_outlive_the_values_that_it_bounds(tmp_path):
    X = xarray.load_dataarray(netcdf(tmp_path / "x.nc", "f8", {"valid_min": 0.0}))[:3]
    with xarray.set_options(keep_attrs=True):
        assert np.array_equal(seen(X - 5), CUBE[:3] - 5)
    X -= 5
    with pytest.warns(UserWarning, match="drop_encoding"):
        assert np.isnan(seen(X)).any()
    assert np.array_equal(seen(X.drop_encoding()), CUBE[:3] - 5)


def store(tmp_path, kind, dtype, fill, attrs=None):
    """Its path and its library's object. The last slab is never written."""
    path = tmp_path / ("x.h5" if kind == "h5" else "x.zarr")
    if kind == "h5":
        array = h5py.File(path, "w").create_dataset("x", CUBE.shape, dtype, fillvalue=fill, chunks=(1, 3, 5))
    else:
        array = zarr.create_array(path, shape=CUBE.shape, dtype=dtype, fill_value=fill, zarr_format=int(kind[-1]))
    array[:3] = CUBE[:3]
    array.attrs.update(attrs or {})
    if kind == "h5":
        array.file.close()
    return path, h5py.File(path)["x"] if kind == "h5" else array


@pytest.mark.parametrize("kind", ["h5", "zarr2", "zarr3"])
@pytest.mark.parametrize(
    ("dtype", "fill", "attrs", "expected"),
    [
        ("f4", -9999, {}, GAP),
        ("i4", -9999, {}, GAP),
        ("f8", 0, {}, np.nan_to_num(GAP)),
        ("i2", 0, {"_FillValue": np.nan}, np.nan_to_num(GAP)),
        ("u1", 0, {"_FillValue": -256, "missing_value": 2.5}, np.nan_to_num(GAP)),
        ("i2", -1, {"scale_factor": 0.5, "add_offset": 3}, GAP / 2 + 3),
        ("i2", -1, {"scale_factor": 10_000}, GAP * 10_000),
        ("f4", np.nan, {"missing_value": [1, 2], "valid_max": 20}, np.where(np.isin(GAP, [1, 2, 24, 30]), np.nan, GAP)),
    ],
)
def test_hdf5_and_zarr(tmp_path, kind, dtype, fill, attrs, expected):
    path, array = store(tmp_path, kind, dtype, fill, attrs)
    for found in (seen(teracp.load(path)), teracp.load(path)[...], seen(array), Source(array).whole()):
        np.testing.assert_equal(found, expected.astype(found.dtype))


@pytest.mark.parametrize("method", [None, teracp.Streamed()])
def test_a_fill_is_not_fitted(tmp_path, method, device):
    path, array = store(tmp_path, "h5", "f8", -9999)
    model = teracp.cp(array, 1, method=method)
    assert model.info.known == 45 and np.allclose(model.to_dense()[:3], CUBE[:3])
    assert Source(teracp.load(path)).modified() == os.stat(path).st_mtime_ns


@pytest.mark.parametrize("kind", ["h5", "zarr3"])
def test_missing_overrides_the_store(tmp_path, kind):
    path, array = store(tmp_path, kind, "i2", 7, {"valid_max": 20, "scale_factor": 2.0})
    as_stored = np.nan_to_num(GAP, nan=7)
    for source in (path, array):
        for none in ("none", [], False, np.nan):
            np.testing.assert_equal(seen(teracp.load(source, missing=none)), 2 * as_stored)
        for some in ([0, 30], "0, 30", np.array([0.0, 30])):
            expected = np.where(np.isin(as_stored, [0, 30]), np.nan, 2 * as_stored)
            np.testing.assert_equal(seen(teracp.load(source, missing=some)), expected)


def test_missing_overrides_netcdf(tmp_path):
    path = netcdf(tmp_path / "x.nc", "i2", {})
    for source in (path, xarray.open_dataarray(path)):
        X = teracp.load(source, missing="none")
        assert X.dims == DIMS and (seen(X)[3] == -32767).all()
        assert Source(as_tensor(X)[0]).modified() == os.stat(path).st_mtime_ns


@pytest.mark.parametrize("ending", [".npy", ".mat", ".txt", ".h5", None])
def test_missing_marks_any_dense_data(tmp_path, ending):
    source = marked = np.asfortranarray(np.nan_to_num(GAP, nan=-999.9), np.float32 if ending != ".txt" else float)
    if ending:
        teracp.save(marked, source := tmp_path / f"x{ending}")
    X = teracp.load(source, missing=-999.9)
    np.testing.assert_equal(seen(X), GAP)
    assert Source(X).mapped == (ending == ".npy") and not np.isnan(marked).any()


def test_missing_on_the_command_line_and_where_it_cannot_apply(tmp_path, capsys):
    path, _ = store(tmp_path, "h5", "f8", -9999)
    for flags, known in (([], 45), (["--missing", "none"], None), (["--missing", "-9999,0"], 30)):
        assert main(["fit", str(path), "-r", "1", "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out).get("known") == known
    for wrong in ("abc", True, [None]):
        with pytest.raises((TypeError, ValueError), match="missing must be"):
            teracp.load(path, missing=wrong)
    with pytest.raises(ValueError, match="absent='missing'"):
        teracp.load(reference.sparse(reference.K), missing=1)


@pytest.mark.parametrize("ending", [".h5", ".zarr"])
def test_our_own_stores_read_back_unchanged(tmp_path, ending):
    X = np.array([[0, -9999, np.nan], [stores.NETCDF_FILLS["f8"], 1, -1]])
    teracp.save(X, tmp_path / f"x{ending}")
    loaded = teracp.load(tmp_path / f"x{ending}")
    assert isinstance(loaded, h5py.Dataset | zarr.Array)
    np.testing.assert_equal(seen(loaded), X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{}, {"_FillValue": -5.0}, {"dtype": "u2", "scale_factor": 0.5, "add_offset": -1.0, "_FillValue": 0}]
)
def test_zarr_that_xarray_wrote(tmp_path, version, encoding):
    days = np.arange("2024-01-01", "2024-01-05", dtype="M8[D]").astype("M8[ns]")
    X = xarray.DataArray(GAP, {"a": days, "b": ["x", "y", "z"], "height": ("c", np.arange(5.0))}, DIMS, name="x")
    X.to_zarr(path := tmp_path / "x.zarr", group="g", zarr_format=version, encoding={"x": encoding})
    loaded = teracp.load(path)
    xarray.testing.assert_identical(loaded, X)
    xarray.testing.assert_identical(loaded.isel(a=[2, 0], c=1), X.isel(a=[2, 0], c=1))
    for array in (loaded, zarr.open(path)["g/x"], xarray.open_zarr(path, group="g")["x"]):
        np.testing.assert_equal(seen(array), GAP)


@pytest.mark.parametrize("nested", [False, True])
def test_a_multiscale_zarr_gives_its_finest_level(tmp_path, nested):
    scales = {"multiscales": [{"datasets": [{"path": "s1"}, {"path": "s10"}]}]}
    group = zarr.create_group(tmp_path / "x.zarr", attributes={"ome": scales} if nested else scales)
    for name, data in (("s1", CUBE), ("s10", CUBE[::2]), ("labels/cells/0", 0 * CUBE)):
        group.create_array(name, data=data, dimension_names=DIMS if nested else None)
    assert np.array_equal(seen(teracp.load(tmp_path / "x.zarr")), CUBE)
    assert np.array_equal(seen(teracp.load(tmp_path / "x.zarr", variable="s10")), CUBE[::2])


def test_netcdf_groups_and_times(tmp_path):
    times = {
        "a": ("a", np.arange(4), {"units": "months since 2000-01-01"}),
        "b": ("b", np.arange(3), {"units": "days since 2000-01-01"}),
    }
    xarray.Dataset({"flat": (("a", "b"), CUBE[..., 0])}, times).to_netcdf(path := tmp_path / "x.nc")
    xarray.Dataset({"x": (DIMS, CUBE, {"units": "days since 2000-01-01"})}).to_netcdf(path, "a", group="g/h")
    model = teracp.cp(teracp.load(path), 1)
    assert model.modes == DIMS and np.allclose(model.to_dense(), CUBE)
    assert model.labels[0].tolist() == [0, 1, 2, 3] and model.labels[1][2] == np.datetime64("2000-01-03")
    assert teracp.load(path, variable="/g/h/x").shape == (4, 3, 5) and teracp.load(path, variable="flat").ndim == 2


@pytest.mark.parametrize("opener", [teracp.load, xarray.open_dataarray])
def test_chunks_follow_an_xarrays_modes(tmp_path, opener):
    path = tmp_path / "x.nc"
    xarray.DataArray(CUBE, dims=DIMS, name="x").to_netcdf(path, encoding={"x": {"chunksizes": (1, 3, 2)}})
    for change, chunks, modes in (
        (lambda X: X.transpose("c", "a", "b"), (2, 1, 3), (1, 2, 0)),
        (lambda X: X.rename(b="new"), (1, 3, 2), (0, 1, 2)),
        (lambda X: X.isel(b=1), (1, 2), (0, 1)),
        (lambda X: X.expand_dims("new"), (1, 1, 1, 1), (0, 1, 2, 3)),
        (lambda X: xarray.concat([X, X], "new"), (1, 1, 1, 1), (0, 1, 2, 3)),
    ):
        source = Source(as_tensor(change(opener(path)))[0])
        assert (source.chunks, source.modes) == (chunks, modes)
        assert np.array_equal(source.whole(), change(xarray.DataArray(CUBE, dims=DIMS)))


@pytest.mark.parametrize("opener", [teracp.load, xarray.open_dataarray])
@pytest.mark.parametrize("rows", [{}, {"a": slice(1, 3)}, {"a": [3, 0, 1]}, {"b": 1}, {"b": [2]}])
def test_a_transposed_xarray_is_read_by_slices(tmp_path, monkeypatch, opener, rows):
    X = opener(netcdf(tmp_path / "x.nc", "i2", {"scale_factor": 2.0, "_FillValue": -1})).isel(rows)
    expected = xarray.DataArray(2 * GAP, dims=DIMS).isel(rows).transpose("c", ...)
    X = X.transpose("c", ...)
    monkeypatch.delattr(xarray.core.indexing.LazilyVectorizedIndexedArray, "get_duck_array")
    np.testing.assert_equal(seen(X), expected.values)


def test_cells_picked_from_an_xarray(tmp_path):
    picks = {"a": xarray.Variable("n", [0, 2]), "b": xarray.Variable("n", [1, 2])}
    assert np.array_equal(seen(teracp.load(netcdf(tmp_path / "x.nc", "f4", {})).isel(picks)), CUBE[[0, 2], [1, 2]])


def test_what_is_no_tensor_is_a_type_error(tmp_path):
    import pyttb
    import tensorly

    path, factors = netcdf(tmp_path / "x.nc", "f4", {}), [np.ones((2, 1))] * 3
    with warnings.catch_warnings(action="ignore"):
        models = [teracp.cp(CUBE, 1), pyttb.ktensor(factors), tensorly.cp_tensor.CPTensor((None, factors))]
    wholes = [xarray.open_dataset(path), netCDF4.Dataset(path), h5py.File(path), zarr.group(), {"x": CUBE}]
    for thing in (None, 5, object(), {1, 2}, iter(CUBE), len, *models, *wholes):
        for call in (teracp.load, lambda X: teracp.cp(X, 1)):
            with pytest.raises(TypeError, match="expected a tensor"):
                call(thing)


def test_arrow_batches_are_tables():
    import pyarrow

    table = pyarrow.table({"a": [1, 2]})
    assert is_table(table.to_batches()[0]) and is_table(table.to_reader())
