"""What only the GPU path does. The engine and solver suites also run there, by the ``device`` fixture."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from reference import K, Lazy, dense_mttkrp, random_factors, sparse, true_error

import teracp
from teracp.cli import main
from teracp.core.seams import Layout
from teracp.engines.gpu.card import opened
from teracp.gallery import planted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NOISY = planted((60, 50, 70), 3, noise=0.01)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("method", [None, teracp.ALS(), teracp.Streamed(), teracp.Paracomp(replica=12, block=25)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_a_cupy_array_is_fitted_on_its_card(cupy, order, method, dtype):
    X = np.asarray(100 * NOISY[...], dtype, order=order)
    placed = cupy.asarray(X)
    model, expected = (teracp.cp(data, 3, method=method) for data in (placed, X))
    assert model.info.device == f"cuda:{placed.device.id}" and f"on cuda:{placed.device.id}" in repr(model)
    assert isinstance(model.factors[0], np.ndarray) and model.factors[0].dtype == expected.factors[0].dtype
    assert teracp.match(model, expected).score > 0.9999
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=1e-4)
    assert np.array_equal(placed.get(), X)


def test_other_calls_take_cupy_arrays(cupy):
    X, factors = NOISY[:9, :8, :7], random_factors((9, 8, 7), 2)
    placed, given = cupy.asarray(X), [cupy.asarray(factor) for factor in factors]
    np.testing.assert_allclose(teracp.mttkrp(placed, given, 1).get(), dense_mttkrp(X, factors, 1))
    np.testing.assert_allclose(teracp.ttv(placed, given[1][:, 0], 1).get(), np.tensordot(X, factors[1][:, 0], (1, 0)))
    model = teracp.cp(placed, 2, init=(cupy.ones(2), given), device="cpu")
    assert model.info.device == "cpu" and model.info.fit == teracp.cp(X, 2, init=(None, factors)).info.fit
    np.testing.assert_allclose(model.transform(placed), model.transform(X), atol=1e-9)
    np.testing.assert_allclose(model.residuals(placed), model.residuals(X))
    choice = teracp.select_rank(placed, [2, 3, 4])
    assert choice.best == 3 and choice.models[3].info.device != "cpu"
    listed = teracp.SparseTensor(cupy.asarray(np.eye(2, dtype=int)), cupy.ones(2))
    assert listed.to_dense().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("method", [None, teracp.Streamed()])
def test_gaps_in_a_cupy_array_are_left_as_they_are(cupy, order, method):
    X = np.array(K, order=order)
    X[1, 2, 0] = np.nan
    placed = cupy.asarray(X)
    assert teracp.cp(placed, 1, method=method).predict([[1, 2, 0]]) == pytest.approx(6)
    assert np.isnan(placed.get()[1, 2, 0])


@pytest.mark.parametrize("method", [None, teracp.Streamed(), teracp.Paracomp(replica=12)])
def test_planted_blocks_are_made_on_the_card(cupy, method):
    source = planted(NOISY.shape, 3, noise=0.01, device="cuda")
    np.testing.assert_allclose(source[3:20, :, 5:].get(), NOISY[3:20, :, 5:], atol=1e-7)
    model = teracp.cp(source, 3, method=method)
    assert model.info.device != "cpu" and teracp.match(model, NOISY.model()).score > 0.999


def test_the_command_line(cupy, tmp_path, capsys):
    teracp.save(NOISY, tmp_path / "x.npy")
    assert main(["fit", str(tmp_path / "x.npy"), "-r", "3", "--device", "CUDA", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["device"].startswith("cuda:")


def test_what_a_gpu_cannot_do_is_refused(cupy):
    for options, cause in (
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "there is no cuda:99"),
        ({"device": "cuda", "method": teracp.ALS("csf")}, "csf engine is for the CPU"),
        ({"device": "cuda", "memory": 100}, "on the GPU needs .* of memory"),
    ):
        with pytest.raises(ValueError, match=cause):
            teracp.cp(sparse(K), 1, **options)


class Foreign:
    """Another library's array on the card."""

    def __init__(self, array):
        self._array, self.dtype = array, "theirs"

    def __dlpack_device__(self):
        return 2, self._array.device.id

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


