"""A damaged file and a full disk each give one line in the shell. Both run apart, since the fault might be a crash."""

import json
import subprocess
import sys

import numpy as np
import pytest

import teracp

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sets a limit on file sizes")

WRITES = """
import json, resource, sys, numpy as np, teracp
from pathlib import Path
X = np.random.default_rng(0).random((30, 20, 20))
model = teracp.CPModel.of(np.ones(40), [np.random.default_rng(0).random((50, 40))] * 3)
faults = []
for name, most in json.loads(sys.argv[2]):
    path = Path(sys.argv[1], name)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
    try:
        if name.startswith("model"):
            model.save(path)
        else:
            teracp.save(teracp.gallery.planted((200, 200, 100), 1) if name.startswith("large") else X, path)
    except OSError as error:
        faults.append(Path(error.filename).name)
print(json.dumps(faults))
"""


def test_a_write_that_fails_names_the_file_and_keeps_the_earlier_one(tmp_path):
    names = [f"x{ending}" for ending in (".h5", ".npy", ".mat", ".tcs", ".tns", ".tns.gz", ".txt.xz", ".txt.bz2")]
    names += ["model.npz", "model.mat", "model.ktensor"]
    cases = [(name, most) for name in (*names, "x.zarr") for most in (0, 1000, 10_000)]
    cases += [("large.h5", 20_000_000), ("large.zarr", 1_000_000)]
    for name in names:
        (tmp_path / name).write_text("earlier")
    run = subprocess.run([sys.executable, "-B", "-c", WRITES, tmp_path, json.dumps(cases)], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    assert json.loads(run.stdout) == [name for name, _ in cases]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(names, "earlier")


READS = """
import shutil, sys, warnings, teracp
from pathlib import Path
from teracp.io.model_file import is_model
warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
for original in sorted(folder.iterdir()):
    refused = 0
    parts = [part for part in original.rglob("*") if part.is_file()] or [original]
    for part in parts:
        data = part.read_bytes()
        for place in range(0, min(len(data), 2000), min(len(data), 2000) // 40 | 1):
            path = folder / f"{parts.index(part)}-{place}-{original.name}"
            if original.is_dir():
                shutil.copytree(original, path)
            damaged = bytearray(data)
            damaged[place] ^= 255
            (path / part.relative_to(original)).write_bytes(damaged)
            try:
                if is_model(path):
                    teracp.load_model(path)
                else:
                    X = teracp.load(path, modes=["a", "b"] if path.suffix == ".parquet" else None)
                    teracp.save(X, folder / "copy.tcs")
            except (ValueError, TypeError, OSError, MemoryError):
                refused += 1
    assert refused, original
"""


def test_a_flipped_byte_gives_a_clean_error_or_a_tensor(tmp_path):
    import pandas as pd
    import xarray

    pytest.importorskip("netCDF4")
    X = np.arange(24.0).reshape(2, 3, 4)
    for ending in (".h5", ".zarr", ".npy", ".mat", ".tns.bz2"):
        teracp.save(X, tmp_path / f"x{ending}")
    teracp.cp(X, 1).save(tmp_path / "m.mat")
    xarray.DataArray(X).to_netcdf(tmp_path / "x.nc")
    pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}).to_parquet(tmp_path / "x.parquet")
    run = subprocess.run([sys.executable, "-c", READS, tmp_path], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
