"""``recommend``, ``split`` and ``evaluate``, against sums over the dense tensor."""

import json

import numpy as np
import pandas as pd
import pytest

import teracp
from teracp.analysis.deviance import unit_deviance
from teracp.cli import main

MODES = ["user", "item", "day"]


def events(seed=0, count=2500):
    rng = np.random.default_rng(seed)
    users = rng.integers(30, size=count)
    items = 10 * (users % 3) + rng.integers(10, size=count)
    days = np.datetime64("2024-01-01") + rng.integers(10, size=count)
    return pd.DataFrame({"user": [f"u {user}" for user in users], "item": items, "day": days})


@pytest.fixture(scope="module")
def counts():
    return teracp.load(events(), modes=["user", "item", "day:day"])


@pytest.mark.parametrize("seed, items, n", [(0, 1, 3), (1, 70, 70), (2, 1300, 7), (3, 600, 300), (4, 513, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_table_gets_what_sorting_gives(seed, items, n, dtype):
    rng, shape = np.random.default_rng(seed), (150, items, 3)
    factors = [rng.integers(-5, 6, (length, 4)).astype(dtype) for length in shape]
    model = teracp.CPModel.of(np.ones(4, dtype), factors)
    known = teracp.SparseTensor(rng.integers(shape, size=(20 * items, 3)), np.ones(20 * items), shape)
    for modes in ([0], [0, 2]):
        asked = pd.DataFrame({f"mode {mode}": rng.integers(shape[mode], size=200) for mode in modes})
        found = model.recommend(asked.assign(request=range(200)), 1, n, known)
        dense, listed = (np.moveaxis(X.to_dense(), 1, 2) for X in (model, known))
        dense, listed = (dense, listed) if len(modes) == 2 else (dense.sum(axis=1), listed.sum(axis=1))
        lines = np.where(listed, -np.inf, dense)[*asked.to_numpy().T]
        best = -np.sort(-lines, axis=1)[:, :n]
        assert found.score.tolist() == best[np.isfinite(best)].tolist()
        assert found.place.tolist() == (np.nonzero(np.isfinite(best))[1] + 1).tolist()
        assert (lines[found.request, found["mode 1"]] == found.score).all()
        assert not found.duplicated(["request", "mode 1"]).any()


def test_labels_new_rows_and_unseen(counts):
    model = teracp.cp(counts, 3, loss="poisson", max_iter=40)
    found = model.recommend(pd.DataFrame({"user": ["u 4"], "day": ["2024-01-02 10:30"]}), known=counts)
    one = model.recommend({"user": "u 4", "day": "2024-01-02"}, known=counts)
    assert list(found) == ["user", "day", "item", "place", "score"] and found["item"].tolist() == one.index.tolist()
    assert found.score.to_numpy() == pytest.approx(model.predict(found))
    new = teracp.load(events(1, 60).query("item < 10").assign(user="new"), modes=["user", "item", "day:day"])
    rows = model.transform(new, "user")
    assert set(model.recommend({"user": rows}, "item")["item"]) == set(range(10))
    assert set(model.recommend({"user": rows[0]}, "item").index) == set(range(10))
    assert not set(model.recommend({"user": rows}, "item", known=new)["item"]) & set(new.labels[1])
    assert model.recommend(pd.DataFrame({"user": ["u 1"], "place": "Oslo"}), "item", 2).place_.tolist() == [1, 2]
    assert model.recommend(pd.DataFrame({"user": []}), "item").empty
    with pytest.raises(ValueError, match=r"nobody.*unseen"):
        model.recommend(pd.DataFrame({"user": ["u 1", "nobody"]}), "item")
    assert len(model.recommend(pd.DataFrame({"user": ["nobody"]}), "item", unseen="typical")) == 10


def test_ratings_are_averaged_and_chances_are_chances():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((8, 7, 6)) < 0.7, rng.uniform(3, 4, (8, 7, 6)), np.nan)
    X[:, 2] = np.nan
    model = teracp.cp(X, 1)
    expected = pd.Series(model.to_dense()[0].mean(axis=1)).dropna().to_dict()
    assert model.recommend({0: 0}, 1).to_dict() == pytest.approx(expected)
    assert model.recommend({0: [0]}, 1).set_index("mode 1").score.to_dict() == pytest.approx(expected)
    model = teracp.cp(X > 3.2, 1, loss="bernoulli")
    assert model.recommend({0: 0, 2: 1}).iloc[0] == pytest.approx(model.to_dense()[0, :, 1].max())


def test_split(counts):
    train, test = teracp.split(counts, 0.2)
    assert test.nnz == round(0.2 * counts.nnz) and train.axes is test.axes is counts.axes
    assert np.array_equal(train.to_dense() + test.to_dense(), counts.to_dense())
    assert not np.array_equal(teracp.split(counts, 0.2, seed=1)[1].coords, test.coords)
    for X in (counts, counts.to_dense()):
        parts = teracp.split(X, 0.2, by=2)
        assert [part.shape for part in parts] == [(30, 30, 8), (30, 30, 2)]
        whole = np.concatenate([part.to_dense() if X is counts else part for part in parts], axis=2)
        assert np.array_equal(whole, counts.to_dense()) and parts[0].labels[2].max() < parts[1].labels[2].min()
    train, test = teracp.split(np.arange(20).reshape(4, 5), 0.25)
    assert np.isnan(train).sum() == 5 and np.fmax(train, test).ravel().tolist() == list(range(20))
    with pytest.raises(ValueError, match="between 0 and 1"):
        teracp.split(counts, 20)


@pytest.mark.parametrize("loss", ["squared", "poisson", "bernoulli", "negative_binomial", "huber"])
def test_errors_count_the_zeros(counts, loss):
    train, test = teracp.split(teracp.SparseTensor(counts.coords, np.ones(counts.nnz)), 0.2)
    model = teracp.cp(train, 3, loss=loss, max_iter=15, tol=0)
    scores, X = model.evaluate(test), test.to_dense()
    expected = teracp.CPModel(model.weights * scores.attrs["level"], model.factors, model.axes, model.info).to_dense()
    assert scores.loc["rmse"].tolist() == pytest.approx([np.sqrt(np.mean((X - expected) ** 2)), X.std()])
    if loss != "squared":
        deviances = [unit_deviance(model, X, guess).mean() for guess in (expected, X.mean())]
        assert scores.loc["deviance"].tolist() == pytest.approx(deviances)
    assert 0.1 < scores.attrs["level"] < 0.4


def test_ratings_with_an_unseen_label():
    table = events().drop_duplicates(["user", "item"]).assign(stars=lambda rows: 1 + rows["item"] % 5)
    held = table[:50].assign(item=lambda rows: rows["item"].mask(rows.index == 0, 99))
    train, test = (teracp.load(t, modes=MODES[:2], value="stars", absent="missing") for t in (table[50:], held))
    model = teracp.cp(train, 1)
    scores = model.evaluate(test, known=train)
    guesses = (model.predict(held, "typical"), train.values.mean())
    assert scores.loc["rmse"].tolist() == pytest.approx([np.sqrt(np.mean((held.stars - g) ** 2)) for g in guesses])
    assert scores.attrs["unseen"] == 1


def test_rankings(counts):
    train, test = teracp.split(counts, 0.1)
    model = teracp.cp(train, 3, max_iter=40)
    model.factors[1] += np.random.default_rng(0).normal(0, 1e-3, (30, 3))  # so that rounding breaks no tie
    scores, dense, taken = model.evaluate(test, "item", 5, train), model.to_dense(), counts.to_dense() > 0
    popular = np.broadcast_to(np.bincount(train.coords[:, 1])[:, None], dense.shape)
    for column, guess in (("model", dense), ("baseline", popular)):
        gaps = [guess[u, ~taken[u, :, d], d] - guess[u, i, d] for u, i, d in test.coords]
        places = np.array([1 + (gap > 0).sum() + (gap == 0).sum() / 2 for gap in gaps])
        gains = [places <= 5, 1 / places, (places <= 5) / np.log2(1 + places)]
        assert scores[column][["hits@5", "mrr", "ndcg@5"]].tolist() == pytest.approx(np.mean(gains, axis=1))
    assert scores.model["mrr"] > 2 * scores.baseline["mrr"]


def test_the_shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    events().to_csv("log.csv", index=False)
    pd.DataFrame({"user": ["u 1", "u 2"]}).to_csv("users.csv", index=False)

    def run(line):
        capsys.readouterr()
        assert main(line.split()) == 0
        return capsys.readouterr().out

    run("split log.csv train.tcs test.tcs --modes user,item,day:day --by day")
    run("fit train.tcs -r 3 -o model.npz")
    scores = json.loads(run("evaluate model.npz test.tcs --mode item --known train.tcs --json"))
    assert scores["model"]["mrr"] > scores["baseline"]["mrr"]
    assert json.loads(run("update model.npz test.tcs -o newer.npz --half-life 9 --json"))["shape"] == [30, 30, 10]
    found = json.loads(run("recommend newer.npz users.csv --mode item -n 2 --json"))["recommendations"]
    assert [(row["user"], row["item"] // 10) for row in found] == [("u 1", 1)] * 2 + [("u 2", 2)] * 2
    run("recommend newer.npz day=2024-01-10 --for-each user --known test.tcs --csv all.csv")
    assert len(pd.read_csv("all.csv")) == 300
    assert main(["recommend", "newer.npz", "user=nobody", "--mode", "item"]) == 1
