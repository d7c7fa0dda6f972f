import decimal
import uuid
import zipfile

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyarrow.parquet
import pytest

import teracp

CLEAN = "shop,item,amount\nZ\u00fcrich,007,1.5\nZ\u00fcrich,7,2\nBern,NA,1250.25\nBern,NA,1\n"
NAMED = {"modes": ["shop", "item"], "value": "amount"}


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return teracp.load(tmp_path / "t.csv", **options)

    return load


def contents(X):
    return [[str(label) for label in labels] for labels in X.labels], X.to_dense().tolist()


EXPECTED = [["Bern", "Z\u00fcrich"], ["007", "7", "NA"]], [[0, 0, 1251.25], [1.5, 2, 0]]
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "blanks": CLEAN.replace(",", "   "),
    "european": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "thousands": CLEAN.replace("1250.25", '"1,250.25"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "windows": CLEAN.encode("cp1252"),
    "decomposed accent": CLEAN.replace("\u00fc", "u\u0308", 1),
    "utf-16": CLEAN.encode("utf-16"),
    "title": "Sales by shop,,\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\nBern", "\n,,\n\n  \nBern") + "\n\n",
    "header case": CLEAN.replace("shop,item,amount", " Shop ,ITEM,Amount"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("options", [NAMED, {"modes": [0, 1], "value": 2}], ids=["by name", "by position"])
def test_tables_as_people_save_them(load, text, options):
    assert contents(load(text, **options)) == EXPECTED


def test_frames_parquet_and_zip(tmp_path):
    frame = pd.DataFrame(
        {"shop": ["Z\u00fcrich"] * 2 + ["Bern"], "item": ["007", "7", "NA"], "amount": [1.5, 2, 1251.25]}
    )
    frame.to_parquet(tmp_path / "t.parquet")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    for source in (frame, frame.astype({"item": "category"}), tmp_path / "t.parquet", tmp_path / "t.zip"):
        assert contents(teracp.load(source, **NAMED)) == EXPECTED


def test_every_kind_of_frame_keeps_ids_and_local_times(tmp_path):
    when = pd.to_datetime(["2024-01-01 03:00"] * 3).tz_localize("Asia/Tokyo")
    frame = pd.DataFrame({"id": pd.array([2**60, 2**60 + 1, None]), "small": [1, 2, np.nan], "when": when})
    other = polars.from_pandas(frame)
    other.write_parquet(tmp_path / "t.parquet")
    for source in (frame, other, other.lazy(), other.to_arrow(), tmp_path / "t.parquet"):
        with pytest.warns(UserWarning, match="blank label"):
            labels, _ = contents(teracp.load(source, modes=["id", "small", "when:day"]))
        assert labels == [["", str(2**60), str(2**60 + 1)], ["", "1", "2"], ["2024-01-01"]]


@pytest.mark.filterwarnings("error")
def test_labels_that_differ_in_case_are_pointed_out(load):
    text = "a,b\nTea,x\nTEA,x\nmilk,x\n"
    with pytest.warns(UserWarning, match="a has both 'Tea' and 'TEA'"):
        assert load(text, modes=["a", "b"]).shape == (3, 1)
    assert load(text, modes=["a", "b"], ignore_case=False).shape == (3, 1)
    assert contents(load(text, modes=["a", "b"], ignore_case=True)) == ([["Tea", "milk"], ["x"]], [[2], [1]])


def test_counts_means_and_logs(load):
    assert load(CLEAN, modes=["shop", "item"]).values.tolist() == [2, 1, 1]
    assert load(CLEAN, **NAMED, aggregate="mean").values.tolist() == [625.625, 1.5, 2]
    np.testing.assert_allclose(load(CLEAN, modes=["shop", "item"], log1p=True).values, np.log([3, 2, 2]))
    ratings = load(
        "u,i,r\na,x,0\na,y,\nb,y,4\nb,y,NA\n", modes=["u", "i"], value="r", aggregate="mean", absent="missing"
    )
    np.testing.assert_equal(ratings.to_dense(), [[0, np.nan], [np.nan, 4]])


def test_whole_numbers_sort_as_numbers(load):
    assert load("a,b\n10,x\n9,x\n-1,x\n", modes=["a", "b"]).labels[0].tolist() == [-1, 9, 10]


def test_without_a_header(load):
    assert load("a\tr\tb\r\nc\tr\ta\r\n", modes=[0, 1, 2]).nnz == 2
    with pytest.raises(ValueError, match="whether the first row .* is a header"):
        load("a,b\nc,d\n", modes=[0, 1])
    assert [load("a,b\nc,d\n", modes=[0, 1], header=header).nnz for header in (True, False)] == [1, 2]


def test_blank_keys_are_kept_and_reported(load):
    with pytest.warns(UserWarning, match="2 rows have no b"):
        assert load("a,b\nx,\ny,1\nx, \n", modes=["a", "b"]).to_dense().tolist() == [[2, 0], [0, 1]]


@pytest.mark.parametrize(
    "spelled",
    [
        ("2024-02-03 10:30", "2024-02-25T23:00:00Z"),
        ("03/02/2024 10:30", "25/02/2024 23:00"),
        ("2/3/24 10:30 AM", "2/25/24 11:00 PM"),
        ("03.02.2024 10:30", "25.02.2024 23:00"),
        ("3 Feb 2024 10:30", '"February 25, 2024 23:00"'),
    ],
)
def test_dates_in_any_spelling(load, spelled):
    text = "when,k\n{1},a\n{0},a\n".format(*spelled)
    expected = {
        "when": ["2024-02-03T10:30:00", "2024-02-25T23:00:00"],
        "when:hour": ["2024-02-03T10", "2024-02-25T23"],
        "when:day": ["2024-02-03", "2024-02-25"],
        "when:week": ["2024-01-29", "2024-02-19"],
        "when:month": ["2024-02"],
    }
    assert {mode: contents(load(text, modes=[mode, "k"]))[0][0] for mode in expected} == expected


@pytest.mark.parametrize(
    ("text", "cause", "remedy", "value"),
    [
        ("a,b,v\n01/02/2024,x,1\n", "line 2, a: '01/02/2024' .* `dayfirst`", {"dayfirst": True}, 1),
        ("a;b;v\nx;y;2\nx;y;1.234\n", "line 3, v: '1.234' .* `decimal`", {"decimal": ","}, 1236),
        ('a,b,v\nx,y,"1,234"\n', "line 2, v: '1,234' .* `decimal`", {"decimal": "."}, 1234),
        ("a,b,v\nx,y,1\n\nx,y,\n", "line 4, v: no value", {"absent": "missing"}, 1),
    ],
)
def test_two_readings_are_refused_with_the_remedy(load, text, cause, remedy, value):
    with pytest.raises(ValueError, match=cause):
        load(text, modes=["a", "b"], value="v")
    assert load(text, modes=["a", "b"], value="v", **remedy).values.tolist() == [value]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b,v\n", "no rows"),
        ("a,b,v\nx,y,1\nTotal,,1\n", "line 3 is a total"),
        ("a,c,v\nx,y,1\n", "no column 'b': its columns are a, c, v"),
        ("a,b,b,v\nx,y,z,1\n", "several columns named 'b'"),
        ("a,b,v\nx,y,1\nx,y,one\n", "line 3, v: 'one' is not a finite number"),
        ("a,b,v\nx,y,1\nx,y,1,5\n", "line 3"),
        ("a,b,v\nx,y,1\nx,y,1,5,6\n", "line 3"),
        ('a,b,v\nx,"y,1\n', "quote is never closed"),
    ],
)
def test_faults_are_named(load, text, cause):
    with pytest.raises(ValueError, match=cause):
        load(text, modes=["a", "b"], value="v")


