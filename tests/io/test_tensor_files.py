import gzip
import json
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import teracp
from teracp.io import plain_entries
from teracp.io.model_file import check_model_path, is_model

tensors = arrays(
    np.float64,
    array_shapes(min_dims=2, max_dims=4, max_side=4),
    elements=st.floats(allow_nan=False, allow_infinity=False),
    fill=st.just(0.0),
)


def dense(X):
    return X.to_dense() if isinstance(X, teracp.SparseTensor) else np.asarray(X[...])


def written(tmp_path, text, name="x.tns"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / name


@pytest.mark.parametrize("ending", [".tns", ".tns.gz", ".txt", ".txt.xz", ".tcs", ".mat", ".npy", ".h5"])
@pytest.mark.parametrize("kind", [np.asarray, reference.sparse])
@given(X=tensors)
def test_written_then_read_is_the_same(tmp_path, ending, kind, X):
    teracp.save(kind(X), tmp_path / f"x{ending}")
    assert np.array_equal(dense(teracp.load(tmp_path / f"x{ending}")), X)


@pytest.mark.parametrize("ending", [".tns", ".tns.gz", ".txt", ".tcs", ".npy", ".npz", ".ktensor"])
@given(place=st.floats(0, 0.999), byte=st.integers(0, 255), truncate=st.booleans())
def test_damage_gives_a_clean_error_or_a_tensor(tmp_path, ending, place, byte, truncate):
    path, X, model = tmp_path / f"x{ending}", reference.sparse(reference.K), ending in (".npz", ".ktensor")
    teracp.cp(X, 1).save(path) if model else teracp.save(X, path)
    data, path = bytearray(path.read_bytes()), tmp_path / f"{place}-{byte}-{truncate}{ending}"
    data[int(place * len(data)) : None if truncate else int(place * len(data)) + 1] = b"" if truncate else [byte]
    path.write_bytes(data)
    try:
        shape = (teracp.load_model(path) if model else teracp.load(path)).shape
    except (ValueError, TypeError) as error:
        assert str(error)
    else:
        assert len(shape) >= 2 and not (truncate and ending in (".tns.gz", ".tcs", ".npy", ".npz"))


@pytest.mark.parametrize(
    "text",
    [
        "1 2 1 1.5\n2 1 3 -2\n",
        "\ufeff# note\r\n\r\n1\t2   1 15e-1 # more\r\n  2 1 3 -2",
        "// note\n% note\nsptensor\n3 \n2 2 3 \n2\n0 1 0 1.5\n1 0 2 -2\n\n",
        "SPTENSOR indices-start-at-zero\n3\n2 2 3\n2\n0 1 0 1.5\n1 0 2 -2\n",
        "# a, b\n1,2,1,1.5\n2, 1, 3, -2\n",
        "1;2;1;1.5\n2;1;3;-2\n",
        "3\n2 2 3\n1 2 1 1.5\n2 1 3 -2\n",
        "1.0e+00 2.0e+00 1.0e+00 1.5\r2 1 3 -1\r2 1 3 -1\r",
    ],
)
def test_dialects(tmp_path, text):
    X = teracp.load(written(tmp_path, text))
    assert (X.shape, X.coords.tolist(), X.values.tolist()) == ((2, 2, 3), [[0, 1, 0], [1, 0, 2]], [1.5, -2])


numerals = st.from_regex(r"-?[0-9]{0,9}\.?[0-9]{0,9}", fullmatch=True) | st.sampled_from(
    ["1e3", "1-2", "1.2.3", "#", "x"]
)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(["12 7", " 3\t 04", "1", "1 2 3", "1 -2", "1.0 2"]), numerals), max_size=3))
def test_the_fast_parser_agrees_with_python_or_declines(lines):
    text = "\n\n".join(f"{indices} {value}" for indices, value in lines)
    if found := plain_entries.parse(text.encode(), 2):
        expected = [[float(word) for word in line.split()] for line in text.split("\n") if line]
        assert np.column_stack(found).tolist() == expected


