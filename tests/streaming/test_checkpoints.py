import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from reference import K, Lazy, on, true_error

import teracp
from teracp.core.source import Source
from teracp.engines.resources import Resources
from teracp.engines.streamed.checkpoint import Checkpoint
from teracp.engines.streamed.plan import plan
from teracp.engines.streamed.scan import Scanner, Stopped
from teracp.gallery import planted
from teracp.machine.checksum import checksum
from teracp.machine.monitor import Monitor
from teracp.machine.progress import Progress
from teracp.machine.threads import Threads

STREAMED = teracp.Streamed()
PARACOMP = teracp.Paracomp(replica=12, block=20)
OTHER_DATA = r"other data or settings \(contents"
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("device")]


@pytest.mark.parametrize("method", [STREAMED, PARACOMP])
def test_a_failed_read_is_named_and_the_fit_resumes(method, tmp_path):
    X = planted((90, 80, 70), 3, noise=0.01)[...]
    options = {"method": method, "memory": "10MB", "threads": 2, "checkpoint": tmp_path / "c"}
    whole = Lazy(X)
    expected = teracp.cp(whole, 3, **options | {"checkpoint": None})
    with pytest.raises(OSError, match=r"block \[\d+:\d+, .*the disk is gone"):
        teracp.cp(Lazy(X, fail_after=1.6 * X.size), 3, **options)
    rest = Lazy(X)
    assert np.array_equal(teracp.cp(rest, 3, **options).to_dense(), expected.to_dense())
    # What was done is not done again, but every entry is read once: nothing less could show an edit.
    assert rest.entries < max(whole.entries - 1.4 * X.size, 1.01 * X.size)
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


@pytest.mark.parametrize("method", [STREAMED, teracp.Streamed(passes=2), PARACOMP])
@pytest.mark.parametrize("stop", [0.6, 1.6, None], ids=["in the first pass", "in the second", "finished"])
def test_an_edit_of_one_cell_is_refused_and_nothing_is_lost(method, stop, tmp_path):
    X = planted((50, 45, 40), 2, noise=0.01)[...]
    memory = "4MB" if method is PARACOMP else "3MB"  # so little that there are many blocks
    options = {"method": method, "memory": memory, "threads": 1, "checkpoint": tmp_path / "c"}
    expected = teracp.cp(Lazy(X), 2, **options | {"checkpoint": None if stop else tmp_path / "c"})
    if stop:
        with pytest.raises(OSError, match="the disk is gone"):
            teracp.cp(Lazy(X, fail_after=stop * X.size), 2, **options)
    edited, before = X.copy(), (tmp_path / "c").read_bytes()
    edited[7, 8, 9] += 1e-6
    with pytest.raises(ValueError, match=OTHER_DATA):
        teracp.cp(Lazy(edited), 2, **options)
    assert (tmp_path / "c").read_bytes() == before and os.listdir(tmp_path) == ["c"]
    rest = Lazy(X)
    assert np.array_equal(teracp.cp(rest, 2, **options).to_dense(), expected.to_dense())
    assert rest.entries < (expected.info.passes + 0.01 if stop else 1.01) * X.size


