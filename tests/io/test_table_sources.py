"""A table in many files, formats and blocks is the same table."""

import gzip
import io
import json
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyarrow.parquet
import pytest
from tables import cells_of, grouped, log, small_blocks  # noqa: F401

import teracp
from teracp.cli import main
from teracp.io.tables import digests, request, tensor, vocabulary

pytestmark = [pytest.mark.usefixtures("small_blocks"), pytest.mark.filterwarnings("error::UserWarning")]
OPTIONS = {"modes": ["user", "item", "when:day"], "value": "amount"}
FLAGS = ["--modes", "user,item,when:day", "--value", "amount"]
LOG = log()
EXPECTED = grouped(LOG, "user", "item", LOG.when.dt.date)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, data):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return name


def pipe(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def json_lines(frame):
    return frame.to_json(orient="records", lines=True, date_format="iso")


NOTES = LOG.assign(note=np.resize(['one\n"two",\n\nthree', "", 'a, "b"'], len(LOG)))
SAVED = {
    "a.csv": csv(LOG),
    "crlf.csv": csv(LOG, lineterminator="\r\n"),
    "mac.csv": csv(LOG, lineterminator="\r"),
    "no last ending.csv": csv(LOG).rstrip(),
    "quoted.csv": csv(LOG, quoting=1),
    "padded.csv": csv(LOG.replace("bo", " bo"), quoting=1).replace('","', '",  "'),
    "lines in cells.csv": csv(NOTES),
    "stray quotes.csv": csv(NOTES.assign(size="5 INCH")).replace(" INCH", '" disk'),
    "short rows.csv": csv(LOG).replace("amount", "amount,note"),
    "empty rows.csv": csv(LOG).replace("\nbo", "\n\n,,,\n  \nbo"),
    "blanks.txt": csv(LOG, sep=" "),
    "european.csv": csv(LOG, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S").encode("cp1252"),
    "american.csv": csv(LOG, float_format="{:,.2f}".format, date_format="%m/%d/%Y %I:%M:%S %p"),
    "zulu.csv": csv(LOG, date_format="%Y-%m-%dT%H:%M:%S.250Z"),
    "epoch.csv": csv(LOG.assign(when=LOG.when.astype("M8[s]").astype("int64"))),
    "utf-16.tsv": csv(LOG, sep="\t").encode("utf-16"),
    "a.csv.gz": gzip.compress(csv(LOG).encode()),
    "a.jsonl": json_lines(LOG),
    "mixed types.ndjson": json_lines(LOG).replace('"item":3,', '"item":"3",').replace("}\n", "}\n\n", 3),
    "a.parquet": LOG.to_parquet(row_group_size=90),
    'it\'s "[a]" *?; drop.csv': csv(LOG),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_a_long_table(name):
    assert cells_of(teracp.load(write(name, SAVED[name]), **OPTIONS)) == EXPECTED


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "utf-16.tsv"])
def test_standard_input(name, monkeypatch):
    pipe(monkeypatch, SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name])
    assert cells_of(teracp.load("-", **OPTIONS)) == EXPECTED


def test_frames_of_every_library_and_lists_of_them():
    import dask.dataframe

    table, other = pyarrow.table(LOG), polars.from_pandas(LOG)
    indexed = dask.dataframe.from_pandas(LOG.set_index("when"), npartitions=3)
    halves = [LOG[:150].astype({"user": object}), other[150:].lazy()]
    for source in (LOG.astype({"user": "category"}), table, table.to_reader(70), other, indexed, halves):
        assert cells_of(teracp.load(source, **OPTIONS)) == EXPECTED


def daily_files():
    write("logs/1.csv", csv(LOG[:100]))
    write(
        "logs/2.csv", csv(LOG[100:200].iloc[:, ::-1].rename(columns=str.upper), sep=";", decimal=",").encode("cp1252")
    )
    write("logs/3.csv", csv(LOG[:0]))
    write("logs/4.csv", "")
    write("logs/5.jsonl", json_lines(LOG[200:300]))
    write("logs/later/6.parquet", LOG[300:].to_parquet())
    for name in ("logs/_SUCCESS", "logs/.1.csv.crc", "logs/_temporary/1.csv"):
        write(name, csv(LOG))