def test_the_fast_parser_takes_plain_lines():
    indices, values = plain_entries.parse(b"1 22\t-0.1 \n\n333 4 5", 2)
    assert (indices.tolist(), values.tolist()) == ([[1, 22], [333, 4]], [-0.1, 5])


def test_the_base_is_decided_once_per_file(tmp_path):
    assert teracp.load(written(tmp_path, "1 2 0 5\n")).shape == (2, 3, 1)
    assert teracp.load(written(tmp_path, "1 2 1 5\n")).shape == (1, 2, 1)
    assert teracp.load(written(tmp_path, "1 2 1 5\n"), base=0).shape == (2, 3, 2)
    assert teracp.load(written(tmp_path, "sptensor\n2\n9 8\n1\n1 2 5\n")).shape == (9, 8)


def test_huge_ids_stay_exact(tmp_path):
    model = teracp.cp(teracp.load(written(tmp_path, f"1 1 {10**17 + 1} 1\n1 1 {10**17} 2\n1 1 1 3\n")), 1)
    assert model.labels[2].tolist() == [1, 10**17, 10**17 + 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no entries"),
        ("1 1 1 1\n\n# c\n1 x 1 1\n", "line 4"),
        ("1 1 1 1\n" * 600_000 + "1 1 1\n", "line 600001"),
        ("1 1 1 1\n1 1.5 1 1\n", "line 2"),
        ("1 1 1,234,567\n", "line 1"),
        ("1 1 1 1\n1 -1 1 1\n", "line 2"),
        ("1 1 1 1\n1 2 1 inf\n", "line 2"),
        ("sptensor\n2\n2 2\n2\n1 1 1\n1 3 1\n", "line 6"),
        ("sptensor\n2\n2 2\n3\n1 1 1\n", "declares 3 entries, but has 1"),
        ("tensor\n2\n99999999 99999999\n1\n", "but has 1"),
        ("1 " * 5_000_000, "longer than"),
        (gzip.compress(b"1 1 1\n" * 999)[:-9], "truncated"),
    ],
    ids=range(12),
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        teracp.load(written(tmp_path, text, "x.tns.gz" if isinstance(text, bytes) else "x.tns"))


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [
        ("splatt/small.tns", (2, 3, 2), 6),
        ("splatt/small4_zeroidx.tns", (3, 3, 4, 3), 8),
        ("splatt/med.tns.gz", (2425, 10816, 29567), 100_000),
        ("pyttb/sptensor_0_based.tns", (5, 4, 3), 18),
        ("sparten/sptensor_zero_based_index.tns", (5, 4, 3), 18),
        ("parti/3D_12031.tns", (100, 80, 60), 12_031),
        ("parti/4d_3_16.tns", (3, 3, 3, 3), 16),
        ("tensor_toolbox/synthdata.mat", (15, 15, 6), 88),
        ("tensor_toolbox/synthi.mat", (20, 20, 60), 12_884),
    ],
)
def test_other_programs_sparse_files(shared, name, shape, count):
    X = teracp.load(shared / "formats" / name)
    assert (X.shape, X.nnz) == (shape, count)


@pytest.mark.parametrize(
    "name", ["genten/aminoacid_data.txt.gz", "genten/aminoacid_data_dense.txt.gz", "tensor_toolbox/aminoacids.mat"]
)
def test_other_programs_amino_acids(shared, name):
    np.testing.assert_allclose(
        dense(teracp.load(shared / "formats" / name)), teracp.load(shared / "dense/amino.mat"), atol=1e-4
    )


def test_pyttb_reads_ours_and_we_read_its(tmp_path):
    import pyttb

    X, path = np.random.default_rng(0).random((2, 3, 4)), str(tmp_path / "x.txt")
    model = teracp.cp(X, 2, max_iter=2, tol=0)
    for write, expected in (
        (lambda: teracp.save(X, path), X),
        (lambda: teracp.save(reference.sparse(X), path), X),
        (lambda: model.save(path), model.to_dense()),
    ):
        write()
        theirs = pyttb.import_data(path)
        np.testing.assert_allclose(theirs.full().data, expected)
        pyttb.export_data(theirs, path)
        np.testing.assert_allclose(
            dense(teracp.load(path)) if expected is X else teracp.load_model(path).to_dense(), expected
        )


