"""``constraints=`` on real MPI ranks."""

from pathlib import Path

from test_mpi import mpiexec, needs_mpi


@needs_mpi
def test_ranks_give_the_serial_constrained_fit():
    done = mpiexec(3, "-m", "mpi4py", Path(__file__).parent / "shapes_on_ranks.py")
    assert (done.returncode, done.stdout) == (0, "all cases agree\n"), done.stderr
