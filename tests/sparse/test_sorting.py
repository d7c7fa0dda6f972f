"""The compiled sort against plain references, and reading runs of a tensor."""

import collections
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import teracp
from teracp.core import inspection, radix, sealed, sorting
from teracp.machine.threads import Threads

LENGTHS = st.sampled_from([1, 2, 5, 300, 2**16, 2**22, 2**31, 2**32, 2**63 - 1])


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(sorting, "COMPILED_ENTRIES", 40)
    monkeypatch.setattr(radix, "HEAVY", 500)


def cells(shape, count, skew):
    """With repeats. The more ``skew``, the more of them share their leading bits."""
    rng = np.random.default_rng(count)
    coords = rng.integers(shape, size=(count, len(shape))) >> rng.integers(skew + 1, size=(count, 1))
    coords[0] = np.array(shape) - 1
    return coords[rng.integers(count, size=count)]


@settings(max_examples=80)
@given(
    shape=st.lists(LENGTHS, min_size=2, max_size=5),
    count=st.sampled_from([40, 333, 3000]),
    skew=st.sampled_from([0, 8, 62]),
    absent=st.sampled_from(["zero", "missing"]),
    threads=st.integers(1, 3),
)
def test_the_compiled_sort_gives_what_a_dictionary_does(compiled, shape, count, skew, absent, threads):
    coords, values = cells(shape, count, skew), np.random.default_rng(0).integers(-2, 3, count)
    with Threads(threads) as pool:
        assert np.array_equal(sorting.sort_order(list(coords.T), shape, pool), np.lexsort(coords.T[::-1]))
    sums = collections.Counter()
    for cell, value in zip(map(tuple, coords.tolist()), values.tolist()):
        sums[cell] += value
    X = teracp.SparseTensor(coords, values, shape, absent=absent)
    expected = sorted(item for item in sums.items() if item[1] or absent == "missing")
    assert list(zip(map(tuple, X.coords.tolist()), X.values.tolist())) == expected


def test_the_compiled_sort_takes_any_layout_and_refuses_what_is_not_finite(compiled):
    coords, values = cells((9, 200, 7), 500, 2), np.random.default_rng(0).random(1000, np.float32)[::2]
    expected = np.zeros((9, 200, 7))
    np.add.at(expected, tuple(coords.T), values)
    X = teracp.SparseTensor(np.asfortranarray(coords.astype(">i8")), values, expected.shape)
    assert X.dtype == np.float32 and np.array_equal(X.to_dense(), expected.astype(np.float32))
    with pytest.raises(ValueError, match="is infinite"):
        teracp.SparseTensor(coords, np.full(500, 3e38, np.float32))


def test_a_small_tensor_needs_no_compiler():
    code = "import sys, teracp, numpy as np; teracp.SparseTensor(np.ones((500_000, 3), int), np.ones(500_000))"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'numba' not in sys.modules"], check=True)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(sealed, "COPIED_BYTES", 0)
    monkeypatch.setattr(inspection, "PIECE_INDICES", 300)
    X = teracp.SparseTensor(cells((50, 60, 70), 3000, 0), np.geomspace(1e-200, 1e-300, 3000))
    teracp.save(X, tmp_path / "x.tcs")
    return X, tmp_path / "x.tcs"


def test_runs_of_a_mapped_tensor_are_those_in_memory(stored):
    X, path = stored
    mapped = teracp.load(path)
    assert (mapped.file, X.file) == (path, None) and mapped.checksum == X.checksum
    assert mapped.norm() == X.norm() == pytest.approx(1e-200 * np.linalg.norm(X.values * 1e200), abs=0)
    teracp.save(np.ones((2, 2)), path)
    for tensor in (X, mapped, teracp.load(mapped, absent="missing")):
        with ThreadPoolExecutor(3) as pool:
            starts = range(0, X.nnz + 100, 100)
            coords, values = map(np.concatenate, zip(*pool.map(tensor.run, starts, [start + 100 for start in starts])))
        assert np.array_equal(coords, X.coords) and np.array_equal(values, X.values)
        for index in (np.int32, np.int64):
            out = np.zeros((20, 3), index), np.zeros(20)
            assert len(tensor.run(7, 17, out)[0]) == 10
            assert np.array_equal(out[0][:10], X.coords[7:17]) and np.array_equal(out[1][:10], X.values[7:17])


def test_cells_out_of_order_between_two_pieces_are_noticed(stored):
    X, path = stored
    path.write_bytes(path.read_bytes().replace(X.coords[99:101].tobytes(), X.coords[[100, 99]].tobytes()))
    with pytest.raises(ValueError, match="not sorted"):
        teracp.load(path)
