import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from reference import K

import teracp
from teracp.cli import main

TERACP = [sys.executable, "-m", "teracp"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("k.npy", K)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


def test_from_a_table_to_predictions(run, flights_file, tmp_path):
    (tmp_path / "f.csv").write_bytes(flights_file.read_bytes())
    table = "f.csv --modes carrier,dest,hour,month --value flights"
    fields = json.loads(run(f"fit {table} --rank 8 -o m.npz --json").out)
    assert (fields["shape"], fields["rank"], fields["nnz"], fields["stop_reason"]) == (
        [16, 105, 20, 12],
        8,
        14_775,
        "converged",
    )
    assert fields["fit"] == 1 - fields["rel_error"] >= 0.328
    assert "ATL" in run("show m.npz --csv m.csv").out and "ATL" in (tmp_path / "m.csv").read_text()
    expected = teracp.load_model("m.npz").predict([("UA", "ORD", 7, 1)]).tolist()
    (tmp_path / "cells.csv").write_text("Month;hour;dest;carrier\n1;7;ORD;UA\n")
    for cells in ("UA,ORD,7,1", "UA ORD 7 1", "cells.csv"):
        assert json.loads(run(f"predict m.npz {cells} --json").out)["predictions"] == expected
    info = json.loads(run(f"info {table} --json").out)
    assert info["nnz"] == 14_775 and info["memory"] > 0 and "tree" in info["plan"]


def test_indices_count_as_in_the_fitted_file(run):
    run("convert k.npy k.tns")
    assert "base     1" in run("info k.tns").out
    run("fit k.tns -r 1 -o m.npz --report m.html")
    assert float(run("predict m.npz 2,3,2").out) == pytest.approx(12)
    assert list(map(float, run("predict m.npz k.tns").out.split())) == pytest.approx(K.ravel())
    assert "no label '0'" in run("predict m.npz 0,1,1", 1).err
    run("convert m.npz m.ktensor")
    assert "18.708" in run("show m.ktensor").out and run("report m.ktensor -o r.html").out == "r.html\n"


def test_generate_rank_and_the_methods(run, tmp_path):
    run("generate x.zarr --shape 30x20x25 --rank 2 --noise 0.01 --truth truth.npz")
    for options in (
        "",
        "--passes 6",
        "--method paracomp --replica 15",
        "--method gauss-newton",
        "--no-accelerate --starts 2",
    ):
        run(f"fit x.zarr -r 2 -o m.npz {options}")
        assert teracp.match(teracp.load_model("m.npz"), teracp.load_model("truth.npz")).score > 0.999
    assert json.loads(run("fit x.zarr -r 2 --init m.npz --fixed 0 --nonneg-modes 1 --json").out)["nonneg"] == [1]
    assert json.loads(run("rank x.zarr --ranks 1-4 --json --plot r.png").out)["best"] == 2
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit k.npy --rank 0", "rank must be at least 1"),
        ("fit k.npy --rank 2.5", "'2.5' is not a valid integer"),
        ("fit none.tns --rank 1", "none.tns"),
        ("fit k.npy --rank 1 -o ./k.npy", "also an input"),
        ("fit k.npy --rank 1 -o no/m.npz", "cannot write"),
        ("fit k.npy --rank 1 --modes a,b", "does not apply"),
        ("fit k.npy --rank 1 --method als --passes 3", "cannot go with"),
        ("fit k.npy --rank 1 --method paracomp --nonneg", "Paracomp cannot honour nonneg"),
        ("show k.npy", "not a teracp model"),
        ("convert k.npy k.xyz", "cannot write"),
    ],
)
def test_a_fault_is_one_line(run, capsys, line, cause):
    assert main(line.split()) != 0
    out, err = capsys.readouterr()
    assert not out and cause in err and err.count("\n") == 1
    assert np.array_equal(np.load("k.npy"), K)


def test_progress_on_a_terminal_and_ctrl_c(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((30, 30, 30)))
    ours, theirs = pytest.importorskip("pty").openpty()
    command = [*TERACP, *["fit", "x.npy", "-r", "5", "--method", "als", "--tol", "0", "--max-iter", "999999", "--json"]]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        screen = b""
        while b"iteration" not in screen:
            screen += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
        fields = json.loads(process.communicate(timeout=60)[0])
    os.close(ours)
    assert process.returncode == 130 and fields["stop_reason"] == "interrupted"
    assert teracp.load_model(tmp_path / "x-interrupted.npz").info.rel_error == fields["rel_error"]


def test_a_small_dense_fit_imports_nothing_heavy():
    code = "import sys, teracp.cli; teracp.cp([[1, 2], [3, 4]], 1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "pandas", "matplotlib", "scipy", "mpi4py"} & set(loaded)


def test_a_fit_from_the_shell_does_not_import_masked_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(24.0).reshape(2, 3, 4))
    code = "import sys, teracp.cli; teracp.cli.main(['fit', 'x.npy', '-r', '1']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split()
    assert "numpy" in loaded and "numpy.ma" not in loaded


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_STEP_NUM_TASKS=1 SLURM_SRUN_COMM_PORT=1 PMIX_RANK=0 PMIX_SERVER_URI4=x",
        "SLURM_STEP_NUM_TASKS=4 SLURM_SRUN_COMM_PORT=1 SLURM_PTY_PORT=1",
        "SLURM_STEP_NUM_TASKS=4 PMIX_RANK=2 PMIX_SERVER_URI4=x PMIX_SERVER_TMPDIR=gone",
        "PMI_RANK=1 PMI_SIZE=2 PMI_FD=999",
        "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4",
        "PMI_RANK=",
    ],
)
def test_one_task_or_inherited_variables_need_no_mpi_and_show_errors(run, monkeypatch, variables):
    monkeypatch.setitem(sys.modules, "teracp.engines.distributed.layout", None)
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert json.loads(run("fit k.npy -r 1 --json").out)["weights"] == pytest.approx([18.70829])
    assert "rank must be at least 1" in run("fit k.npy -r 0", 1).err
    assert "not a teracp model" in run("show k.npy", 1).err


def test_several_tasks_without_mpi_are_told_how_to_run_alone(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "teracp.engines.distributed.layout", None)
    monkeypatch.setattr(os, "isatty", lambda _: False)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setenv("SLURM_SRUN_COMM_PORT", "1")
    assert "--no-mpi" in run("fit k.npy -r 1", 1).err
    run("fit k.npy -r 1 --no-mpi")