def test_a_folder_a_pattern_or_a_list_is_one_table():
    daily_files()
    whole = teracp.load(LOG, **OPTIONS)
    for source in ("logs", "logs/[0-9l]*", ["logs/*.csv", "logs/5.jsonl", "logs/later"]):
        X = teracp.load(source, **OPTIONS)
        assert cells_of(X) == EXPECTED and all(map(np.array_equal, X.labels, whole.labels))
        assert X.loaded and not whole.loaded
    write("logs/more.xlsx", "")
    with pytest.warns(UserWarning, match="left out logs.more.xlsx"):
        teracp.load("logs", **OPTIONS)
    with pytest.raises(ValueError, match="1.csv is listed twice"):
        teracp.load(["logs/*.csv", "logs/1.csv"], **OPTIONS)


def test_folders_name_columns():
    frame = LOG.assign(day=LOG.when.dt.strftime("%Y-%m-%d"), user=LOG.user.replace("bo", "b/o=1"))[:40]
    frame.to_parquet("lake", partition_cols=["day", "user"])
    X = teracp.load("lake", modes=["user", "item", "day"], value="amount")
    assert cells_of(X) == grouped(frame, "user", "item", "day") and X.labels[2].dtype == "M8[D]"
    write("text/shop=7/a.csv", "item,amount\nx,2\n")
    assert cells_of(teracp.load("text/*/*.csv", modes=["shop", "item"], value="amount")) == {("7", "x"): 2}


def test_one_rule_covers_the_cells_of_all_files():
    files = [write("a.csv", "k,c\n7,x\n"), write("b.csv", "k;c\n007;x\n"), pd.DataFrame({"k": [7, 10], "c": "x"})]
    assert cells_of(teracp.load(files, modes="k,c")) == {("7", "x"): 2, ("007", "x"): 1, ("10", "x"): 1}
    files = [write("a.csv", "k,c\n2.5,x\n"), write("b.csv", "k;c\n2,5;x\n"), files[2]]
    assert teracp.load(files, modes="k,c").labels[0].tolist() == [2.5, 7, 10]


def test_positions_must_mean_the_same_columns_in_all_files():
    files = [write("a.csv", "u,i\n1,2\n"), write("b.csv", "i,u\n1,2\n")]
    with pytest.raises(ValueError, match="column 0 is 'u' in a.csv, and 'i' in b.csv"):
        teracp.load(files, modes=[0, 1])


ROWS = "2024-01-13 10:00:01,y,1\n" * 300


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2024-01-13,y,one", "b.csv, line 304, v: 'one' is not a finite number"),
        ("2024-01-13,y,1e999", "b.csv, line 304, v: '1e999' is not a finite number"),
        ("2024-01-13,y,", "b.csv, line 304, v: no value"),
        ('2024-01-13,y,"1,234"', "b.csv, line 304, v: '1,234' may have a decimal mark"),
        ("01/02/2024 10:31:07,y,1", "b.csv, line 304, a: '01/02/2024 10:31:07' may have the day or the month first"),
        ("2024-01-13 10:61:00,y,1", "b.csv, line 304, a: '2024-01-13 10:61:00' is not a date"),
        ("2024-01-13,y,1,5", "b.csv, line 304: more than the 3 fields"),
        ("2024-01-13,y,1,5,6", "b.csv, line 304 has 5 fields"),
        ('2024-01-13,y,"1', "b.csv: a quote is never closed"),
    ],
)
def test_a_fault_far_down_names_its_file_and_line(row, cause):
    files = [write("a.csv", f"a,b,v\n{ROWS}"), write("b.csv", f"A title\na,b,v\n{ROWS}\n{row}\n{ROWS}")]
    with pytest.raises(ValueError, match=cause):
        teracp.load(files, modes=["a:day", "b"], value="v")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", f"a,b,v\n{ROWS}Total,,300\n\n", "a.csv, line 302 is a total"),
        ("a.csv", f"a,b,v\n\u00fc,y,1\n{ROWS}".encode() + b"\xfc,y,1\n", "a.csv is UTF-8 only in part"),
        ("a.csv.gz", gzip.compress(csv(LOG.set_axis([*"abcv"], axis=1)).encode())[:-99], "truncated or damaged"),
        ("a.jsonl", '{"a": 1, "b": 2}\n' * 300 + '{"a": 1, "b"', "a.jsonl, line 301: JSON lines have one whole"),
        ("a.json", '[{"a": 1, "b": 2}]', "a.json, line 1: JSON lines have one whole"),
        ("a.jsonl", '{"a": 1, "b": [2]}', "a.jsonl, line 1, b: a list or a record"),
    ],
)
def test_a_faulty_file_among_others(name, text, cause):
    with pytest.raises(ValueError, match=cause):
        teracp.load([write(name, text), write("b.csv", f"a,b,v\n{ROWS}")], modes=["a", "b"])