def test_another_variable_of_one_file_is_refused(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for seed, name in enumerate("ab"):
            file[name] = np.pad(planted((4, 4, 4), 2, seed=seed)[...], 20)
    teracp.cp(teracp.load(tmp_path / "x.h5", variable="a"), 2, checkpoint=tmp_path / "c")
    with pytest.raises(ValueError, match=OTHER_DATA):
        teracp.cp(teracp.load(tmp_path / "x.h5", variable="b"), 2, checkpoint=tmp_path / "c")


def test_an_edit_where_the_data_lives_is_refused(device, tmp_path):
    X = on(device, planted((50, 45, 40), 2, noise=0.01, dtype="f4")[...])
    first, again = (teracp.cp(X, 2, checkpoint=tmp_path / "c") for _ in range(2))
    assert first.info.rel_error == again.info.rel_error
    X[7, 8, 9] = -X[7, 8, 9]
    with pytest.raises(ValueError, match=OTHER_DATA):
        teracp.cp(X, 2, checkpoint=tmp_path / "c")


def test_a_verdict_on_other_data_is_not_repeated(tmp_path):
    X = planted((30, 25, 20), 2)[...]
    gap = X.copy()
    gap[7, 8, 9] = np.nan
    for data, cause in ((gap, "cannot honour missing data"), (X, OTHER_DATA), (gap, "cannot honour missing data")):
        with pytest.raises(ValueError, match=cause):
            teracp.cp(data, 2, method=PARACOMP, checkpoint=tmp_path / "c")


@pytest.mark.cpu_only
@pytest.mark.parametrize("edit", [0, 50])
def test_a_version_1_checkpoint_opens_and_does_not_lie(edit, tmp_path):
    shutil.copy(Path(__file__).parent.parent / "io" / "version1" / "finished.checkpoint", tmp_path / "c")
    X = np.round(planted((24, 20, 22), 2, noise=0.01)[...] * 64) / 64
    X[7, 8, 9] += edit
    model = teracp.cp(Lazy(X), 2, method=STREAMED, threads=1, checkpoint=tmp_path / "c")
    assert model.info.rel_error == pytest.approx(true_error(X, model))
    assert edit or model.info.fit == pytest.approx(0.991867, abs=1e-6)


ONES = np.ones((40, 50, 60))


THREADS = contextlib.ExitStack()


@pytest.fixture(autouse=True)
def threads_end_with_the_test():
    with THREADS:
        yield


def scanner(data, path, **settings):
    source, resources = Source(data), Resources(3_000_000, THREADS.enter_context(Threads(1)), Monitor(Progress(False)))
    return Scanner(source, plan(source, 1, resources.memory, 1), resources, Checkpoint(str(path), settings))


def total(scanner, name="sum", region=None):
    return float(scanner.scan("add", lambda block, _: [(name, None, block.sum())], {name: ()}, [], region)[name])


def confirmed_total(data, path, name="sum", **settings):
    own = scanner(data, path, **settings)
    return own.confirmed(lambda: total(own, name))


@pytest.mark.cpu_only
def test_new_settings_that_are_none_and_other_sums_are_no_obstacle(tmp_path):
    assert confirmed_total(ONES, tmp_path / "c") == ONES.size
    assert confirmed_total(ONES, tmp_path / "c", "another sum", loss=None) == ONES.size
    with pytest.raises(ValueError, match=r"other data or settings \(loss"):
        confirmed_total(ONES, tmp_path / "c", loss="poisson")


@pytest.mark.cpu_only
@pytest.mark.parametrize(("edit", "reads"), [(0, 1), (1, 3)])
def test_version_1_sums_are_recalled_if_the_sketch_repeats(edit, reads, tmp_path):
    def fit(data):
        own = scanner(data, tmp_path / "c")

        def three_passes():
            own.scan("sketch", lambda block, _: [("sum", None, block.sum())], {"sum": ()}, [])
            return total(own) + total(own)

        return own.confirmed(three_passes)

    fit(ONES)
    with zipfile.ZipFile(tmp_path / "c") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["header.json"]) | {"version": 1}
    del header["ledger"]
    for entry in header["passes"]:
        del entry["checksum"]
    with zipfile.ZipFile(tmp_path / "c", "w") as archive:
        for name, content in (members | {"header.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    X = ONES.copy()
    X[7, 8, 9] += edit
    source = Lazy(X)
    assert fit(source) == 2 * X.sum() and round(source.entries / X.size) == reads


@pytest.mark.cpu_only
def test_the_sums_of_a_region_are_not_recalled_unchecked(tmp_path):
    X, region = ONES.copy(), (slice(5, 10),) * 3
    assert total(scanner(X, tmp_path / "c"), region=region) == 125
    X[7, 8, 9] = 2
    again = scanner(X, tmp_path / "c")
    assert again.confirmed(lambda: total(again, region=region)) == 126


@pytest.mark.cpu_only
def test_an_edit_between_passes_is_refused(tmp_path):
    X = ONES.copy()
    own = scanner(X, tmp_path / "c")
    total(own)
    X[7, 8, 9] = 2
    with pytest.raises(ValueError, match="the data changed during the fit"):
        own.confirmed(lambda: total(own))


@pytest.mark.cpu_only
def test_two_jobs_on_one_file_do_not_take_each_others_sums(tmp_path):
    confirmed_total(ONES, tmp_path / "c")
    confirmed_total(2 * ONES, tmp_path / "theirs")
    own = scanner(ONES, tmp_path / "c")
    shutil.copy(tmp_path / "theirs", tmp_path / "c")
    assert own.confirmed(lambda: total(own)) == ONES.size


@pytest.mark.cpu_only
def test_ctrl_c_gives_no_result_that_is_unchecked(tmp_path):
    confirmed_total(ONES, tmp_path / "c")
    own = scanner(ONES, tmp_path / "c")

    def fit():
        so_far = total(own)
        own.resources.monitor.signalled = True
        with pytest.raises(Stopped):
            total(own)
        return so_far

    with pytest.raises(KeyboardInterrupt):
        own.confirmed(fit)


@pytest.mark.cpu_only
def test_a_flipped_byte_is_refused_or_harmless(tmp_path):
    X = ONES[:4, :4, :4]
    confirmed_total(X, tmp_path / "c")
    sound = (tmp_path / "c").read_bytes()
    for place in range(len(sound)):
        (tmp_path / "c").write_bytes(sound[:place] + bytes([sound[place] ^ 0x41]) + sound[place + 1 :])
        try:
            assert confirmed_total(X, tmp_path / "c") == 64
        except ValueError as error:
            assert "is damaged" in str(error)


@pytest.mark.cpu_only
def test_the_checksum_goes_by_entries_and_not_by_strides():
    X = np.random.default_rng(0).random((3, 400, 500))
    assert checksum([X]) == checksum([np.asfortranarray(X)]) != checksum([X[::-1]])
