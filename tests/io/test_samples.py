import copy
import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import teracp

EM, EX = [300, 302, 304], [240, 245.5, 250]
MATRIX = np.array([[1.25, 2.5, 1300.125], [0.5, np.nan, -7.5], [1.5, 0.25, 3]])
PLAIN = "Em/Ex,240,245.5,250\n300,1.25,2.5,1300.125\n302,0.5,,-7.5\n304,1.5,0.25,3\n"
PAIRED = """s_EX_240.00,,s_EX_245.50,,s_EX_250.00,,
nm,Intensity,nm,Intensity,nm,Intensity,
300,1.25,300,2.5,300,1300.125,
302,0.5,302,,302,-7.5,
304,1.5,304,0.25,304,3,

[Excitation (nm)] , 250.0
"""
SPELLINGS = {
    "plain": PLAIN,
    "blank corner": PLAIN.replace("Em/Ex", ""),
    "zero corner": PLAIN.replace("Em/Ex", "0"),
    "no corner": PLAIN.replace("Em/Ex,", ""),
    "blanks": PLAIN.replace("Em/Ex", "").replace(",,", ",NaN,").replace(",", "   "),
    "tabs": PLAIN.replace(",", "\t").replace("\n", "\t\r\n"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ",").replace("1300", "1.300"),
    "titles": "Sample 7,,,\nSlit,5,,\n,,,\n" + PLAIN + ",,,\nOperator,12,,\n",
    "units": PLAIN.replace("\n300", "\nnm,,,\n,cps,cps,cps\n300"),
    "worded": PLAIN.replace("240,245.5,250", "240 nm,245.5 nm,250 nm"),
    "from R": PLAIN.replace("Em/Ex,240,245.5,250", '"","X240","X245.5","X250"').replace(",,", ",NA,"),
    "indented": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "paired": PAIRED,
}


def check(X, samples):
    assert [labels.tolist() for labels in X.labels] == [samples, EM, EX]
    np.testing.assert_array_equal(X, [MATRIX] * len(samples))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_matrix(tmp_path, spelling):
    (tmp_path / "a.txt").write_text(SPELLINGS[spelling], "utf-16" if spelling == "tabs" else "utf-8", newline="")
    check(teracp.load(tmp_path), ["a"])


def test_folders_patterns_and_lists(tmp_path):
    frame = pd.DataFrame(MATRIX, EM, EX)
    (tmp_path / "s10.csv").write_text(PLAIN)
    (tmp_path / "s2.csv.gz").write_bytes(gzip.compress(PLAIN.encode()))
    frame.iloc[::-1, [1, 2, 0]].to_excel(tmp_path / "s3.xlsx")
    for other in ("._s2.csv", "~$s3.xlsx", "notes.md"):
        (tmp_path / other).write_text("not data")
    check(teracp.load(tmp_path), ["s2", "s3", "s10"])
    check(teracp.load(tmp_path / "s*.csv*"), ["s2", "s10"])
    check(teracp.load([tmp_path / "s10.csv", str(tmp_path / "s3.xlsx")]), ["s10", "s3"])
    check(teracp.load({"a": pd.read_csv(tmp_path / "s10.csv"), "b": frame.iloc[::-1]}), ["a", "b"])
    X = teracp.load([frame, frame], names="run,em,ex", missing=3)
    assert teracp.cp(X, 1).modes == ("run", "em", "ex") and np.isnan(X[:, 2, 2]).all()
    teracp.save(X, tmp_path / "x.tcs")
    assert teracp.load(tmp_path / "x.tcs").labels[2].tolist() == EX


