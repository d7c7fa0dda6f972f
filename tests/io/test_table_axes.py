"""Bins, epochs, given labels and shared labels."""

import json

import numpy as np
import pandas as pd
import pytest
from tables import cells_of, grouped, log

import teracp

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LOG = log()
SECONDS = LOG.when.astype("M8[s]").astype("int64")
BINNED = {
    "year": LOG.when.dt.year,
    "weekday": LOG.when.dt.day_name().str[:3],
    "hour_of_day": LOG.when.dt.hour,
    "hour": LOG.when.dt.strftime("%Y-%m-%dT%H"),
}
SPELLED = {
    "times": LOG.when,
    "text": LOG.when.astype(str),
    "offsets": LOG.when.dt.tz_localize("UTC").dt.tz_convert("Asia/Kathmandu").astype(str),
    "spelled": LOG.when.dt.strftime("%d %b %Y %I:%M:%S %p"),
    "seconds": SECONDS,
    "seconds as text": (SECONDS + 0.75).astype(str),
    "milliseconds": SECONDS * 1000 + 999,
}


@pytest.mark.parametrize("unit", BINNED)
def test_bins_of_times_however_spelled(unit):
    for when in SPELLED.values():
        X = teracp.load(LOG.assign(when=when), modes=["user", f"when:{unit}"], value="amount")
        assert cells_of(X) == grouped(LOG, "user", BINNED[unit])


def test_weekdays_and_hours_are_in_order_with_blanks_first():
    X = teracp.load(LOG, modes=["when:weekday", "when:hour_of_day"])
    assert X.modes == ("when:weekday", "when:hour_of_day") and X.labels[1].tolist() == list(range(24))
    frame = pd.DataFrame({"when": ["2024-01-07 10:00", None, "2024-01-02 09:00"]})
    with pytest.warns(UserWarning, match="1 rows have no when"):
        X = teracp.load(frame, modes=["when:weekday", "when:hour_of_day"])
    assert [labels.tolist() for labels in X.labels] == [["", "Tue", "Sun"], ["", "9", "10"]]
    assert teracp.cp(X, 3).predict(frame) == pytest.approx([1, 1, 1], abs=1e-3)


def test_a_zoned_column_is_binned_by_its_own_clock():
    when = LOG.when.dt.tz_localize("UTC").dt.tz_convert("Asia/Kathmandu")
    X = teracp.load(LOG.assign(when=when), modes=["user", "when:hour_of_day"], value="amount")
    assert cells_of(X) == grouped(LOG, "user", when.dt.hour)
    for name in ("seconds", "offsets"):
        assert cells_of(teracp.load(LOG.assign(when=SPELLED[name]), labels=X, value="amount")) == cells_of(X)


@pytest.mark.parametrize(("unit", "label"), [("year", 2024), ("weekday", "Tue"), ("hour_of_day", 7)])
@pytest.mark.parametrize("epoch", [None, "us"])
def test_a_stored_model_takes_the_table_that_it_was_fitted_to(unit, label, epoch, tmp_path):
    frame = LOG.assign(when=SECONDS * (10**6 if epoch else 1))
    options = {"modes": ["user", f"when:{unit}"], "value": "amount", "epoch": epoch}
    teracp.save(teracp.load(frame, **options), tmp_path / "x.tcs")
    teracp.cp(teracp.load(tmp_path / "x.tcs"), 1).save(tmp_path / "m.npz")
    model = teracp.load_model(tmp_path / "m.npz")
    predicted = model.predict(frame)
    np.testing.assert_array_equal(predicted, model.predict(LOG))
    row = np.argmax(BINNED[unit] == label)
    assert model.predict({"user": [LOG.user[row]], "when": [label]}) == predicted[row]
    assert len(model.recommend(frame[["when"]][:3], "user", n=2)) == 6
    assert model.update(teracp.load(frame[:50], **options)).shape == model.shape


def test_a_file_has_no_field_that_it_does_not_need(tmp_path):
    teracp.cp(teracp.load(LOG.assign(when=SECONDS), modes="user,when:day"), 1).save(tmp_path / "m.npz")
    header = json.loads(np.load(tmp_path / "m.npz")["header"].tobytes())
    assert header["axes"]["readings"] == [{"column": "user"}, {"column": "when", "unit": "day", "zone": "UTC"}]