@pytest.mark.parametrize(("last", "total"), [("2,5", 300 * 1234 + 2.5), ("2.5", 300 * 1.234 + 2.5)])
def test_a_late_cell_settles_the_decimal_mark(last, total):
    write("a.tsv", "a\tb\tv\n" + "x\ty\t1.234\n" * 300 + f"x\ty\t{last}\n")
    assert teracp.load("a.tsv", modes="a,b", value="v").values == pytest.approx([total])


def test_two_values_in_two_files():
    files = [write("a.csv", "u,i,r\na,x,4\nb,x,1\n"), write("b.csv", "u,i,r\nb,x,2\n")]
    with pytest.raises(ValueError, match="a.csv, line 3 and b.csv, line 2 give two values"):
        teracp.load(files, modes="u,i", value="r", absent="missing")


def test_digests_tell_cells_apart():
    rng = np.random.default_rng(0)
    cells = sorted({bytes(rng.integers(2, size=size, dtype=np.uint8)).decode() for size in rng.integers(40, size=3000)})
    text = pyarrow.array(cells, pyarrow.large_string())
    found = digests.digests(pyarrow.chunked_array([text[:7], text[7:]]))[0]
    assert len(set(found)) == len(cells)
    assert [digests.digests(pyarrow.chunked_array([text[n : n + 1]]))[0][0] for n in range(99)] == found[:99].tolist()


def test_cells_with_one_digest_stay_apart(monkeypatch):
    monkeypatch.setattr(vocabulary, "digests", lambda text: (np.zeros(len(text), np.uint64), False))
    assert cells_of(teracp.load(LOG, **OPTIONS)) == EXPECTED


@pytest.mark.parametrize("how", ["sum", "mean"])
def test_a_tensor_that_does_not_fit_goes_through_the_disk_and_leaves_nothing(how, monkeypatch, tmp_path):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(request, "LEAST_BUDGET", 0)
    frame = log(3000)
    write("a.csv", csv(frame))
    flags = ["--modes", "user,item,when:week", "--value", "amount", "--aggregate", how, "--memory", "450kB"]
    assert main(["convert", "a.csv", "a.tcs", *flags]) == 0
    X = teracp.load("a.csv", modes="user,item,when:week", value="amount", aggregate=how, memory="450kB")
    expected = grouped(frame, "user", "item", frame.when.dt.to_period("W").dt.start_time.dt.date, how=how)
    assert cells_of(X) == expected and cells_of(teracp.load("a.tcs")) == expected
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.csv", "a.tcs", "temporary"]
    with pytest.raises(MemoryError, match="when has .* labels .* when:day"):
        teracp.load("a.csv", modes="user,when", memory="300kB")


def test_a_refused_table_leaves_the_target_as_it_was(capsys):
    write("a.csv", csv(LOG))
    write("a.tcs", "old")
    assert main(["convert", "a.csv", "a.tcs", "--modes", "user,item", "--value", "amount", "--absent", "missing"]) == 1
    assert "two values" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["a.csv", "a.tcs"] and os.path.getsize("a.tcs") == 3


def test_progress(capsys):
    teracp.load(write("a.csv", csv(LOG)), **OPTIONS, progress=True)
    assert "reading: the table" in capsys.readouterr().err


def shares(source, parts, **options):
    """Threads stand for the processes."""
    barrier, posted = threading.Barrier(parts, timeout=20), [None] * parts

    def read(part):
        def each(value):
            posted[part] = value
            barrier.wait()
            values = list(posted)
            barrier.wait()
            return values

        try:
            return tensor.read_share(source, part, parts, each, **options)
        except ValueError as error:
            threading.Timer(0.2, barrier.abort).start()
            return error
        except threading.BrokenBarrierError:
            return None

    with ThreadPoolExecutor(parts) as pool:
        found = list(pool.map(read, range(parts)))
    for error in found:
        if isinstance(error, ValueError):
            raise error
    return found