def test_matrices_without_labels_keep_their_first_row(tmp_path):
    bare = np.array([[np.nan, 5, 1, 7], [4, 1, 2, 3], [9, 4, 5, 6], [2, 7, 8, 9]])
    np.savetxt(tmp_path / "a.txt", bare)
    np.testing.assert_array_equal(teracp.load(tmp_path), [bare])
    assert teracp.load(tmp_path, header=True).labels[2].tolist() == [5, 1, 7]
    assert type(teracp.load([bare, bare])) is np.ndarray


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("245.5", "246", r"columns differ: .*b.csv has 3 from 240 to 250, and .*a.csv has 3 .* 245.5"),
        ("304,1.5,0.25,3\n", "", "rows differ: .*b.csv has 2 from 300 to 302"),
        ("304", "302", "b.csv has two rows labelled 302"),
        ("0.25", "#DIV/0!", "b.csv: line 4: '#DIV/0!'"),
        ("0.25,3\n", "0.25", "line 4 has 3 cells"),
        (",3\n", ",3\nTotal,1,2,3\n", "line 5 is full of numbers"),
        ("250", "Total", "one is labelled 'Total'"),
    ],
)
def test_faults_are_named(tmp_path, old, new, cause):
    (tmp_path / "a.csv").write_text(PLAIN)
    (tmp_path / "b.csv").write_text(PLAIN.replace(old, new))
    with pytest.raises(ValueError, match=cause):
        teracp.load(tmp_path)


def numbered():
    """Each cell spells its own labels."""
    labels = [100 * np.arange(3), 10 * np.arange(3), np.arange(3)]
    return teracp.load(sum(np.ix_(*labels)), axes=dict(zip("abc", labels)))


def labels_are_right(X):
    rest = np.asarray(X) - sum(np.ix_(*X.labels))
    return rest.size == 0 or rest.min() == rest.max()


PARTS = [0, -1, slice(None), slice(None, None, -1), slice(1, 3), [2, 0, 1], np.array([True, False, True]), None]


@given(st.lists(st.sampled_from(range(len(PARTS))), min_size=1, max_size=3), st.booleans())
def test_a_label_never_lands_on_another_row(parts, dots):
    key = (*[...] * dots, *(PARTS[part] for part in parts))
    try:
        plain = np.asarray(numbered())[key]
    except IndexError:
        return
    X = numbered()[key]
    assert np.array_equal(X, plain) and (getattr(X, "modes", None) is None or labels_are_right(X))


def test_what_keeps_labels():
    X = numbered()
    kept = [X[::-1, [2, 0]], X.T, X.transpose(1, 2, 0), np.moveaxis(X, 0, 2), X + 1, X.astype("f4"), X.copy()]
    assert all(map(labels_are_right, [*kept, copy.deepcopy(X), pickle.loads(pickle.dumps(X)), np.flip(X, 1)]))
    for lost in (X.swapaxes(0, 1), X.reshape(3, 3, 3), np.roll(X, 1, 0), np.sort(X[::-1], 0), X.cumsum(0), X @ X):
        assert getattr(lost, "modes", None) is None
    assert type(X.sum()) is np.int64


@pytest.mark.parametrize("names", [["s", "Em", "Ex"], ["s", "row", "column"]])
def test_scatter_bands(names):
    emission = np.arange(250, 700.0)
    X = teracp.load(np.ones((2, 450, 2)), names=names, axes=[None, emission, [240, 300]])
    bands = np.r_[286:315, 325:345, 586:615, 659:679]  # Raman is at 334.1 nm
    for masked in (teracp.mask_scatter(X), teracp.mask_scatter(X.T).T):
        assert emission[np.isnan(masked[1, :, 1])].tolist() == bands.tolist() and masked.modes == tuple(names)
    assert not np.isnan(X).any() and not teracp.mask_scatter(X, 0, 0, below="zero")[:, :50, 1].any()
    with pytest.raises(ValueError, match="labelled by wavelength"):
        teracp.mask_scatter(np.asarray(X))


def test_scatter_of_an_xarray():
    import xarray

    X = xarray.DataArray(np.ones((2, 2)), {"excitation": [300, 400], "emission": [305, 500]})
    assert teracp.mask_scatter(X, below="missing").isnull().values.tolist() == [[True, False], [True, False]]
