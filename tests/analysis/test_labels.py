"""Labels decide, never positions."""

import dataclasses
import datetime

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import xarray
from reference import full, random_factors

import teracp
from teracp.api.start import start
from teracp.cli import main
from teracp.core.axes import Axes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LABELS = {"user": ["u", "v", "w", "x"], "item": ["apple", "milk", "tea"], "size": [10, 20, 30]}


@pytest.fixture(scope="module")
def cube():
    values = full(([9, 4], random_factors((4, 3, 3), 2))) + 0.05 * np.random.default_rng(0).random((4, 3, 3))
    return xarray.DataArray(values, LABELS, list(LABELS), name="v")


@pytest.fixture(scope="module")
def model(cube):
    return teracp.cp(cube, 2, tol=1e-12)


def shuffled(cube):
    return cube.isel(user=[2, 0, 3, 1], item=[1, 2, 0]).transpose("item", "size", "user")


def as_table(cube, **options):
    return teracp.load(cube.to_dataframe(), modes=list(cube.dims), value="v", **options)


def counted(column, mode="k", **options):
    """A model that predicts 1, 2, 3... for the cells of a column."""
    table = pd.DataFrame({"k": column, "c": "x", "v": np.arange(len(column)) + 1.0})
    return teracp.cp(teracp.load(table, modes=[mode, "c"], value="v", **options), 1)


@pytest.mark.parametrize("kind", [lambda X: X, as_table], ids=["dense", "table"])
def test_modes_and_rows_in_another_order(cube, model, kind):
    X = kind(shuffled(cube))
    again = teracp.cp(X, 2, init=model, fixed=["item"], tol=1e-12)
    assert again.to_frames()["item"].sort_index().equals(model.to_frames()["item"])
    assert again.info.rel_error == pytest.approx(model.info.rel_error, rel=1e-3)
    assert teracp.match(model, again).score > 0.9999 and teracp.match(again, model).score > 0.9999
    np.testing.assert_allclose(model.residuals(X, "user"), model.residuals(cube, "user"))
    users = pd.DataFrame(model.transform(X, "user"), again.labels[2].tolist())
    np.testing.assert_allclose(users.sort_index(), model.factors[0], atol=1e-4)


def test_dense_data_with_only_some_labels(cube, model):
    part = cube.sel(item=["tea", "apple"])
    whole = cube.where(cube["item"] != "milk")
    np.testing.assert_allclose(model.residuals(part, "item"), model.residuals(whole, "item"))
    np.testing.assert_allclose(model.transform(part.sel(user="v").T), model.transform(whole)[1], atol=1e-5)
    with pytest.raises(ValueError, match="item has no label 'wine'"):
        model.residuals(cube.assign_coords(item=["milk", "tea", "wine"]))
    with pytest.raises(ValueError, match="'tea' and 'tea' are one row"):
        model.residuals(cube.assign_coords(item=["milk", "tea", "tea"]))


def test_a_fixed_mode_may_lack_nothing(cube, model):
    with pytest.raises(ValueError, match="item is fixed, but in init it has no label 'wine'"):
        teracp.cp(as_table(cube.assign_coords(item=["milk", "tea", "wine"])), 2, init=model, fixed="item")
    for item, cause in ((None, "no factor"), (np.ones((5, 2)), "has length 3 in the data, and 5")):
        with pytest.raises(ValueError, match=f"item is fixed.*{cause}"):
            teracp.cp(cube, 2, init=(None, [model.factors[0], item, model.factors[2]]), fixed="item")


def test_a_free_mode_leaves_what_it_lacks_to_be_started(model):
    axes = Axes.of((2, 3, 3), list(LABELS), [["y", "z"], ["milk", "tea", "wine"], [30, 10, 20]])
    for init in (model, (model.weights, list(model.to_frames().values()))):
        users, items, sizes = start(init, axes, 2, frozenset([2]))
        assert users.shape == (2, 2) and np.isnan(users).all()
        np.testing.assert_equal(items, np.vstack([model.factors[1][1:] * model.weights, [np.nan] * 2]))
        assert sizes.tobytes() == model.factors[2][[2, 0, 1]].tobytes()
    factors = start(([2, 3], [None, np.ones((7, 2)), np.ones((3, 2))]), axes, 2, frozenset())
    np.testing.assert_equal(factors, [np.full((2, 2), np.nan), np.full((3, 2), np.nan), [[2, 3]] * 3])