def test_dlpack_arrays_stay_on_their_card(cupy):
    model = teracp.cp(Foreign(cupy.asarray(K)), 1)
    assert model.info.device != "cpu" and model.weights == pytest.approx(18.70829)


@pytest.mark.parametrize(
    ("hide", "cause"),
    [("sys.modules['cupy'] = None", 'pip install "teracp[cuda]"'), ("import cupy", "needs an NVIDIA GPU")],
    ids=["no CuPy", "no card"],
)
def test_there_is_no_silent_fall_back(cupy, hide, cause, tmp_path):
    np.save(tmp_path / "x.npy", K)
    code = f"import sys; {hide}; from teracp.cli import main; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, "fit", tmp_path / "x.npy", "-r", "1", "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode and cause in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("kind", [np.asarray, sparse, lambda X: np.where(X > 1, np.nan, X)])
@pytest.mark.parametrize("options", [{}, {"nonneg": True, "ridge": 0.1}])
def test_a_sweep_reads_back_only_its_error_and_one_flag(stand_in, kind, options):
    X, counts = kind(np.random.default_rng(0).standard_normal((20, 30, 10))), []
    for sweeps in (1, 50, 60):  # the first sorts a sparse tensor, and the others ease a ridge in alike
        before = np.array([stand_in.machine.reads, stand_in.machine.numbers_read])
        teracp.cp(X, 4, method=teracp.ALS(), init="random", tol=0, max_iter=sweeps, device="cuda", **options)
        counts.append([stand_in.machine.reads, stand_in.machine.numbers_read] - before)
    assert (counts[2] - counts[1]).tolist() == [10, 20]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("method", [None, teracp.ALS(), teracp.GaussNewton()])
def test_the_tensor_is_not_copied_on_the_card(stand_in, order, method):
    X = stand_in.asarray(np.asarray(planted((150, 160, 170), 5, noise=0.1), order=order))
    teracp.cp(X, 5, method=method, max_iter=4)
    assert stand_in.machine.peak < 1.25 * X.nbytes


