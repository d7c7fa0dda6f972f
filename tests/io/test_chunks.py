"""Chunks and text larger than memory, against a dictionary and against SparseTensor in memory."""

import collections
import errno
import gc
import gzip
import os
import resource
import shutil
import tempfile
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import teracp
from teracp.cli import main
from teracp.core import sealed
from teracp.core.axes import Axes
from teracp.io import sorter
from teracp.io.chunks import write_chunks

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


@settings(max_examples=60, deadline=None, derandomize=True)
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
