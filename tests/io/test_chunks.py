"""Chunks and text larger than memory, against SparseTensor in memory."""

import errno
import itertools
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import teracp
from teracp.cli import main
from teracp.core import sealed
from teracp.io import tns
from teracp.io.chunks import write_chunks
from teracp.io.spool import Spool
from teracp.machine import disk

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SMALL = 100_000  # bytes, for a few hundred entries
LENGTHS = st.sampled_from([1, 2, 7, 300, 2**31 - 1, 2**31, 2**40, 2**63 - 1])
SHAPES = st.lists(LENGTHS, min_size=2, max_size=5) | st.just([3] * 64)
PATTERNS = ["shuffled", "sorted", "reversed", "one row", "one cell"]


def entries(shape, count, pattern="shuffled", seed=0):
    """With repeats. The values are quarters, whose sums are exact in any order and often zero."""
    rng = np.random.default_rng(seed)
    coords = rng.integers(shape, size=(count, len(shape)))[rng.integers(count, size=count)]
    if pattern in ("one row", "one cell"):
        coords[count // 10 :, : 1 if pattern == "one row" else None] = coords[:1, : 1 if pattern == "one row" else None]
    if pattern in ("sorted", "reversed"):
        coords = coords[np.lexsort(coords.T[::-1])][:: 1 if pattern == "sorted" else -1]
    return coords, rng.integers(-3, 4, count) / 4


def chunked(coords, values, count):
    return zip(np.array_split(coords, count), np.array_split(values, count))


def assert_same(got, expected):
    assert (got.shape, got.absent, got.dtype) == (expected.shape, expected.absent, expected.dtype)
    assert np.array_equal(got.coords, expected.coords) and np.array_equal(got.values, expected.values)


@settings(max_examples=60)
@given(
    shape=SHAPES,
    count=st.integers(1, 1500),
    pattern=st.sampled_from(PATTERNS),
    pieces=st.sampled_from([1, 3, 40]),
    absent=st.sampled_from(["zero", "missing"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    shape_given=st.booleans(),
    room=st.sampled_from([1, 5, 1000]),
)
def test_chunks_give_the_tensor_in_memory(shape, count, pattern, pieces, absent, dtype, shape_given, room):
    coords, values = entries(shape, count, pattern, count)
    values = np.where((values == 0.75) & (absent == "missing"), np.nan, values).astype(dtype)
    options = {"shape": shape if shape_given else None, "absent": absent}
    expected = teracp.SparseTensor(coords, values, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "x.tcs")
        teracp.save(chunked(coords, values, pieces), path, memory=room * 4000 * (len(shape) + 3), **options)
        assert_same(teracp.load(path), expected)
        if pattern == "sorted":
            write_chunks(chunked(coords, values, pieces), path, expected.axes, absent, memory=3e5, presorted=True)
            assert_same(teracp.load(path), expected)
        assert os.listdir(folder) == ["x.tcs"]


@pytest.fixture
def log(tmp_path):
    """Entries that take many runs in SMALL, their tensor, and an earlier file that a failure must leave alone."""
    coords, values = entries((50, 4000, 2**33), 6000)
    (tmp_path / "x.tcs").write_bytes(b"earlier")
    return coords, values, teracp.SparseTensor(coords, values)


def assert_untouched(folder):
    assert os.listdir(folder) == ["x.tcs"] and (folder / "x.tcs").read_bytes() == b"earlier"
    assert not [link for link in Path("/proc/self/fd").glob("*") if link.resolve().parent == folder]


def test_float32_sums_are_rounded_once(tmp_path):
    coords, values = entries((3, 3), 5000)
    values = (values + np.random.default_rng(0).random(5000)).astype(np.float32)
    coords[::2, 1] = np.arange(2500)
    teracp.save([(coords, values)], tmp_path / "x.tcs", memory=SMALL)
    assert_same(teracp.load(tmp_path / "x.tcs"), teracp.SparseTensor(coords, values))


@pytest.mark.parametrize("name", ["y.tcs", "y.tns.gz"])
def test_a_source_may_use_its_arrays_again(log, tmp_path, name):
    def reused():
        buffers = np.empty((100, 3), np.uint64), np.empty(100)
        for buffers[0][:], buffers[1][:] in chunked(*log[:2], 60):
            yield buffers
            yield [], []

    teracp.save(reused(), tmp_path / name, memory=SMALL)
    assert_same(teracp.load(tmp_path / name), log[2])


def test_names_labels_and_no_entries(tmp_path):
    path = tmp_path / "x.tcs"
    teracp.save([([[1, 0]], [2])], path, modes=["a", "b"], labels=[["p", "q"], None])
    assert teracp.load(path).modes == ("a", "b") and teracp.load(path).labels[0].tolist() == ["p", "q"]
    teracp.save(iter([]), path, shape=(4, 5))
    assert (teracp.load(path).shape, teracp.load(path).nnz) == ((4, 5), 0)
    teracp.save([[[1, 0], [0, 2]], [[0, 0], [3, 0]]], path)  # a dense tensor as lists
    assert teracp.load(path).values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (([[0, 0, -1]], [1]), {}, "entry 6000 has the negative index -1"),
        (([[50, 0, 0]], [1]), {"shape": (50, 4000, 2**33)}, "index 50 is out of range for mode 0"),
        (([[0, 0]], [1]), {}, r"shape \(entries, 3\)"),
        (([[0, 0, 0.5]], [1]), {}, "whole numbers"),
        (([[0, 0, 0]], [1, 2]), {}, "1 coordinates, but values"),
        (([[1, 2, 3]], [np.nan]), {}, r"\(1, 2, 3\) is NaN"),
        (([[1, 2, 3]] * 2, [1e308] * 2), {}, r"\(1, 2, 3\) is infinite"),
        (([[0, 0, 0]], [1j]), {}, "complex"),
        (np.ones((2, 3)), {}, "must be a pair"),
        (([], []), {"modes": ["a", "b"]}, "one distinct name each"),
        (([], []), {"absent": "gone"}, "absent must be"),
        (([], []), {"memory": 100}, "sorting needs .* of memory"),
    ],
)
def test_bad_chunks_are_named_and_lose_nothing(log, tmp_path, last, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        teracp.save(iter([log[:2], last]), tmp_path / "x.tcs", **{"memory": SMALL} | options)
    assert_untouched(tmp_path)


@pytest.mark.parametrize("pieces", [1, 6000])
def test_chunks_that_are_not_sorted_as_was_said_are_refused(log, tmp_path, pieces):
    with pytest.raises(ValueError, match="said to be sorted"):
        write_chunks(chunked(*log[:2], pieces), tmp_path / "x.tcs", log[2].axes, "zero", presorted=True)
    assert_untouched(tmp_path)


@pytest.mark.parametrize("step", ["push", "_take"])
def test_ctrl_c_leaves_nothing(log, tmp_path, monkeypatch, step):
    calls, real = itertools.count(), getattr(Spool, step)

    def interrupted(*arguments):
        if next(calls) == 300:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(Spool, step, interrupted)
    with pytest.raises(KeyboardInterrupt) as _held:  # the traceback keeps every object alive
        teracp.save([log[:2]], tmp_path / "x.tcs", memory=SMALL)
    assert_untouched(tmp_path)


@pytest.mark.parametrize("most", [1000, 50_000, 110_000])
def test_a_write_that_the_disk_refuses_leaves_nothing(log, tmp_path, most):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, before[1]))
    try:
        with pytest.raises(OSError, match=r"x\.tcs"):
            teracp.save([log[:2]], tmp_path / "x.tcs", absent="missing", memory=SMALL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert_untouched(tmp_path)


@pytest.fixture
def small_disk(monkeypatch, tmp_path):
    """A disk of a given size, on which the files that we hold open count."""

    def limited_to(size):
        def free(_):
            links = [link for link in Path("/proc/self/fd").glob("*") if link.resolve().parent == tmp_path]
            return size - sum(link.stat().st_size for link in links)

        monkeypatch.setattr(disk, "free", free)

    return limited_to


@on_linux
@pytest.mark.parametrize("kind", ["tensor", "few chunks", "known size", "endless"])
def test_too_small_a_disk_is_noticed_early(log, tmp_path, small_disk, kind):
    small_disk(50_000)
    endless = (entries((2**40,) * 3, 100, seed=seed) for seed in itertools.count())
    source = {"tensor": log[2], "few chunks": iter([log[:2]]), "endless": endless}.get(kind)
    source = source or teracp.gallery.Events((10**6,) * 3, 10**15)
    with pytest.raises(OSError, match=r"not enough disk space .* is needed") as refusal:
        teracp.save(source, tmp_path / "x.tcs", memory="1GB" if kind == "few chunks" else SMALL)
    assert refusal.value.errno == errno.ENOSPC
    assert_untouched(tmp_path)


@on_linux
def test_repeats_that_would_overflow_the_disk_are_summed_in_time(tmp_path, small_disk):
    coords, values = entries((10**6,) * 3, 1000)
    small_disk(50_000)  # the result takes 12 kB, and all the runs would take 300 kB
    teracp.save(itertools.repeat((coords, values), 20), tmp_path / "x.tcs", memory=SMALL)
    assert_same(teracp.load(tmp_path / "x.tcs"), teracp.SparseTensor(coords, 20 * values))


@pytest.mark.parametrize(("name", "base"), [("x.tns", 1), ("x.tns.gz", 0), ("x.txt.xz", 1)])
def test_text_larger_than_memory(log, tmp_path, monkeypatch, capsys, name, base):
    coords, values, expected = log
    np.savetxt(tmp_path / name, np.column_stack([coords + base, values]), fmt="%d %d %d %g")
    for source, target in ((name, "x.tcs"), ("x.tcs", "back.tns"), ("back.tns", "again.tns")):
        assert main(["convert", f"{tmp_path / source}", f"{tmp_path / target}", f"--memory={SMALL}", "--progress"]) == 0
        assert_same(teracp.load(tmp_path / target), expected)
        assert "converting" in capsys.readouterr().err
    assert teracp.load(tmp_path / "x.tcs").axes.base == base

    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(sealed, "COPIED_BYTES", 0)
    mapped = teracp.load(tmp_path / name, memory=SMALL)
    assert mapped.file.parent == tmp_path / "scratch" and teracp.load(tmp_path / name).file is None
    assert not os.listdir(tmp_path / "scratch")
    assert_same(mapped, expected)
    assert np.array_equal(teracp.load(mapped, absent="missing").run(5, 9)[0], expected.coords[5:9])


def test_a_bad_last_line_loses_nothing(log, tmp_path, capsys):
    folder = tmp_path.parent / f"{tmp_path.name}-text"
    folder.mkdir()
    np.savetxt(folder / "x.tns", np.column_stack(log[:2]), fmt="%d %d %d %g", footer="1 2 x 4", comments="")
    assert main(["convert", str(folder / "x.tns"), str(tmp_path / "x.tcs"), f"--memory={SMALL}"]) == 1
    assert "x.tns, line 6001" in capsys.readouterr().err
    assert_untouched(tmp_path)


@pytest.mark.parametrize("scale", [1, 4, 1e-7, 4e16])
def test_the_compiled_writer_spells_as_python_does(log, tmp_path, monkeypatch, scale):
    X = teracp.SparseTensor(log[0], log[1] * scale + 0, absent="missing")
    teracp.save(X, tmp_path / "plain.tns")
    monkeypatch.setattr(tns, "COMPILED_SPELLING", 0)
    teracp.save(X, tmp_path / "compiled.tns")
    assert (tmp_path / "plain.tns").read_bytes() == (tmp_path / "compiled.tns").read_bytes()


RESIDENT = """
import re, sys, numpy as np, teracp
from teracp.cli import main
def kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
def chunks():
    for seed in range(40):
        yield np.random.default_rng(seed).integers((2, 10**6, 10**6), size=(100_000, 3)), np.ones(100_000)
before = kilobytes("VmRSS")
teracp.save(chunks(), sys.argv[1], memory="40MB")
X = teracp.load(sys.argv[1])
total = sum(X.run(start, start + 10**5)[1].sum() for start in range(0, X.nnz, 10**5))
teracp.save(X, sys.argv[1])
print(total, round(X.norm()), 1024 * (kilobytes("VmHWM") - before))
"""


@on_linux
def test_memory_bounds_writing_opening_and_reading_twice_as_much(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", RESIDENT, tmp_path / "x.tcs"])
    total, norm, added = map(float, output.split())
    assert (total, norm) == (4e6, 2000) and added < 40e6