def test_the_full_flights_table_gives_the_example(shared, flights):
    X = teracp.load(shared / "sparse/flights.csv.zip", modes=flights.modes)
    assert contents(X) == contents(flights)


def test_two_ratings_of_one_cell_need_aggregate(load):
    text, options = "u,i,r\na,x,4\nb,x,1\nb,x,\na,x,5\n", {"modes": ["u", "i"], "absent": "missing"}
    for log1p in (False, True):
        with pytest.raises(ValueError, match="lines 2 and 5 .* `aggregate`"):
            load(text, value="r", log1p=log1p, **options)
    assert load(text, value="r", aggregate="sum", **options).values.tolist() == [9, 1]
    assert load(text, **options).values.tolist() == [2, 2]


def every_table(table, tmp_path):
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    frames = table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype), polars.from_arrow(table)
    return table, table.to_batches()[0], tmp_path / "t.parquet", *frames


KEYS = [uuid.UUID(int=2**127 + n) for n in (2, 1)]
TYPED = {
    "durations": (pd.to_timedelta(["10 days", "2 days"]), np.array([2 * 86400, 10 * 86400], "m8[s]")),
    "decimals": ([decimal.Decimal("10.50"), decimal.Decimal("9.25")], np.array([9.25, 10.5])),
    "whole decimals": ([decimal.Decimal(2**60 + 1), decimal.Decimal(2**60)], np.array([2**60, 2**60 + 1])),
    "uuids": (pyarrow.array([key.bytes for key in KEYS], pyarrow.uuid()), np.array(sorted(map(str, KEYS)), "T")),
}


