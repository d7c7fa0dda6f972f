import h5py
import numpy as np
import pytest
import reference
from scipy.io import loadmat, matlab, savemat
from scipy.sparse import csc_array

import teracp
from teracp.core.source import Source

CUBE, MATRIX = np.arange(24.0).reshape(2, 3, 4), np.array([[0, 2.0, 0], [3, 0, 0]])


def save_v73(path, variables):
    """A dict is a struct, a list a cell array, and a tuple of dicts an array of structs."""

    def references(group, name, items):
        targets = [put(hidden, str(len(hidden)), item).ref for item in items]
        return group.create_dataset(name, data=np.array(targets, h5py.ref_dtype)[:, None])

    def put(group, name, value):
        if isinstance(value, dict | tuple):
            item, kind = group.create_group(name), "struct"
            for key in value if isinstance(value, dict) else value[0]:
                if isinstance(value, dict):
                    put(item, key, value[key])
                else:
                    references(item, key, [record[key] for record in value])
        elif isinstance(value, list):
            item, kind = references(group, name, value), "cell"
        elif isinstance(value, str):
            item, kind = group.create_dataset(name, data=np.array([list(map(ord, value))], "u2").T), "char"
        elif isinstance(value, csc_array):
            item, kind = group.create_group(name), "double"
            item.update(jc=value.indptr.astype("u8"))
            item.update({"data": value.data, "ir": value.indices.astype("u8")} if value.nnz else {})
            item.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
        else:
            item, kind = group.create_dataset(name, data=value.T), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        hidden = file.create_group("#refs#")
        for name, value in variables.items():
            put(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_v5(path, variables):
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return np.array([tuple(record.values()) for record in value], [(key, object) for key in value[0]])
        return np.fromiter(map(plain, value), object) if isinstance(value, list) else value

    savemat(path, plain(variables))


@pytest.fixture(params=[save_v5, save_v73])
def saved(request, tmp_path):
    def save(**variables):
        request.param(tmp_path / "x.mat", variables)
        return tmp_path / "x.mat"

    return save


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ({"X": CUBE, "note": "text"}, "DS.X"),
        ({"inner": {"X": CUBE}}, "DS.inner.X"),
        (["text", CUBE], "DS{2}"),
        (({"X": MATRIX}, {"X": CUBE}), "DS(2).X"),
        ({"T": {"data": CUBE, "size": np.array([[2.0, 3, 4]])}}, "DS.T"),
        ({"data": CUBE, "size": np.array([[7.0]])}, "DS.data"),
    ],
)
def test_arrays_are_found_at_any_depth(saved, value, name):
    path = saved(DS=value, conc=MATRIX)
    assert np.array_equal(teracp.load(path), CUBE) and np.array_equal(teracp.load(path, variable=name), CUBE)
    assert np.array_equal(teracp.load(path, variable="conc"), MATRIX)


def test_an_objects_fields_are_searched(tmp_path):
    record = np.array([[(CUBE, "name")]], [("data", object), ("name", object)])
    savemat(tmp_path / "x.mat", {"DS": matlab.MatlabObject(record, "dataset"), "conc": MATRIX})
    assert np.array_equal(teracp.load(tmp_path / "x.mat"), CUBE)


def test_a_tie_is_listed_and_a_models_parts_are_no_data(saved):
    with pytest.raises(ValueError, match=r"\(A.X, B\)"):
        teracp.load(saved(A={"X": CUBE}, B=CUBE))
    assert np.array_equal(teracp.load(saved(T={"core": CUBE, "u": [MATRIX] * 3}, Y=MATRIX)), MATRIX)


@pytest.mark.parametrize("matrix", [MATRIX, 0 * MATRIX])
def test_sparse_matrices(saved, matrix):
    X = teracp.load(saved(S={"A": csc_array(matrix)}))
    assert np.array_equal(X.to_dense(), matrix)


def test_a_v73_array_knows_its_file(tmp_path):
    save_v73(tmp_path / "x.mat", {"X": CUBE})
    assert Source(teracp.load(tmp_path / "x.mat")).modified() == (tmp_path / "x.mat").stat().st_mtime_ns


