"""Each import of the small package below is as new to Numba as one in another process."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

HELPER = """
from numba.extending import intrinsic

@intrinsic
def offset(_, x):
    return x(x), lambda context, builder, signature, args: builder.fadd(args[0], args[0].type({offset}))
"""
KERNELS = """
from teracp.machine.simd import kernel
from toy_constants import SIGN
from toy_helper import offset

def times(factor):
    @kernel
    def multiply(x):
        return SIGN * offset(factor * x)
    return multiply
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))

    def fresh(offset=0.0, sign=1):
        sources = {"toy_helper": HELPER.format(offset=offset), "toy_constants": f"SIGN = {sign}", "toy": KERNELS}
        for name, text in sources.items():
            (tmp_path / f"{name}.py").write_text(text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("toy").times

    return fresh


def files(folder):
    return sorted(path for path in (folder / "cache").rglob("*") if path.is_file())


def test_each_variant_has_one_file_and_is_loaded_from_it(fresh, tmp_path):
    for hits in (0, 2):
        for factor in (8, 32):
            multiply = fresh()(factor)
            assert (multiply(1.0), multiply(np.float32(2))) == (factor, 2 * factor)
            assert multiply.stats.cache_hits.total() == hits
    assert len(files(tmp_path)) == 4


def test_a_change_in_another_module_is_noticed(fresh, tmp_path):
    assert [fresh(**change)(2)(1.0) for change in ({}, {"offset": 5.0}, {"sign": -1})] == [2, 7, -2]
    assert len(files(tmp_path)) == 1


@pytest.mark.parametrize("damage", ["swapped", "cut short", "flipped"])
def test_a_damaged_file_is_compiled_anew(fresh, tmp_path, damage):
    assert [fresh()(factor)(1.0) for factor in (8, 32)] == [8, 32]
    contents = [path.read_bytes() for path in files(tmp_path)]
    for path, own, other in zip(files(tmp_path), contents, contents[::-1]):
        flipped = own[:999] + bytes([own[999] ^ 1]) + own[1000:]
        path.write_bytes({"swapped": other, "cut short": own[:999], "flipped": flipped}[damage])
    for hits in (0, 1):
        multiply = fresh()(8)
        assert multiply(1.0) == 8 and multiply.stats.cache_hits.total() == hits


def test_a_failed_write_after_an_upgrade_costs_only_time(fresh, tmp_path):
    resource = pytest.importorskip("resource")
    assert fresh()(8)(1.0) == 8
    multiply, limits = fresh(offset=1.0)(8), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        result = multiply(1.0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == fresh(offset=1.0)(8)(1.0) == 9 and len(files(tmp_path)) == 1


RUN = """
import toy
from teracp.machine import simd
{edit}
multiply = toy.times(8)
print(multiply(1.0), multiply.stats.cache_hits.total())
"""


def test_another_process_loads_the_kernel_unless_simd_has_changed(fresh, tmp_path):
    assert fresh()(8)(1.0) == 8
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for edit, hits in (("", 1), ("simd.LINE = 128", 0)):
        command = [sys.executable, "-c", RUN.format(edit=edit)]
        assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == f"8.0 {hits}\n"


FITS = """
import sys, numpy as np, teracp
X = teracp.SparseTensor(np.random.default_rng(0).integers(30, size=(900, 3)), np.ones(900))
print([teracp.cp(X, 3, **options).weights for options in ({}, {"nonneg": True}, {"loss": "poisson"})])
print("numba.np.linalg" in sys.modules)
"""


def test_stored_kernels_run_without_the_compiler_being_set_up():
    first, second = (subprocess.check_output([sys.executable, "-c", FITS], text=True).splitlines() for _ in range(2))
    assert second == [first[0], "False"]