@pytest.mark.parametrize(
    ("cells", "epoch", "expected"),
    [
        ([20240131, 20240201], None, ["2024-01-31", "2024-02-01"]),
        ([-1, 86400], "s", ["1969-12-31", "1970-01-02"]),
        ([1706659200 * 10**9 - 1, 1706659200 * 10**9], "ns", ["2024-01-30", "2024-01-31"]),
        ([1, 86400], None, "row 0, t: '1' is not a date: set `epoch`"),
        ([1706659200, 0], None, "row 1, t: '0' is unlike .* `epoch`"),
        ([2024013110, 2024013111], None, "may be a date and an hour"),
        ([1706659200000], "s", "too far from 1970"),
    ],
)
def test_numbers_are_epochs_only_where_that_is_plain_or_said(cells, epoch, expected):
    def load():
        return teracp.load(pd.DataFrame({"t": cells, "c": "x"}), modes="t:day,c", epoch=epoch)

    if isinstance(expected, list):
        assert load().labels[0].astype(str).tolist() == expected
    else:
        with pytest.raises(ValueError, match=expected):
            load()


def test_labels_give_the_axes(tmp_path):
    X = teracp.load(LOG, modes=["user", "item", "when:week"], value="amount", ignore_case=True)
    model = teracp.cp(X, 1)
    model.save(tmp_path / "m.npz")
    teracp.save(X, tmp_path / "x.tcs")
    few = LOG[:9]
    few.assign(user=few.user.str.upper()).to_csv(tmp_path / "few.csv")
    expected = cells_of(teracp.load(few, modes=["user", "item", "when:week"], value="amount"))
    for labels in (X, model, tmp_path / "m.npz", str(tmp_path / "x.tcs")):
        for modes in (None, ["when:week", "user", "item"], ["item", "When", "user"]):
            Y = teracp.load(tmp_path / "few.csv", modes=modes, labels=labels, value="amount")
            assert (Y.shape, Y.modes) == (X.shape, X.modes) and cells_of(Y) == expected
    with pytest.raises(ValueError, match="when is binned by day, and in `labels` by week"):
        teracp.load(few, modes=["user", "item", "when:day"], labels=X)


def test_a_label_that_they_lack_is_refused_or_counted():
    known = LOG[LOG.user != "bo"]
    X, strangers = teracp.load(known, modes="user,item", value="amount"), np.flatnonzero(LOG.user == "bo")
    with pytest.raises(ValueError, match=f"row {strangers[0]}, user: 'bo' is not among .* `new_labels`"):
        teracp.load(LOG, labels=X, value="amount")
    with pytest.warns(UserWarning, match=f"{len(strangers)} of 400 rows are left out: their user is not"):
        assert cells_of(teracp.load(LOG, labels=X, value="amount", new_labels="drop")) == pytest.approx(cells_of(X))


def test_a_tensor_without_labels_gives_its_indices():
    X = teracp.load(pd.DataFrame({"a": [3], "b": [0]}), modes="a,b", labels=np.zeros((5, 2)))
    assert X.shape == (5, 2) and X.coords.tolist() == [[3, 0]]


def test_modes_share_one_axis():
    frame = pd.DataFrame({"source": ["7", "8", "8"], "kind": "x", "target": ["8", "007", "9"]})
    for modes, shared in [("source,kind,target", "Source,target"), ([0, 1, 2], [0, 2]), ([0, 1, 2], [["0", "target"]])]:
        X = teracp.load(frame, modes=modes, shared=shared)
        assert X.labels[0].tolist() == X.labels[2].tolist() == ["007", "7", "8", "9"]
        assert cells_of(X) == {("7", "x", "8"): 1, ("8", "x", "007"): 1, ("8", "x", "9"): 1}
    assert teracp.load(frame[:1], labels=X, shared=["source", "target"]).shape == (4, 1, 4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shared": ["user"]}, "at least 2 modes"),
        ({"shared": ["user", "amount"]}, "shared names 'amount'"),
        ({"shared": ["user", "when"]}, "their bins differ"),
        ({"epoch": "days"}, "epoch must be"),
        ({"new_labels": "drop"}, "together with `labels`"),
        ({"labels": [["a"]]}, "labels must be a model or a tensor"),
        ({"labels": np.zeros((2, 2, 2))}, "`labels` has 3 modes"),
        ({"memory": "lots"}, "memory must be"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        teracp.load(LOG, modes=["user", "when:day"], **options)
