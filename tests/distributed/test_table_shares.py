"""Under MPI, every process reads some of a table."""

import json

import pytest
from processes import mpiexec, needs_mpi
from tables import log

from teracp.cli import main


@needs_mpi
@pytest.mark.parametrize("more", [[], ["--weight", "amount"]], ids=["sums", "weights"])
def test_a_fit_of_several_files_is_the_serial_one(more, tmp_path, capsys):
    for day in range(3):
        log(seed=day).to_csv(tmp_path / f"{day}.csv", index=False)
    command = ["fit", str(tmp_path / "*.csv"), "--modes", "user,item,when:weekday", "--value", "amount", *more]
    command += ["--absent", "missing", "--aggregate", "sum", "--no-prior", "-r", "1", "--tol", "1e-9", "--json"]
    assert main(command) == 0
    alone = json.loads(capsys.readouterr().out)
    done = mpiexec(2, "-m", "teracp", *command)
    assert done.returncode == 0, done.stderr
    together = json.loads(done.stdout)
    assert (together["shape"], together["nnz"]) == (alone["shape"], alone["nnz"])
    assert together["fit"] == pytest.approx(alone["fit"], abs=1e-4)
