import csv
import html.parser

import numpy as np
import pandas as pd
import pytest
from reference import K, full, random_factors, sparse

import teracp
from teracp.analysis.consistency import core_consistency
from teracp.gallery import planted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HOSTILE = ["<script>alert(1)</script>", "=1+1", r"$\frac$"]


@pytest.fixture(scope="module")
def labelled():
    X = sparse(K)
    return teracp.SparseTensor(
        X.coords, X.values, modes=["who", "<i>what", "hour"], labels=[["a", "b"], HOSTILE, [1, 0]]
    )


@pytest.mark.parametrize("options", [{}, {"nonneg": True}, {"ridge": 0.5}])
@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_transform_gives_the_training_rows_back(options, kind):
    X = full(([9, 4], random_factors((7, 6, 5), 2))) + 0.01 * np.random.default_rng(0).random((7, 6, 5))
    model = teracp.cp(X, 2, tol=1e-12, **options)
    for mode in range(3):
        np.testing.assert_allclose(model.transform(kind(X), mode), model.factors[mode], atol=1e-4)


def test_transform_of_new_slices():
    model = teracp.cp(K, 1)
    before = model.to_dense()
    np.testing.assert_allclose(model.transform(3 * K[:1]), 3 * model.factors[0][:1])
    np.testing.assert_allclose(model.transform(-3 * K[0]), -3 * model.factors[0][0])
    np.testing.assert_allclose(model.transform(np.where(K == 6, np.nan, 3 * K)[:1]), 3 * model.factors[0][:1])
    assert np.array_equal(model.to_dense(), before) and not model.transform(0 * K).any()
    with pytest.raises(ValueError, match="mode 1 has length 2"):
        model.transform(K[:, :2])


def test_new_tables_are_lined_up_by_label(labelled):
    model = teracp.cp(labelled, 1)
    table = pd.DataFrame({"who": "new", "<i>what": HOSTILE[2], "hour": [0, 1], "v": [6, 3]})
    new = teracp.load(table, modes=model.modes, value="v", absent="missing")
    np.testing.assert_allclose(model.transform(new, "who"), model.factors[0][:1])
    with pytest.raises(ValueError, match="hour has no label"):
        model.transform(teracp.load(table.assign(hour=[0, 2]), modes=model.modes, value="v"))


def test_predict_by_index_or_label(labelled):
    model = teracp.cp(labelled, 1)
    assert model.predict([[1, 1, 0]]) == pytest.approx(4)
    assert model.predict([("b", "=1+1", 0)]) == pytest.approx(8)
    assert model.predict({"who": ["a", "b"], "<i>what": "=1+1", "hour": 0}) == pytest.approx([4, 8])
    for cells, cause in (
        ([[0, -1, 0]], "negative"),
        ([[0, 3, 0]], "out of range"),
        ([("c", "=1+1", 0)], "no label 'c'"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.predict(cells)


def test_recommend_leaves_out_what_is_known(labelled):
    model = teracp.cp(labelled, 1)
    assert model.recommend({"who": "b", "hour": 0}).to_dict() == pytest.approx(dict(zip(HOSTILE, [4, 8, 12])))
    assert model.recommend({"who": "a"}, "<i>what", n=1).to_dict() == pytest.approx({HOSTILE[2]: 9})
    known = teracp.SparseTensor([[1, 2, 1], [0, 1, 1]], [1, 1], K.shape)
    assert model.recommend({"who": "b", "hour": 0}, known=known).index.tolist() == HOSTILE[1::-1]


@pytest.mark.parametrize("kind", [np.asarray, sparse])
@pytest.mark.parametrize("gap", [0, np.nan])
def test_residuals_by_slice(kind, gap):
    X = np.random.default_rng(0).random((5, 6, 7))
    X[X < 0.3] = gap
    model = teracp.cp(X, 2, max_iter=5)
    np.testing.assert_allclose(model.residuals(kind(X), 1), np.sqrt(np.nansum((X - full(model)) ** 2, axis=(0, 2))))


def test_match_is_blind_to_order_sign_and_scale():
    factors = planted((30, 30, 30), 3).factors
    found = teracp.match((None, factors), ([1, 2, 3], [f[:, [2, 0, 1]] * [-1, 5, 0.1] for f in factors]))
    assert found.score == pytest.approx(1) and found.pairs.tolist() == [[0, 1], [1, 2], [2, 0]]
    assert teracp.match((None, factors), planted((30, 30, 30), 2, seed=1).model()).score < 0.1


@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_core_consistency_against_the_least_squares_core(kind):
    X = planted((6, 7, 8), 3, noise=0.5)[...]
    model = teracp.cp(X, 3)
    duals = map(np.linalg.pinv, [model.factors[0] * model.weights, *model.factors[1:]])
    core = np.einsum("ijk,ai,bj,ck->abc", X, *duals)
    core[range(3), range(3), range(3)] -= 1
    assert core_consistency(model, kind(X)) == pytest.approx(100 * (1 - np.sum(core**2) / 3))


def test_labels_travel_from_xarray():
    import xarray

    times = pd.date_range("2024-01-01", periods=3)
    model = teracp.cp(xarray.DataArray(K, {"site": ["x", "y"], "time": times}, ["site", "time", "columns"]), 1)
    frames = model.to_frames()
    assert frames["site"].index.tolist() == ["x", "y"] and frames["time"].index.tolist() == times.tolist()
    assert model.top(1)["label"].tolist() == ["y", times[2], 1]
    assert model.predict([("y", "2024-01-03", 1)]) == pytest.approx(12)
    assert [len(panel.lines) > 0 for panel in model.plot().axes] == [False, True, False]


def test_labels_stay_text_in_csv(labelled, tmp_path):
    teracp.cp(labelled, 1).to_csv(tmp_path / "m.csv")
    rows = list(csv.reader((tmp_path / "m.csv").read_text("utf-8-sig").splitlines()))
    assert [row[1] for row in rows[4:7]] == [HOSTILE[0], "'=1+1", HOSTILE[2]]
    assert float(rows[1][2]) == pytest.approx(18.70829)


def test_labels_stay_text_in_the_report(labelled, tmp_path):
    teracp.cp(labelled, 1).report(tmp_path / "m.html")
    tags, texts, links = set(), [], []

    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for name, value in attributes if name.endswith(("href", "src")))

        def handle_data(self, data):
            texts.append(data)

    Page().feed((tmp_path / "m.html").read_text())
    assert "svg" in tags and not tags & {"script", "i"} and all(link.startswith("#") for link in links)
    assert {"=1+1", r"$\frac$", "<i>what"} <= set(texts) and any(text.startswith("<script>") for text in texts)