def test_matlab_takes_the_highest_order_or_lists_the_tie(tmp_path):
    import h5py
    from scipy.io import savemat

    savemat(tmp_path / "x.mat", {"a": reference.K, "b": 2 * reference.K, "m": np.eye(2)})
    with pytest.raises(ValueError, match=r"\(a, b\)"):
        teracp.load(tmp_path / "x.mat")
    assert np.array_equal(teracp.load(tmp_path / "x.mat", variable="b"), 2 * reference.K)
    X = np.arange(24.0).reshape(2, 3, 4)
    with h5py.File(tmp_path / "y.mat", "w", userblock_size=512) as file:
        file["X"] = X.T
    with open(tmp_path / "y.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert np.array_equal(teracp.load(tmp_path / "y.mat")[...], X)


def test_fill_values_are_missing(tmp_path):
    import h5py

    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["group/x"] = np.where(reference.K == 12, -999, reference.K).astype(np.int16)
        file["group/x"].attrs["_FillValue"] = -999
    assert teracp.cp(teracp.load(tmp_path / "x.h5"), 1).predict([1, 2, 1]) == pytest.approx(12)


def test_other_libraries_objects():
    import pyttb
    import sparse
    import xarray
    from scipy.sparse import coo_array, csr_array

    class ByDLPack:
        __dlpack__, __dlpack_device__ = reference.K.__dlpack__, reference.K.__dlpack_device__

    K = reference.K
    dense = [pyttb.tensor(K), xarray.DataArray(K), ByDLPack()]
    listed = [dense[0].to_sptensor(), coo_array(K.reshape(2, 6)), csr_array(K.reshape(2, 6)), sparse.DOK(K)]
    for X in (*dense, *listed, xarray.DataArray(sparse.COO(K))):
        assert [*teracp.cp(X, 1).weights, *teracp.cp(teracp.load(X), 1).weights] == pytest.approx([18.70829] * 2)
    assert all(teracp.load(X).nnz == 12 for X in listed)
    ratings = teracp.load(coo_array(([0, 4], ([0, 1], [0, 1]))), absent="missing")
    np.testing.assert_equal(ratings.to_dense(), [[0, np.nan], [np.nan, 4]])


def labelled_model():
    labels = [["\u00e9", "<b>"], [7, 8, 9], np.array(["2024-01-01", "NaT"], "M8[D]")]
    X = reference.sparse(reference.K)
    return teracp.cp(teracp.SparseTensor(X.coords, X.values, modes=["a", "b", "c"], labels=labels), 1)


def test_a_model_comes_back_whole(tmp_path):
    model = labelled_model()
    model.save(tmp_path / "m")
    loaded = teracp.load_model(tmp_path / "m")
    assert loaded.info == model.info and loaded.modes == model.modes and repr(loaded.labels) == repr(model.labels)
    assert np.array_equal(loaded.to_dense(), model.to_dense())


def test_files_of_format_version_1_still_open():
    folder = Path(__file__).parent / "version1"
    model, X = teracp.load_model(folder / "model.npz"), teracp.load(folder / "tensor.tcs")
    assert repr(model.labels) == repr(X.labels) == repr(labelled_model().labels)
    assert np.allclose(model.to_dense(), reference.K) and np.array_equal(X.to_dense(), reference.K)


def test_a_newer_model_is_refused(tmp_path):
    header = np.frombuffer(json.dumps({"format": "teracp-model", "version": 99}).encode(), np.uint8)
    np.savez(tmp_path / "m.npz", header=header)
    with pytest.raises(ValueError, match="newer teracp"):
        teracp.load_model(tmp_path / "m.npz")


def test_a_full_disk_leaves_the_earlier_file(tmp_path):
    model, path = labelled_model(), written(tmp_path, "earlier", "m.npz")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match="m.npz"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_a_partition_of_format_version_1_still_opens():
    stored = teracp.Partition.load(Path(__file__).parent / "version1" / "partition.npz")
    X = reference.sparse(reference.K)
    made = teracp.partition(X, 2, "grid")
    assert (stored.parts, stored.tensor) == (2, made.tensor)
    assert stored.assigned.tolist() == [0, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1]
    assert [owners.tolist() for owners in stored.owners] == [[0, 0], [0, 1, 1], [0, 0]]
    assert stored.report == {
        "shape": [2, 3, 2],
        "nnz": 12,
        "parts": 2,
        "method": "grid",
        "volume": 4,
        "max_volume": 4,
        "messages": 2,
        "max_messages": 2,
        "imbalance": 1.3333333333333333,
        "row_imbalance": [2.0, 1.3333333333333333, 2.0],
    }


@pytest.mark.parametrize("ending", [".tns", ".tns.gz", ".txt", ".sptensor", ".mat", ".tcs"])
@pytest.mark.parametrize("values", [[0, 4], [0, 0]])
def test_unknown_cells_stay_unknown(tmp_path, ending, values):
    ratings, path = teracp.SparseTensor([[0, 0], [1, 1]], values, absent="missing"), tmp_path / f"x{ending}"
    teracp.save(ratings, path)
    np.testing.assert_equal(teracp.load(path).to_dense(), ratings.to_dense())
    np.testing.assert_equal(teracp.load(path, absent="zero").to_dense(), np.diag(values))
    teracp.save(ratings.to_dense(), path)
    np.testing.assert_equal(dense(teracp.load(path)), ratings.to_dense())


def test_pyttb_reads_the_known_cells(tmp_path):
    import pyttb

    teracp.save(teracp.SparseTensor([[0, 0], [1, 1]], [3, 4], absent="missing"), tmp_path / "x.txt")
    assert pyttb.import_data(str(tmp_path / "x.txt")).vals.ravel().tolist() == [3, 4]


@pytest.mark.parametrize("name", ["x.tns", "x.txt"])
def test_a_last_column_of_zeros_is_no_value(tmp_path, name):
    path = written(tmp_path, "3 1 4 0 0\n2 1 5 24 0\n3 1 4 0 0\n", name)
    for absent in ("zero", "missing"):
        with pytest.raises(ValueError, match="--modes 0,1,2,3 "):
            teracp.load(path, absent=absent)
    assert sorted(teracp.load(path, modes="0,1,2,3").values) == [1, 2]


@pytest.mark.parametrize(
    "name", ["m.h5", "m.NPY", "m.parquet", "m.json", "m.xlsx", "m.pkl", "m.tcs", "m.zip", "m.npz.gz", "m.csv.gz"]
)
def test_a_model_is_not_written_under_another_formats_name(tmp_path, name):
    for call in (check_model_path, teracp.cp(reference.K, 1).save):
        with pytest.raises(ValueError, match=f"not written as {Path(name).suffix.lower()}"):
            call(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["m", "m.rank3", "m.npz", "m.MAT", "m.ktensor.gz", "m.tns"])
def test_a_model_is_read_under_the_name_that_it_was_given(tmp_path, name):
    check_model_path(tmp_path / "m.csv")
    teracp.cp(reference.K, 1).save(tmp_path / name)
    assert is_model(tmp_path / name) and np.allclose(teracp.load_model(tmp_path / name).to_dense(), reference.K)


@pytest.mark.parametrize("name", ["m.mat", "m.csv", "m.h5", "m.zip", "m.npz.gz"])
def test_a_model_of_format_version_1_opens_under_any_name(tmp_path, name):
    path = written(tmp_path, (Path(__file__).parent / "version1" / "model.npz").read_bytes(), name)
    assert is_model(path) and np.allclose(teracp.load_model(path).to_dense(), reference.K)
