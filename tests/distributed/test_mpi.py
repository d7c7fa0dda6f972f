"""Real MPI ranks, on this machine."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
from processes import MPIEXEC, mpiexec, needs_mpi

import teracp


@needs_mpi
@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 8])
def test_ranks_give_the_serial_result(ranks, tmp_path):
    done = mpiexec(ranks, "-m", "mpi4py", Path(__file__).parent / "on_ranks.py", tmp_path)
    assert (done.returncode, done.stdout) == (0, "all cases agree\n"), done.stderr


@needs_mpi
def test_the_set_up_is_shared_out_and_messages_go_in_pieces(tmp_path):
    done = mpiexec(4, "-m", "mpi4py", Path(__file__).parent / "set_up_on_ranks.py", tmp_path)
    assert (done.returncode, done.stdout) == (0, "all cases agree\n"), done.stderr


@needs_mpi
def test_a_partition_of_format_version_1_still_serves(tmp_path):
    X, stored = reference.sparse(reference.K), Path(__file__).parent.parent / "io" / "version1" / "partition.npz"
    teracp.save(X, tmp_path / "x.tcs")
    done = mpiexec(2, "-m", "teracp", "fit", tmp_path / "x.tcs", "-r", 1, "--partition", stored, "--json")
    fields = json.loads(done.stdout)
    assert fields["fit"] == pytest.approx(teracp.cp(X, 1).info.fit, abs=1e-5)
    assert fields["bytes_folded"] == teracp.Partition.load(stored).report["volume"] * 8


@needs_mpi
def test_ranks_give_the_serial_constrained_fit():
    done = mpiexec(3, "-m", "mpi4py", Path(__file__).parent / "shapes_on_ranks.py")
    assert (done.returncode, done.stdout) == (0, "all cases agree\n"), done.stderr


@needs_mpi
def test_ranks_with_a_cuda_card_each_give_the_serial_result(cupy, tmp_path):
    done = mpiexec(3, "-m", "mpi4py", Path(__file__).parent / "on_ranks.py", tmp_path, "cuda")
    assert (done.returncode, done.stdout) == (0, "all cases agree\n"), done.stderr


@needs_mpi
def test_the_command_line(flights, flights_file, tmp_path):
    table = [flights_file, "--modes", ",".join(flights.modes), "--value", "flights"]
    command = [sys.executable, "-m", "teracp", "partition", *table, "--parts", "2", "--method", "hypergraph"]
    report = json.loads(subprocess.check_output([*command, "-o", tmp_path / "p.npz", "--json"]))
    done = mpiexec(
        2, "-m", "teracp", "fit", *table, "-r", 8, "--partition", tmp_path / "p.npz", "--json", "-o", tmp_path / "m"
    )
    fields = json.loads(done.stdout)
    assert fields["fit"] == pytest.approx(teracp.cp(flights, 8).info.fit, abs=1e-5)
    assert fields["bytes_folded"] == report["volume"] * 8 * 8
    assert teracp.load_model(tmp_path / "m").top(1)["label"][0] == "DL"


@needs_mpi
@pytest.mark.parametrize(("rank", "cause"), [(1, "line 600001: expected"), (0, "rank must be at least 1")])
def test_bad_input_ends_the_job_with_one_message(rank, cause, tmp_path):
    (tmp_path / "x.tns").write_text("1 1 1 1\n" * 600_000 + "1 x 1 1\n")
    done = mpiexec(3, "-m", "teracp", "fit", tmp_path / "x.tns", "-r", rank, "-o", tmp_path / "m.npz")
    assert done.returncode and done.stderr.count("teracp: error") == 1 and cause in done.stderr
    assert "Traceback" not in done.stderr and [path.name for path in tmp_path.iterdir()] == ["x.tns"]


def each(folder, line):
    """Run a command line on two processes. In it, $N is the process's number."""
    script = (
        f"N=${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}}; teracp() {{ {shlex.quote(sys.executable)} -m teracp $@; }}; {line}"
    )
    command = [MPIEXEC, "-n", "2", "sh", "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL)


@pytest.fixture
def parts(tmp_path):
    for number in range(2):
        tensor = teracp.SparseTensor([[0, 0], [0, 1]], np.array([3, 4]) * (number + 1))
        (tmp_path / str(number)).mkdir()
        teracp.save(tensor, tmp_path / f"part{number}.tcs")
        teracp.save(tensor, tmp_path / str(number) / "x.tcs")
    return tmp_path


@needs_mpi
@pytest.mark.parametrize(
    ("line", "causes"),
    [
        ("teracp fit part$N.tcs -r 1 -o m$N.npz", ["file (", "part1.tcs' on process 1", "output (", "--no-mpi"]),
        ("teracp fit part0.tcs -r 1 --seed $N --base $N -o m.npz", ["seed (0 on process 0, 1 on process 1)", "base ("]),
        ("cd $N; teracp fit x.tcs -r 1", ["file ("]),
        ("teracp fit part$((N * 2)).tcs -r 1", ["rank 1", "part2.tcs' does not exist"]),
        ("teracp info part$((N * 2)).tcs", ["part2.tcs' does not exist"]),
    ],
)
def test_different_requests_are_not_joined_and_no_error_is_hidden(parts, line, causes):
    done = each(parts, line)
    assert done.returncode and done.stderr.count("teracp: error") == 1 and not list(parts.glob("*.npz"))
    assert all(cause in done.stderr for cause in causes), done.stderr


@needs_mpi
def test_processes_can_run_alone(parts):
    assert each(parts, "teracp fit part$N.tcs -r 1 -o m$N.npz --no-mpi").returncode == 0
    assert [teracp.load_model(parts / f"m{n}.npz").weights[0] for n in range(2)] == pytest.approx([5, 10])


@needs_mpi
def test_srun_without_its_mpi_option_is_told_so(parts):
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_SRUN_COMM_PORT": "1"}
    command = [sys.executable, "-m", "teracp", "fit", parts / "part0.tcs", "-r", "1"]
    done = subprocess.run(command, env=os.environ | slurm, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode and "2 processes were started, but MPI sees 1" in done.stderr and "--mpi=pmix" in done.stderr


FAILING = """
import os, sys, teracp
from mpi4py import MPI
from teracp.machine.progress import Progress
def step(self, iteration, error):
    if iteration == 3 and MPI.COMM_WORLD.rank == 1:
        os.kill(os.getpid(), 9) if sys.argv[1] == "killed" else 1 / 0
Progress.step = step
teracp.cp(teracp.SparseTensor([[0, 0], [1, 1]], [1, 2]), 1, comm=MPI.COMM_WORLD, tol=0)
print("finished")
"""


@needs_mpi
@pytest.mark.parametrize("how", ["raised", "killed"])
def test_one_failing_rank_ends_them_all(how):
    done = mpiexec(2, "-c", FAILING, how)
    assert done.returncode and "finished" not in done.stdout
    assert how == "killed" or "error on rank 1: division by zero" in done.stderr