def test_raw_ids_go_by_id():
    def tensor(ids, values, **options):
        return teracp.SparseTensor([[0, i] for i in ids], values, (1, 10**9), **options)

    model = teracp.cp(tensor([5, 70, 900], [1, 2, 3]), 1)
    later = teracp.cp(tensor([70, 900], [4, 6]), 1, init=model, fixed=[1])
    assert np.array_equal(later.factors[1], model.factors[1][1:])
    with pytest.raises(ValueError, match="no row for the id 6"):
        teracp.cp(tensor([6, 70, 900], [1, 2, 3]), 1, init=model, fixed=[1])
    for cells in ([[0, 6], [0, 70]], {0: 0, 1: [6, 70]}):
        assert model.predict(cells) == pytest.approx([0, 2])
        assert model.predict(cells, "typical") == pytest.approx([2, 2])
        with pytest.raises(ValueError, match="never had the id '6'"):
            teracp.cp(tensor([5, 70], [1, 2], absent="missing"), 1).predict(cells)


def test_transform_counts_the_zeros_of_a_long_mode(monkeypatch):
    monkeypatch.setattr("teracp.engines.sparse.cells.RAW_IDS", 4)
    model = teracp.cp(np.ones((2, 20)), 1)
    np.testing.assert_allclose(model.transform(teracp.SparseTensor([[0, 3]], [20], (1, 20))), model.factors[0][:1])


def test_match_compares_the_labels_that_models_share(model):
    frames = model.to_frames()
    frames["item"] = frames["item"].rename({"apple": "wine"}).mul([-7, 1, 1], axis=0).sort_index()
    assert teracp.match(model, (None, list(frames.values())[::-1])).score == pytest.approx(1)
    with pytest.raises(ValueError, match="item has other labels"):
        teracp.match(model, (None, list((frames | {"item": frames["item"].rename(str.upper)}).values())))


@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 3)])
def test_a_model_of_tensortools(shape):
    @dataclasses.dataclass
    class KTensor:
        factors: list

        def __iter__(self):
            return iter(self.factors)

    theirs = KTensor(random_factors(shape, 2))
    fitted = teracp.cp(full((np.ones(2), theirs.factors)), 2, init=theirs, max_iter=1)
    assert teracp.match(theirs, fitted).score == pytest.approx(1)


def test_known_cells_go_by_name_and_may_have_new_labels(model):
    table = pd.DataFrame({"item": ["tea", "wine", "milk", "apple"], "user": ["v", "v", "u", "new"], "size": 10})
    known = teracp.load(table, modes=["item", "size", "user"])
    assert set(model.recommend({"user": "v"}, "item", known=known).index) == {"apple", "milk"}
    assert set(model.recommend({"item": "milk"}, "user", known=known).index) == {"v", "w", "x"}


@pytest.mark.parametrize("kind", [lambda X: X, lambda X: as_table(X, absent="missing")], ids=["dense", "table"])
def test_names_and_labels_reach_the_held_out_fits(cube, model, kind):
    X = kind(shuffled(cube))
    selection = teracp.select_rank(X, [2], starts=1, nonneg=["size"], init=model, fixed="item")
    assert selection.models[2].info.nonneg == [1] and selection.scores[0].held_out < 0.3


@pytest.mark.parametrize("users", [[1, 2], [1.0, 2.5], ["1", "guest"]])
def test_whole_numbers_that_may_be_labels_are_refused(users):
    model = teracp.cp(xarray.DataArray([[1.0, 2], [3, 6]], {"u": users, "i": [1, 2]}, ["u", "i"]), 1)
    with pytest.raises(ValueError, match=r"ambiguous.*\{'u': 1, 'i': 1\}.*np.array\(\[\[1, 1\]\]\)"):
        model.predict([(1, 1)])
    assert model.predict({"u": 1, "i": 1}) == pytest.approx(1)
    assert model.predict(np.array([[1, 1]])) == pytest.approx(6)


def test_unseen_labels(model, monkeypatch):
    cells = {"user": "v", "item": ["tea", "wine", "apple"], "size": 20}
    apple, milk, tea = model.to_dense()[1, :, 1]
    with pytest.raises(ValueError, match="item has no label 'wine'.*`unseen`"):
        model.predict(cells)
    np.testing.assert_allclose(model.predict(cells, "nan"), [tea, np.nan, apple])
    np.testing.assert_allclose(model.predict(cells, "typical"), [tea, (apple + milk + tea) / 3, apple])
    assert np.isnan(model.predict(np.array([[0, 3, 0]]), "nan"))
    with pytest.raises(ValueError, match="unseen must be"):
        model.predict(cells, "zero")
    model.info.unknown = [[], [0], []]
    np.testing.assert_allclose(model.predict(cells, "typical"), [tea, (milk + tea) / 2, (milk + tea) / 2])
    with pytest.raises(ValueError, match="item had no known cell for 'apple'"):
        model.predict([("v", "apple", 20)])