@pytest.mark.parametrize(("column", "labels"), TYPED.values(), ids=TYPED)
def test_typed_keys_from_every_library(column, labels, tmp_path):
    for source in every_table(pyarrow.table({"k": column, "c": ["x", "x"], "v": [2, 1]}), tmp_path):
        X = teracp.load(source, modes=["k", "c"], value="v")
        np.testing.assert_array_equal(X.labels[0], labels, strict=True)
        assert X.values.tolist() == [1, 2]


@pytest.mark.parametrize("column", [[True, None, False], [decimal.Decimal("1.000"), None, decimal.Decimal("0.125")]])
def test_nullable_booleans_and_decimals_as_values(column, tmp_path):
    for source in every_table(pyarrow.table({"k": [1, 2, 3], "c": ["x"] * 3, "v": column}), tmp_path):
        X = teracp.load(source, modes=["k", "c"], value="v", absent="missing", decimal=",")
        np.testing.assert_equal(X.to_dense()[:, 0], [1, np.nan, float(column[2])])


def test_an_ordered_categorical_keeps_its_order():
    days = ["Mon", "Tue", "Wed", "Thu"]
    frame = pd.DataFrame({"d": pd.Categorical(["Thu", "Mon", "Wed"], days, ordered=True), "v": [4, 1, 3]})
    frame["n"] = pd.Categorical([7, 7, 9], [9, 7], ordered=True)
    for source in (frame, frame.set_index(["d", "n"]), pyarrow.table(frame)):
        X = teracp.load(source, modes=["d", "n"], value="v")
        assert contents(X) == ([["Mon", "Wed", "Thu"], ["9", "7"]], [[0, 1], [3, 0], [0, 4]])
    other = polars.DataFrame({"d": polars.Series(["Thu", "Mon"], dtype=polars.Enum(days)), "c": "x"})
    assert teracp.load(other, modes=["d", "c"]).labels[0].tolist() == ["Mon", "Thu"]


def test_a_zoned_time_keeps_its_clock_in_any_column():
    when = pd.Series(pd.DatetimeIndex(["2024-01-01 03:00"], tz="Asia/Tokyo"))
    encoded = pyarrow.table({"t": pyarrow.array(when).dictionary_encode(), "c": ["x"]})
    frames = [pd.DataFrame({"t": when.astype(kind), "c": "x"}) for kind in (object, "category")]
    for source in (*frames, encoded, encoded.to_pandas(types_mapper=pd.ArrowDtype)):
        assert contents(teracp.load(source, modes=["t:hour", "c"]))[0][0] == ["2024-01-01T03"]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1000", "290.5", "-0.25"], [-0.25, 290.5, 1000]),
        (["1000,50", "290,25"], [290.25, 1000.5]),
        (["1.000,25", "290,5"], [290.5, 1000.25]),
        (["1,000.25", "290.5"], [290.5, 1000.25]),
        (["2.0", "10.0"], [2, 10]),
        ([str(2**63), "5"], [5, 2**63]),
        (["10 days 00:00:00", "2 days 01:00:00"], [pd.Timedelta("49h"), pd.Timedelta("240h")]),
        (["3.10", "3.9"], ["3.10", "3.9"]),
        (["250", "250.0"], ["250", "250.0"]),
        (["1.234", "2.500"], ["1.234", "2.500"]),
    ],
)
def test_numerals_are_numbers_unless_their_spelling_matters(load, cells, labels):
    X = load("k;c\n" + "".join(f"{cell};x\n" for cell in cells), modes=["k", "c"])
    assert X.labels[0].tolist() == labels


def test_valid_utf8_is_never_taken_for_windows_text(load):
    text = "shop,item\n\x1b[32mZ\u00fcrich\x1b[0m,a\nGen\u00e8ve,b\nZ\u00fcrich,c\n"
    assert load(text, modes=["shop", "item"]).labels[0].tolist()[1:] == ["Gen\u00e8ve", "Z\u00fcrich"]


def test_a_total_that_also_sums_a_key(load):
    with pytest.raises(ValueError, match="line 3 is a total"):
        load("a,size,c\nx,2,y\nTotal,2,\n", modes=["a", "size", "c"])