@pytest.mark.parametrize("hidden", [False, True], ids=["known to be full", "found to be full"])
def test_data_larger_than_the_card_streams_through_pinned_buffers(stand_in, hidden):
    truth = planted((200, 200, 200), 3, noise=0.01)
    X, machine = truth[...], stand_in.machine
    machine.capacity, machine.hidden = (10**9, 10**9 - X.nbytes * 0.7) if hidden else (X.nbytes // 2, 0)
    model = teracp.cp(X, 3, device="cuda", threads=1 if hidden else 2)
    assert model.info.method == "Streamed" and truth.mse(model) < 1e-7
    assert len(machine.copy_streams) > 1 and machine.cards_used == {1}


def test_a_full_card_is_a_refusal(stand_in):
    stand_in.machine.hidden = stand_in.machine.capacity - 2_000_000
    with pytest.raises(ValueError, match=r"GPU's memory is too small.* allocating [\d,]+ bytes"):
        teracp.cp(Lazy(NOISY), 30, method=teracp.ALS(), device="cuda")


@pytest.mark.parametrize("absent", ["zero", "missing"])
@pytest.mark.parametrize("shape", [(50, 60, 70), (40_000, 9, 30_000), (300,) * 6])
def test_the_memory_that_a_refusal_names_is_enough(stand_in, shape, absent):
    rng, budget = np.random.default_rng(0), "1kB"
    X = teracp.SparseTensor(rng.integers(shape, size=(100_000, len(shape))), rng.random(100_000), shape, absent=absent)
    with pytest.raises(ValueError, match="needs") as refusal:
        teracp.cp(X, 6, device="cuda", memory=budget)
    budget = str(refusal.value).split("needs ")[1].split(" of")[0]
    teracp.cp(X, 6, device="cuda", memory=budget, max_iter=2)
    assert stand_in.machine.peak <= teracp.machine.memory.budget(budget)


class Task(Layout):
    """The first of four processes, each of which calls its card number 0."""

    size = 4

    def __init__(self, uuids):
        self._uuids = uuids

    def each(self, value):
        return [value, *self._uuids] if isinstance(value, bytes) else [value] * self.size


@pytest.mark.parametrize("sharers", [1, 2, 4])
def test_a_card_is_shared_only_among_those_who_have_its_uuid(stand_in, sharers):
    others = [stand_in.machine.uuids[0]] * (sharers - 1) + [b"another card's id"] * (4 - sharers)
    with opened("cuda", K, None, Task(others)) as card:
        assert card.number == 0 and card.memory == int(0.9 * stand_in.machine.capacity / sharers)


def test_a_pool_limit_counts_what_the_pool_holds(stand_in):
    held, stand_in.machine.pool_limit = stand_in.asarray(np.ones(100_000)), 1_000_000
    with opened("cuda", held, None, Layout()) as card:
        assert card.memory == 0.9 * 200_000


def test_pinned_memory_is_no_more_than_the_blocks_in_flight(stand_in):
    X = planted((200, 190, 180), 2)
    teracp.cp(X, 2, method=teracp.Paracomp(replica=12, block=100), device="cuda")
    assert max(map(len, stand_in.machine.pinned)) == 8 * 100**3
    assert stand_in.machine.staged < 8 * 12 * 180  # none of the replicas' matrices


def test_tf32_is_refused(stand_in):
    stand_in.machine.tf32 = True
    with pytest.raises(ValueError, match="TF32"):
        teracp.cp(K.astype("f4"), 1, device="cuda")


def test_the_named_card_is_used(stand_in):
    assert teracp.cp(NOISY, 3, method=teracp.Streamed(), device="cuda:0").info.device == "cuda:0"
    assert stand_in.machine.cards_used == {0}
    with pytest.raises(ValueError, match="the data is on cuda:1, and device is cuda:0"):
        teracp.cp(stand_in.asarray(K), 1, device="cuda:0")


def test_the_stand_in_refuses_mix_ups(stand_in):
    placed = stand_in.asarray(K)
    for mistake in (lambda: placed + K, lambda: K @ placed, lambda: np.array(placed), lambda: placed[np.arange(2)]):
        with pytest.raises((TypeError, AssertionError)):
            mistake()
    with stand_in.Device(0), pytest.raises(RuntimeError, match="another card"):
        placed.sum()


COMPILE = """
import inspect, json, sys, cupy, numpy as np
from cuda.core import Program, ProgramOptions
from cuda.pathfinder import find_nvidia_header_directory
from cupyx.jit import _compile, _cuda_types as types
from teracp.engines.gpu import kernels
own = cupy.__path__[0] + "/_core/include"
folders = [own, f"{own}/cupy/_cccl/libcudacxx", f"{own}/cupy/_cccl/thrust", find_nvidia_header_directory("cudart")]
options = ProgramOptions(
    arch="sm_90", std="c++17", include_path=folders, define_macro="CUPY_JIT_MODE",
    device_as_default_execution_space=True
)
headers = "".join(f"#include <cupy/{name}>\\n" for name in ("complex.cuh", "carray.cuh", "math_constants.h"))
for name, constants, given in json.loads(sys.argv[1]):
    launch = getattr(kernels, name)(**dict(constants))
    function = inspect.getclosurevars(launch).nonlocals["kernel"].__wrapped__
    for small in (True, False):  # arrays of under 2^31 bytes, and larger
        kinds = [types.CArray(kind, 1, True, small) if ndim else types.Scalar(np.dtype(kind)) for kind, ndim in given]
        cuda = _compile.transpile(function, ['extern "C"', "__global__"], "cuda", kinds, types.void)
        binary = Program(headers + cuda.code, "c++", options).compile("cubin").code
        assert binary.startswith(b"\\x7fELF") and name.encode() in binary
    print(name)
"""


def test_the_kernels_compile_for_sm_90(stand_in):
    """With CuPy's own translator and NVRTC, for the types that fits really pass."""
    stand_in.launches.clear()
    for dtype in ("f4", "f8"):
        teracp.cp(sparse(NOISY[:9, :8, :7].astype(dtype)), 2, nonneg=True, max_iter=2, device="cuda")
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", COMPILE, json.dumps(list(stand_in.launches))]
    names = subprocess.check_output(command, text=True)
    assert set(names.split()) == {"sum_runs", "descend_rows"}
