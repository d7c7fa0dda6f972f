import itertools
import tracemalloc

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

import teracp
from teracp.core.algebra import khatri_rao
from teracp.core.seams import collect
from teracp.engines.dense import products
from teracp.engines.dense.engine import DenseProblem, Stored
from teracp.engines.dense.plan import Planner, plan
from teracp.engines.dense.products import Products
from teracp.engines.dense.residual import Residual
from teracp.engines.tree import Node
from teracp.machine.arrays import host
from teracp.machine.threads import Threads
from teracp.strategies import compressed as strategy

lengths = st.sampled_from([1, 2, 7, 8, 33, 1100])
either = pytest.mark.parametrize("compiled", [False, True])
precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def on(device, pool, compiled):
    return Products(pool, compiled) if device == "cpu" else Products()


@pytest.fixture(autouse=True)
def threads_for_small_work(monkeypatch):
    monkeypatch.setattr(products, "PARALLEL_WORK", 64)


@either
@precisions
@given(
    st.tuples(lengths, lengths, lengths).filter(lambda s: np.prod(s) < 2e6),
    st.sampled_from([1, 5, 16, 21, 40]),
    st.integers(1, 3),
)
def test_contract(device, compiled, dtype, shape, rank, threads):
    rng = np.random.default_rng(rank)
    x, w = rng.random(shape, dtype), rng.random((shape[1], rank), dtype)
    with Threads(threads) as pool:
        for data in (x, x > 0.5):
            expected = np.tensordot(w.astype(float), data, (0, 1))
            np.testing.assert_allclose(
                host(on(device, pool, compiled).contract(*(reference.on(device, a) for a in (data, w)))),
                expected,
                rtol=100 * np.finfo(dtype).eps,
            )


@either
@precisions
@given(
    st.lists(lengths, min_size=2, max_size=4).filter(lambda s: np.prod(s) < 2e6), st.integers(1, 9), st.integers(1, 3)
)
@pytest.mark.parametrize("gaps", [False, True])
def test_residual(device, compiled, dtype, gaps, shape, rank, threads):
    x, factors = np.random.default_rng(0).random(shape, dtype), reference.random_factors(shape, rank)
    expected = -4 * x - reference.full((np.ones(rank), factors))
    if gaps:
        expected[x < 0.2], x[x < 0.2] = 0, np.nan
    with Threads(threads) as pool:
        residual = Residual(reference.on(device, x), factors, on(device, pool, compiled), -4, gaps)
        slope = residual.slope()
        assert [residual.error2(), slope.error2] == pytest.approx([np.sum(expected**2)] * 2, rel=1e-5)
        np.testing.assert_allclose(host(residual.whole()), expected, rtol=1e-5)
    for mode in range(len(shape)) if x.size < 1e4 else [0]:
        others = khatri_rao(factors[:mode] + factors[mode + 1 :])
        gradient = -np.moveaxis(expected, mode, 0).reshape(shape[mode], -1) @ others
        np.testing.assert_allclose(host(slope.gradients[mode]), gradient, rtol=1e-4)


@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=6),
    st.sampled_from([0, 1 << 30]),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_engine_in_any_storage_and_update_order(device, shape, room, rotating, seed):
    rng = np.random.default_rng(seed)
    X, axes = rng.random(shape), rng.permutation(len(shape)).tolist()
    X, placed = X.transpose(axes), reference.on(device, X).transpose(axes)
    factors = reference.random_factors(X.shape, 4)
    problem = DenseProblem(Stored(placed, X.dtype), 4, Products(), room)
    assert np.shares_memory(problem.stored.data, placed)
    if rotating and X.ndim > 2:
        problem.plan = problem.plan._replace(trees=problem.plan.planner.rotating(problem.plan.order)[1])
    engine = problem.engine(factors)
    for mode in [*problem.order * 3, *rng.integers(X.ndim, size=8)]:
        np.testing.assert_allclose(host(collect(engine, mode)), reference.dense_mttkrp(X, factors, mode))
        changed = mode if rng.random() < 0.7 else rng.integers(X.ndim)
        factors[changed] = rng.random(factors[changed].shape)
        engine.factors[changed][...] = reference.on(device, factors[changed])
        engine.changed(changed)


def every_tree(modes):
    if len(modes) == 1:
        yield Node(modes)
    for size in range(1, len(modes)):
        for left in itertools.combinations(modes, size):
            if modes[0] in left:
                right = tuple(mode for mode in modes if mode not in left)
                yield from (Node(modes, pair) for pair in itertools.product(every_tree(left), every_tree(right)))


@given(st.lists(st.sampled_from([2, 5, 40, 300, 5000]), min_size=2, max_size=6), st.sampled_from([1, 16, 200]))
def test_the_search_finds_the_cheapest_of_all_trees(shape, rank):
    planner, modes = Planner(tuple(shape), rank), tuple(range(len(shape)))
    cost, tree = planner.best(modes, False)
    assert cost == pytest.approx(planner.cost(tree)) == pytest.approx(min(map(planner.cost, every_tree(modes))))


def test_high_orders_get_the_cheap_rule():
    assert plan((2,) * 40, 3, None, 1 << 50).order == tuple(range(40))


def test_contractions_are_reused_across_sweeps(monkeypatch):
    calls, contract = [], Products.contract
    monkeypatch.setattr(Products, "contract", lambda *given: calls.append(1) or contract(*given))
    teracp.cp(np.random.default_rng(0).random((120, 120, 120)), 8, method=teracp.ALS(), tol=0, max_iter=10)
    assert len(calls) == 15


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("options", [{}, {"method": teracp.ALS(), "init": "hosvd"}])
def test_the_tensor_is_not_copied(order, options):
    X = np.asarray(teracp.gallery.planted((200, 200, 200), 5, noise=0.1), order=order)
    tracemalloc.start()
    teracp.cp(X, 5, max_iter=5, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_errors_on_the_compressed_copy_are_those_on_the_data(monkeypatch):
    X, starts, solve = teracp.gallery.planted((40, 50, 60), 3, noise=0.5)[...], [], strategy.solve_compressed
    monkeypatch.setattr(strategy, "solve_compressed", lambda *given: starts.append(solve(*given)) or starts[0])
    info = teracp.cp(X, 3).info
    seconds, error = info.lead_in[-1]
    assert (
        error == pytest.approx(reference.true_error(X, (np.ones(3), starts[0][0][0].factors)))
        and seconds < info.times[0]
    )


def test_a_strided_view():
    X = teracp.gallery.planted((20, 20, 20), 2)[...][::2, ::-1, 3:]
    assert reference.true_error(X, teracp.cp(X, 2)) < 1e-12


def test_indian_pines():
    from tensorly.datasets import load_indian_pines

    assert teracp.cp(load_indian_pines().tensor, 20, max_iter=10).info.rel_error <= 0.0609
