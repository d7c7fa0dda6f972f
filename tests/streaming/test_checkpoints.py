import signal
import subprocess
import sys

import numpy as np
import pytest
from reference import K, Lazy

import teracp
from teracp.gallery import planted

STREAMED = teracp.Streamed()
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("device")]


@pytest.mark.parametrize("method", [STREAMED, teracp.Paracomp(replica=12, block=20)])
def test_a_failed_read_is_named_and_the_fit_resumes(method, tmp_path):
    X = planted((90, 80, 70), 3, noise=0.01)[...]
    options = {"method": method, "memory": "10MB", "threads": 2, "checkpoint": tmp_path / "c"}
    whole = Lazy(X)
    expected = teracp.cp(whole, 3, **options | {"checkpoint": None})
    with pytest.raises(OSError, match=r"block \[\d+:\d+, .*the disk is gone"):
        teracp.cp(Lazy(X, fail_after=1.6 * X.size), 3, **options)
    rest = Lazy(X)
    assert np.array_equal(teracp.cp(rest, 3, **options).to_dense(), expected.to_dense())
    assert rest.entries < whole.entries - 1.4 * X.size
    for other, changes, cause in ((X + 1, {}, "contents"), (X, {"seed": 1}, "seed")):
        with pytest.raises(ValueError, match=f"other data or settings .{cause}"):
            teracp.cp(Lazy(other), 3, **options | changes)


KILLED = """
import os, signal, sys, teracp
from teracp.engines.streamed import checkpoint
checkpoint.LEAST_SECONDS = 0
record = checkpoint.Journal.record
def record_and_die(journal, number, question, sums, blocks):
    record(journal, number, question, sums, blocks)
    journal._due = 0
    if number == 1 and blocks > 5:
        os.kill(os.getpid(), signal.SIGKILL)
checkpoint.Journal.record = record_and_die
teracp.cp(teracp.gallery.planted((90, 80, 70), 3, noise=0.01), 3, memory="4MB", checkpoint=sys.argv[1])
"""


@pytest.mark.cpu_only
def test_a_killed_fit_resumes_within_a_pass(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "c"]).returncode == -signal.SIGKILL
    whole, rest = (Lazy(planted((90, 80, 70), 3, noise=0.01)) for _ in range(2))
    expected, resumed = teracp.cp(whole, 3, memory="4MB"), teracp.cp(rest, 3, memory="4MB", checkpoint=tmp_path / "c")
    assert np.array_equal(resumed.to_dense(), expected.to_dense())
    assert 1 < (whole.entries - rest.entries) / 504_000 < 2


def test_another_file_is_never_overwritten_as_a_checkpoint(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a teracp checkpoint"):
        teracp.cp(K, 1, checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