def added(tensors):
    assert all(all(map(np.array_equal, X.labels, tensors[0].labels)) for X in tensors)
    coords, values = (np.concatenate([getattr(X, name) for X in tensors]) for name in ("coords", "values"))
    return cells_of(teracp.SparseTensor(coords, values, tensors[0].shape, labels=tensors[0].labels))


@pytest.mark.parametrize("name", ["a.csv", "european.csv", "quoted.csv", "a.jsonl", "a.parquet"])
def test_processes_share_one_file(name):
    found = shares(write(name, SAVED[name]), 3, **OPTIONS)
    assert added(found) == EXPECTED and all(len(LOG) / 6 < X.nnz < len(LOG) / 2 for X in found)


@pytest.mark.parametrize("name", ["lines in cells.csv", "mac.csv", "utf-16.tsv", "a.csv.gz"])
def test_a_file_is_not_cut_where_that_is_unsafe(name):
    assert added(shares(write(name, SAVED[name]), 5, **OPTIONS)) == EXPECTED


def test_processes_agree_on_means_logarithms_and_faults():
    daily_files()
    found = shares("logs", 3, modes="user,item", value="amount", aggregate="mean", log1p=True)
    assert added(found) == grouped(LOG, "user", "item", how=lambda amounts: np.log1p(amounts.mean()))
    rows = "".join(f"{n},x,1\n" for n in range(400))
    with pytest.raises(ValueError, match="a.csv, lines 9 and 402 give two values"):
        shares(write("a.csv", f"u,i,r\n{rows}7,x,2\n"), 3, modes="u,i", value="r", absent="missing")
    with pytest.raises(ValueError, match="a.csv, line 402, r: no value"):
        shares(write("a.csv", f"u,i,r\n{rows}7,x,\n"), 3, modes="u,i", value="r")


def test_the_verbs_take_several_files_and_standard_input(monkeypatch, capsys):
    def run(*words):
        assert main(list(words)) == 0
        return capsys.readouterr().out

    files = [write("logs/1.csv", csv(LOG[:200])), write("logs/2.jsonl", json_lines(LOG[200:]))]
    run("convert", *files, "a.tcs", *FLAGS)
    assert cells_of(teracp.load("a.tcs")) == EXPECTED
    run("fit", *files, *FLAGS, "-r", "1", "--memory", "1GB", "-o", "m.npz")
    run("split", *files, "train.tcs", "test.tcs", *FLAGS)
    write("a.csv", SAVED["a.csv"])
    like = ["--labels", "m.npz", "--value", "amount"]
    for before, after in [
        (["info"], like),
        (["evaluate", "m.npz"], [*like, "--memory", "1GB"]),
        (["outliers", "m.npz"], FLAGS),
        (["update", "m.npz"], [*FLAGS, "-o", "n.npz", "--json"]),
        (["predict", "m.npz"], []),
        (["recommend", "m.npz"], ["--mode", "item", "-n", "1"]),
    ]:
        pipe(monkeypatch, SAVED["a.csv"].encode())
        outputs = [run(*before, *source, *after) for source in (["a.csv"], files, ["logs"], ["-"])]
        if before[0] == "update":
            outputs = [json.loads(output)["weights"] for output in outputs]
        if before[0] == "recommend":  # it repeats the table's own cells, whose times JSON spells otherwise
            outputs = [[line.split()[-3:] for line in output.splitlines()] for output in outputs]
        assert outputs[0] and outputs[1:] == outputs[:-1]


def test_a_pattern_without_a_target_does_not_lose_its_last_file(capsys):
    for name in "abc":
        np.save(name, np.ones((2, 2)))
    assert main(["convert", "a.npy", "b.npy", "c.npy"]) == 1 and "c.npy exists" in capsys.readouterr().err
    assert main(["convert", "a.npy", "b.npy", "d.npy"]) == 0 and np.load("d.npy").shape == (2, 2, 2)
    teracp.save(teracp.load(LOG, **OPTIONS), "a.tcs")
    assert main(["convert", write("a.csv", csv(LOG)), "a.tcs", "--labels", "a.tcs"]) == 1
