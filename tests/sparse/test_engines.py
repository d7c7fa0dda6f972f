"""Every sparse engine against the plain reference."""

import tracemalloc

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import teracp
from teracp.core.algebra import column_extremes
from teracp.core.seams import Layout, collect
from teracp.core.sorting import sort_order
from teracp.engines.gpu.card import opened
from teracp.engines.resources import Resources
from teracp.engines.sparse import bundles, plan, tree_engine
from teracp.engines.sparse.cells import RowFormat, rows_in_use
from teracp.engines.tree import Node
from teracp.machine.arrays import host
from teracp.machine.monitor import Monitor
from teracp.machine.progress import Progress
from teracp.machine.threads import Threads
from teracp.strategies.listed import local_problem, plan_engine

SCHEMES = ["coo", "csf", "one csf tree", "tree", "any tree", "auto", "cuda"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def gpu_for_its_scheme(request):
    if "cuda" in request.node.name:
        request.getfixturevalue("cupy")


def tensor(shape, count, seed=0, dtype=np.float64):
    """With a row that holds half the entries, and empty rows."""
    rng = np.random.default_rng(seed)
    coords = np.stack([rng.integers(-(-3 * n // 4), size=count) for n in shape], axis=1)
    coords[: count // 2, seed % len(shape)] = 0
    return teracp.SparseTensor(coords, rng.standard_normal(count).astype(dtype), shape)


def random_tree(modes, rng):
    if len(modes) == 1:
        return Node(tuple(modes))
    cuts = np.unique(rng.integers(1, len(modes), size=2))
    return Node(tuple(modes), tuple(random_tree(part.tolist(), rng) for part in np.split(np.array(modes), cuts)))


def check(X, rank, scheme, threads, seed=0):
    rng, order = np.random.default_rng(seed), X.ndim

    def forced(cells, row, *_, **__):
        planner, modes = plan._Planner(cells, row, pool), rng.permutation(order).tolist()
        return planner.tree(random_tree(modes, rng)) if scheme == "any tree" else planner.csf((tuple(modes),))

    device = "cuda" if scheme == "cuda" else "cpu"
    with Threads(threads) as pool, pytest.MonkeyPatch.context() as patch, opened(device, X, None, Layout()) as card:
        if card:
            scheme = "auto"
            patch.setattr(
                "teracp.engines.gpu.sparse.CHUNK", 2 * threads + 1
            )  # so that small tensors have many levels too
        for module in ("tree_engine", "csf"):
            patch.setattr(f"teracp.engines.sparse.{module}.TASK_ENTRIES", 8)  # so that small tensors are split too
        if " " in scheme:
            patch.setattr("teracp.engines.sparse.plan.plan", forced)
        cells, modes = rows_in_use(X)[0], tuple(range(order))
        resources = Resources(1 << 40, pool, Monitor(Progress(False)), card=card)
        planned = plan_engine(cells, rank, X.dtype, scheme, modes, resources)
        problem = local_problem(cells, planned, X.dtype, modes, resources)
        factors = [0.5 + factor for factor in reference.random_factors(X.shape, rank, seed)]
        engine = problem.engine(factors)
        for mode in [*range(order), *rng.integers(order, size=6)]:
            expected = reference.mttkrp(X.coords, X.values, factors, mode)
            tolerance = 300 * np.finfo(X.dtype).eps * np.abs(expected).max()
            np.testing.assert_allclose(host(collect(engine, mode)), expected, atol=tolerance)
            for other in rng.permutation(order)[: rng.integers(3)]:
                factors[other] = 0.5 + rng.random(factors[other].shape)
                engine.factors[other][...] = reference.on(device, factors[other])
                engine.changed(other)


@pytest.mark.parametrize("scheme", SCHEMES)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 17, 300]), min_size=2, max_size=6),
    count=st.sampled_from([0, 1, 9, 700]),
    threads=st.sampled_from([1, 2, 7]),
    seed=st.integers(0, 99),
)
def test_shapes_and_threads(scheme, shape, count, threads, seed):
    check(tensor(shape, count, seed), 5, scheme, threads, seed)


@pytest.mark.parametrize("scheme", ["coo", "csf", "tree", "cuda"])
@pytest.mark.parametrize(("rank", "dtype"), [(1, "f8"), (16, "f8"), (50, "f8"), (200, "f8"), (20, "f4")])
def test_ranks_and_precisions(scheme, rank, dtype):
    check(tensor((40, 2000, 9), 3000, dtype=dtype), rank, scheme, 2)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("shape", [(9, 70_000, 80_000), (6, 5, 400, 7, 300), (300,) * 9, (2, 50) * 16])
def test_long_modes_tables_and_high_orders(scheme, shape):
    check(tensor(shape, 30_000 if len(shape) < 9 else 500), 5, scheme, 2)


@pytest.mark.parametrize(("shape", "rank"), [((9, 14, 300), 5), ((3, 40, 7, 2000), 5), ((200, 6, 500), 110)])
@given(threads=st.sampled_from([1, 2, 7]), seed=st.integers(0, 99))
@settings(max_examples=6)
def test_bundles(shape, rank, threads, seed):
    X = tensor(shape, 6000, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "BUNDLING_ENTRIES", 0)
        patch.setattr(plan, "CALL", 1e9)  # so that the tree is flat, and has no tables
        patch.setattr(bundles, "WORTHWHILE", 0)
        patch.setattr(bundles, "STEP", 200)
        check(X, rank, "tree", threads, seed)
    (built,) = rows_in_use(X)[0].built.values()
    for edge in built.values():
        keys = edge.indices.reshape(X.nnz, -1)[:, edge.shared]
        for start, end, stop in zip(edge.starts, edge.bundle_ends, edge.starts[1:]):
            assert not np.ptp(keys[start:end].reshape(-1, plan.BUNDLE), axis=1).any()
            assert np.bincount(keys[end:stop]).max(initial=0) < plan.BUNDLE  # none was missed


def test_a_row_too_long_for_bundles_is_left_as_it_is():
    starts = np.cumsum([0, plan.LONGEST_BUNDLED + 1, plan.LONGEST_BUNDLED])
    index = np.random.default_rng(0).integers(9, size=(starts[-1], 2), dtype=np.uint16)
    values, before = index.sum(axis=1, dtype=np.float32), index.copy()
    found = bundles.bundled(starts, index.reshape(-1), values, Threads(1))
    assert found.ends[0] == 0 and np.array_equal(index[: starts[1]], before[: starts[1]])
    assert found.ends[1] > starts[2] - 9 * plan.BUNDLE and np.array_equal(values, index.sum(axis=1))


@given(
    st.lists(st.sampled_from([1, 2, 1000, 2**40, 2**63 - 1]), min_size=1, max_size=5),
    st.sampled_from([0, 1, 99, 140_000]),
)
def test_sorting_is_lexicographic_and_stable(lengths, count):
    rng = np.random.default_rng(count)
    columns = [rng.choice(rng.integers(length, size=9), count) for length in lengths]
    with Threads(3) as pool:
        assert np.array_equal(sort_order(columns, lengths, pool), np.lexsort(columns[::-1]))


@given(st.sampled_from([0, 3, 500]), st.sampled_from([2, 9]), st.sampled_from(["zero", "missing"]), st.integers(1, 40))
def test_repeats_are_summed_across_stretches(count, length, absent, step):
    rng, expected = np.random.default_rng(step), np.zeros((length, length))
    coords, values = rng.integers(length, size=(count, 2)), rng.integers(-1, 2, size=count)
    np.add.at(expected, tuple(coords.T), values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("teracp.core.entries.STEP", step)
        X = teracp.SparseTensor(coords, values, expected.shape, absent=absent)
    assert np.array_equal(X.coords, np.argwhere(expected) if absent == "zero" else np.unique(coords, axis=0))
    assert np.array_equal(X.values, expected[tuple(X.coords.T)])


def test_a_heavy_row_is_shared_out():
    tasks = tree_engine.schedule(np.array([0, 10, 2_000_010, 2_000_020]), 1000, threads=8)
    assert sum(task.end - task.begin for task in tasks) == 2_000_020
    assert max(task.end - task.begin for task in tasks) < 2_000_020 / 32


def test_distinct_tuples_are_estimated_well():
    X = tensor((500, 400, 300), 200_000)
    estimate = rows_in_use(X)[0].distinct((0, 2), Threads(1))
    assert estimate == pytest.approx(len(np.unique(X.coords[:, [0, 2]], axis=0)), rel=0.06)


def test_the_plan_follows_the_tensor_and_the_budget():
    def planned(X, budget=1 << 40):
        return plan.plan(rows_in_use(X)[0], RowFormat.of(16, X.dtype), "auto", tuple(range(X.ndim)), budget, Threads(1))

    assert any(child.children for child in planned(tensor((5000,) * 16, 50_000)).tree.children)
    X = tensor((900, 800, 700), 300_000)
    fastest = planned(X)
    frugal = planned(X, fastest.memory // 2)
    assert (fastest.scheme, frugal.scheme) == ("tree", "coo")
    with pytest.raises(ValueError, match="needs .* of memory"):
        planned(X, frugal.memory - 1)


@pytest.mark.parametrize("shape", [(900, 800, 700), (30, 12, 400, 500), (300,) * 8])
def test_a_plan_for_few_sweeps_is_set_up_sooner(shape, monkeypatch):
    X = tensor(shape, 200_000)
    cells, order = rows_in_use(X)[0], tuple(range(X.ndim))
    with Threads(2) as threads:
        brief = plan.plan(cells, RowFormat.of(5, X.dtype), "auto", order, 1 << 40, threads, sweeps=3)
    assert not cells.counts  # no pass looked for repeated tuples
    assert X.ndim > 3 or not dict(brief.edges)[0,].copied
    monkeypatch.setattr(plan, "plan", lambda *_, **__: brief)
    check(X, 5, "auto", 2)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_only_float32_needs_its_error_measured_again(dtype):
    X = tensor((30, 40, 50), 3000, dtype=dtype)
    model = teracp.cp(X, 3, method=teracp.ALS(), max_iter=4)
    assert ("error" in model.info.seconds) == (dtype == "f4")
    error = np.linalg.norm(X.to_dense() - model.to_dense()) / X.norm()
    assert model.info.rel_error == pytest.approx(error, rel=1e-12 if dtype == "f8" else 1e-5)


@given(st.sampled_from([1, 255, 4000, 4097]), st.sampled_from([1, 3, 16, 700]), st.integers(0, 99))
def test_column_extremes(rows, columns, seed):
    matrix = np.random.default_rng(seed).standard_normal((rows, columns))
    np.testing.assert_array_equal(column_extremes(matrix), (matrix.min(axis=0), matrix.max(axis=0)))


@pytest.mark.parametrize(("scheme", "sweeps"), [("coo", 2), ("csf", 100), ("tree", 2), ("tree", 100)])
@pytest.mark.parametrize("shape", [(900, 800, 700), (90_000, 80, 70_000), (3000,) * 8])
def test_predicted_memory_is_a_bound(scheme, shape, sweeps, monkeypatch):
    monkeypatch.setattr(plan, "BUNDLING_ENTRIES", 100_000)
    options = {"method": teracp.ALS(scheme), "max_iter": sweeps, "tol": 0.9, "threads": 2}
    teracp.cp(tensor(shape, 500_000), 16, **options)  # compiles
    X = tensor(shape, 500_000)
    cells, order = rows_in_use(X)[0], tuple(range(X.ndim))
    with Threads(2) as threads:
        predicted = plan.plan(cells, RowFormat.of(16, X.dtype), scheme, order, 1 << 40, threads, sweeps=sweeps).memory
    tracemalloc.start()
    teracp.cp(X, 16, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predicted / 2.5 < peak <= predicted


def test_sorted_copies_are_reused_across_ranks():
    X = tensor((300, 200, 400), 20_000)
    teracp.cp(X, 3, max_iter=1)
    (before,) = rows_in_use(X)[0].built.values()
    teracp.cp(X, 12, max_iter=1)
    assert [built is before for built in rows_in_use(X)[0].built.values()] == [True]


@pytest.mark.parametrize("length", [10**9, 10**15])
def test_raw_ids_cost_only_the_rows_in_use(length, tmp_path):
    small = reference.sparse(reference.K)
    ids = np.array([5, 77, length - 1])
    coords = small.coords.astype(np.int64)
    coords[:, 1] = ids[coords[:, 1]]
    X = teracp.SparseTensor(coords, small.values, (2, length, 2))
    teracp.cp(X, 1).save(tmp_path / "m.npz")
    model = teracp.load_model(tmp_path / "m.npz")
    assert model.shape == X.shape and model.labels[1].tolist() == ids.tolist()
    np.testing.assert_allclose(model.predict([*coords, [0, 6, 0]]), [*small.values, 0])
    np.testing.assert_allclose(teracp.mttkrp(X, model.factors, 1), model.factors[1] * model.weights)
    np.testing.assert_allclose(model.transform(X), model.factors[0])
    assert teracp.cp(X, 1, init=model).info.rel_error < 1e-9


def test_what_cannot_fit_is_refused_at_once():
    X = teracp.SparseTensor([[0] * 40], [1], (10**6,) * 40)
    with pytest.raises(ValueError, match="needs .* TB of memory"):
        teracp.cp(X, 5000)


def test_float32_of_high_order_does_not_underflow():
    X = tensor((4000,) * 24, 50, dtype=np.float32)
    model = teracp.cp(X, 1)
    assert model.weights.dtype == np.float32 and np.isclose(model.weights[0], np.abs(X.values), rtol=1e-4).any()