def test_another_programs_ktensor_is_a_model(saved):
    factors = [np.arange(2.0 * length).reshape(length, 2) for length in (2, 3, 4)]
    path = saved(P={"lambda": np.array([[2.0], [3]]), "u": factors})
    assert np.allclose(teracp.load_model(path).to_dense(), reference.full(([2, 3], factors)))
    with pytest.raises(ValueError, match="load_model"):
        teracp.load(path)
    with pytest.raises(ValueError, match="one ktensor"):
        teracp.load_model(saved(X=CUBE))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_model_is_a_ktensor_and_comes_back_whole(tmp_path, dtype):
    X, labels = reference.sparse(reference.K), [["\u00e9", "<b>"], [7, 8, 9], None]
    model = teracp.cp(teracp.SparseTensor(X.coords, X.values.astype(dtype), modes=["a", "b", "c"], labels=labels), 1)
    model.save(tmp_path / "m.mat")
    M = loadmat(tmp_path / "m.mat")["M"]
    assert M.classname == "ktensor"
    assert np.allclose(reference.full((M["lambda"].item()[:, 0], M["u"].item()[:, 0])), reference.K)
    loaded = teracp.load_model(tmp_path / "m.mat")
    assert loaded.info == model.info and loaded.modes == model.modes and repr(loaded.labels) == repr(model.labels)
    assert loaded.weights.dtype == dtype and np.array_equal(loaded.to_dense(), model.to_dense())


EM, EX = np.array([[300.0], [310], [320]]), np.array([[240.0, 245, 250, 255]])


def test_a_struct_of_dreem(saved):
    path = saved(DS={"X": CUBE, "Xnotscaled": 2 * CUBE, "Em": EM, "Ex": EX, "filelist": ["a.csv", "b.csv"]})
    for X in (teracp.load(path), teracp.load(path, variable="DS"), teracp.load(path, missing=-1)):
        model = teracp.cp(X, 1)
        assert np.array_equal(X, CUBE) and model.modes == ("sample", "emission", "excitation")
        assert [labels.tolist() for labels in model.labels] == [["a.csv", "b.csv"], [300, 310, 320], EX[0].tolist()]


def test_a_dataset_of_pls_toolbox(tmp_path):
    label, scale = np.full((2, 3, 2), "", object)
    label[0] = np.array(["one", "three"]), "Samples"
    scale[1, 0], scale[2, 0], scale[1, 1] = EM.T, EX, "Emission"
    record = np.empty((1, 1), [(name, object) for name in ("data", "label", "axisscale")])
    record[0, 0] = CUBE, label, scale
    savemat(tmp_path / "x.mat", {"DS": matlab.MatlabObject(record, "dataset")})
    X = teracp.load(tmp_path / "x.mat")
    assert X.modes == ("Samples", "Emission", "mode 2")
    assert [labels.tolist() for labels in X.labels] == [["one", "three"], [300, 310, 320], EX[0].tolist()]


def test_vectors_are_labels_only_when_they_are_named(saved):
    path = saved(X=CUBE, Em=EM, Ex=EX)
    assert not hasattr(teracp.load(path), "labels")
    for axes in (["Ex", "Em"], ",Em,Ex", [None, "Em", "Ex"]):
        X = teracp.load(path, axes=axes)
        assert X.modes == ("mode 0", "Em", "Ex") and X.labels[1].tolist() == [300, 310, 320]
    assert teracp.load(path, axes={"s": None, "em": "Em", "ex": "Ex"}).modes == ("s", "em", "ex")
    with pytest.raises(ValueError, match="no vector 'EM': beside X it has Em, Ex"):
        teracp.load(path, axes=["EM"])


def test_amino_acids_peak_in_nanometres(shared):
    model = teracp.cp(teracp.load(shared / "dense/amino.mat", axes=["EmAx", "ExAx"]), 3)
    assert model.top(1, "EmAx")["label"].tolist() == [358, 305, 286]
