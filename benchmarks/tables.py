"""From a log to a .tcs file, in whole processes, beside DuckDB's own group-by.

python benchmarks/tables.py [--parts size kinds start] [--rows 20000000] [--folder /big/disk]
"""

import argparse
import gzip
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from common import add_parts, header, installed, process, row, run_parts

import teracp

USERS, ITEMS, DAYS = 500_000, 50_000, 366
STEP = 1_000_000  # rows that are made at a time
MODES = ["--modes", "user,item,when:week"]
DUCKDB = """
import sys, duckdb
path, limit, spill = sys.argv[1:]
db = duckdb.connect(config={"temp_directory": spill} | ({"memory_limit": limit} if limit else {}))
columns = "log.user, item, date_trunc('week', log.when), count(*)"
db.execute(f"create table cells as select {columns} from read_csv(?) log group by all", [path])
print(db.execute("select count(*) from cells").fetchone()[0])
"""


def log(rows):
    """Users and items of skewed popularity, and times to the second, in no order."""
    rng = np.random.default_rng(0)

    def names(prefix, count, skew, size):
        return pc.binary_join_element_wise(
            prefix, pa.array((count * rng.random(size) ** skew).astype(int)).cast("str"), ""
        )

    for start in range(0, rows, STEP):
        size = min(STEP, rows - start)
        when = np.datetime64("2024-01-01", "s") + rng.integers(DAYS * 86400, size=size)
        yield pa.table({"user": names("u", USERS, 2, size), "item": names("i", ITEMS, 3, size), "when": when})


def write_csv(tables, path, **dialect):
    with open(path, "wb") as file:
        for number, table in enumerate(tables):
            options = {"include_header": not number, "quoting_style": "none"} | dialect
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(**options))
    return path


def median_process(command, repeats):
    runs = [process(command) for _ in range(repeats)]
    return statistics.median(run[0] for run in runs), max(run[1] for run in runs), runs[0][2]


def convert(source, arguments, *options):
    target = arguments.folder / "out.tcs"
    return median_process([sys.executable, "-m", "teracp", "convert", source, target, *options], arguments.repeats)


def size(arguments):
    """A CSV by user, item and week. DuckDB only groups the rows: it neither numbers, sorts nor writes them."""
    header("rows", "MB", "memory", "seconds", "peak MB", "DuckDB", "its peak MB", "ratio")
    for rows in arguments.rows:
        path = arguments.folder / f"log-{rows}.csv"
        if not path.exists():
            write_csv(log(rows), path)
        for memory in arguments.memory:
            limit = "" if memory == "default" else memory
            seconds, peak, _ = convert(path, arguments, *MODES, *(["--memory", limit] if limit else []))
            peer = ["", "", ""]
            if installed("duckdb") and not arguments.alone:
                command = [sys.executable, "-c", DUCKDB, path, limit, arguments.folder / "spill"]
                theirs, their_peak, cells = median_process(command, arguments.repeats)
                if int(cells.split()[-1]) != teracp.load(arguments.folder / "out.tcs").nnz:
                    raise SystemExit("DuckDB and teracp find different numbers of cells")
                peer = [theirs, their_peak // 10**6, seconds / theirs]
            row(f"{rows:,}", path.stat().st_size // 10**6, memory, seconds, peak // 10**6, *peer)


def saved_kinds(table, folder):
    """The same rows as people save them: a name, the source, and more options."""

    def with_when(cells):
        return table.set_column(2, "when", cells)

    def csv(name, table, **dialect):
        return write_csv([table], folder / name, **dialect)

    plain = csv("plain.csv", table)
    yield "CSV", plain, []
    yield "CSV, all quoted", csv("quoted.csv", table, quoting_style="all_valid"), []
    (folder / "a.csv.gz").write_bytes(gzip.compress(plain.read_bytes(), 1))
    yield "CSV, gzip", folder / "a.csv.gz", []
    epochs = with_when(table["when"].cast(pa.int64()))
    yield "epoch seconds", csv("epoch.csv", epochs), []
    yield "separated by blanks", csv("blanks.txt", epochs, delimiter=" "), []
    yield "times as 31/01/2024 10:30:59", csv("dmy.csv", with_when(pc.strftime(table["when"], "%d/%m/%Y %T"))), []
    amounts = pa.array(100 * np.random.default_rng(1).random(len(table))).cast("str")
    valued = csv("values.csv", table.append_column("amount", amounts))
    yield "real values", valued, ["--value", "amount"]
    yield "real values, their mean", valued, ["--value", "amount", "--aggregate", "mean"]
    commas = table.append_column("amount", pc.replace_substring(amounts, ".", ","))
    yield "real values with decimal commas", csv("commas.csv", commas, delimiter=";"), ["--value", "amount"]
    (folder / "daily").mkdir(exist_ok=True)
    for day, rows in enumerate(np.array_split(np.arange(len(table)), DAYS)):
        csv(f"daily/{day}.csv", table.take(rows))
    yield f"a folder of {DAYS} files", folder / "daily", []
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    yield "Parquet", folder / "a.parquet", []
    with_when(table["when"].cast("str")).to_pandas().to_json(folder / "a.jsonl", orient="records", lines=True)
    yield "JSON lines", folder / "a.jsonl", []


def kinds(arguments):
    """The smallest of the logs, saved in other ways, with memory="500MB"."""
    header("table", "seconds", "peak MB")
    for name, source, options in saved_kinds(pa.concat_tables(log(min(arguments.rows))), arguments.folder):
        seconds, peak, _ = convert(source, arguments, *MODES, *options, "--memory", "500MB")
        row(name, seconds, peak // 10**6)


def start(arguments):
    """A table of 1,000 rows, from the shell."""
    pd.concat(table.to_pandas() for table in log(1000)).to_csv(arguments.folder / "small.csv", index=False)
    header("seconds")
    row(convert(arguments.folder / "small.csv", arguments, *MODES)[0])


if __name__ == "__main__":
    parts = {"size": size, "kinds": kinds, "start": start}
    parser = argparse.ArgumentParser(description=__doc__)
    add_parts(parser, parts)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--memory", nargs="+", default=["default", "500MB"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without DuckDB")
    parser.add_argument("--folder", type=Path, help="where the logs are kept for the next run. By default they are not")
    arguments = parser.parse_args()
    is_kept = arguments.folder is not None
    arguments.folder = arguments.folder or Path(tempfile.mkdtemp())
    try:
        run_parts(parts, arguments)
    finally:
        if not is_kept:
            shutil.rmtree(arguments.folder)