TIMES = pd.DatetimeIndex(["2024-01-31 23:30", "2024-02-01 00:30", "2024-03-13 12:00"], tz="Asia/Tokyo")
READ = {
    "months": (TIMES, "k:month", {}, [TIMES.tz_convert("UTC"), TIMES.tz_convert("-05:00").astype(str)]),
    "weeks": (["2024-01-03 10:00", "2024-01-14 23:00"], "k:week", {}, [["2024-01-07", datetime.date(2024, 1, 8)]]),
    "offsets": (TIMES[1:].astype(str), "k:day", {}, [TIMES[1:]]),
    "day first": (["25/02/2024", "26/03/2024"], "k:month", {}, [["03/02/2024", "02/03/2024"]]),
    "durations": (pd.to_timedelta(["2h", "10h"]), "k", {}, [["120min", np.timedelta64(10, "h")]]),
    "case": (["Tea", "z\u00fc"], "k", {"ignore_case": True}, [[" TEA", "Zu\u0308"]]),
    "blanks": ([1, None, 3], "k", {}, [["1", "", 3]]),
    "fractions": (np.float32([290.1, 291]), "k", {}, [[290.1, "291"]]),
    "decimal commas": (["1.000,25", "2,5"], "k", {"decimal": ","}, [[1000.25, "2.5"]]),
    "long ids": ([2**60, 2**60 + 1], "k", {}, [[str(2**60), 2**60 + 1]]),
    "booleans": (pd.array([True, False]), "k", {}, [["true", False]]),
}


@pytest.mark.parametrize(("column", "mode", "options", "spellings"), READ.values(), ids=READ)
def test_a_model_takes_what_load_took(column, mode, options, spellings, tmp_path):
    table = pd.DataFrame({"other": 0, "c": "x", "k": column, "v": np.arange(len(column)) + 1.0})
    teracp.save(teracp.load(table, modes=[mode, "c"], value="v", **options), tmp_path / "x.tcs")
    teracp.cp(teracp.load(tmp_path / "x.tcs"), 1).save(tmp_path / "m.npz")
    model, arrow = teracp.load_model(tmp_path / "m.npz"), pyarrow.table(table)
    frames = [table, table.set_index(["k", "c"]), arrow, arrow.to_batches()[0], polars.from_pandas(table).lazy()]
    for cells in (*frames, *({"k": spelling, "c": "x"} for spelling in spellings)):
        np.testing.assert_allclose(model.predict(cells), table["v"])
    np.testing.assert_allclose(model.predict([(label, "x") for label in model.labels[0]]), model.to_dense()[:, 0])
    assert np.isnan(model.predict({"k": "junk", "c": "x"}, "nan"))


def test_junk_is_not_the_blank_date():
    model = counted(["2024-01-01", ""])
    np.testing.assert_allclose(model.predict({"k": [None, "junk"], "c": "x"}, "nan"), [2, np.nan])


def test_a_zoned_time_is_refused_where_the_clock_is_not_known():
    hours = pd.date_range("2024-01-01", periods=24, freq="h")
    model = teracp.cp(xarray.DataArray(np.ones((24, 2)), {"t": hours}, ["t", "c"]), 1)
    with pytest.raises(ValueError, match="t: the model's times have no time zone"):
        model.predict([(pd.Timestamp("2024-01-01 12:00", tz="Asia/Tokyo"), 0)])


def test_a_day_is_not_its_month():
    day = teracp.load(pd.DataFrame({"k": ["2024-01-01"], "c": "x"}), modes=["k:day", "c"])
    with pytest.raises(ValueError, match="k is binned by month, and the data by day"):
        counted(["2024-01-01"], "k:month").residuals(day)


@pytest.mark.parametrize(
    ("name", "header", "modes"),
    [("t.csv", "v;who;When\n", "when:week,when:month,who"), ("t.data", "", "2:week,1"), ("t.csv", "", "2:week,1")],
)
def test_the_shell_predicts_the_file_that_it_fitted(name, header, modes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(header + "1;Ann;25/01/2024\n2;ANN ;01/02/2024\n")
    value = "v" if header else "0"
    assert not main(f"fit {name} --modes {modes} --value {value} --ignore-case -r 2 -o m.npz".split())
    capsys.readouterr()
    assert not main(["predict", "m.npz", name])
    assert list(map(float, capsys.readouterr().out.split())) == pytest.approx([1, 2], abs=1e-4)
    assert not main(["predict", "m.npz", "01/02/2024," * modes.count(",") + "Bob", "--unseen", "nan"])
    assert capsys.readouterr().out == "nan\n"
