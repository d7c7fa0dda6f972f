"""Every route against every option, each in the least memory that its plan accepts.

A new route is one line of ROUTES, and a new option one line of OPTIONS.
"""

import contextlib
import functools
import re
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest

import teracp
from teracp import ALS, L1, GaussNewton, Orthogonal, Paracomp, Simplex, Smooth, Streamed, Unimodal
from teracp.api.fit import plan
from teracp.api.options import Options
from teracp.core.algebra import reconstruct
from teracp.machine.memory import NotEnoughMemory, budget
from teracp.strategies import routes

pytestmark = pytest.mark.filterwarnings("ignore::teracp.ConvergenceWarning", "ignore::teracp.DegeneracyWarning")

SHAPE, RANK, MAX_ITER = (24, 14, 12), 2, 5
TABLES = ("ROUTES", "LOSS_ROUTES")


class Lazy:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, box):
        return self.array[box].copy()


def truth(shape):
    rng = np.random.default_rng(0)
    return [rng.random((length, RANK)) ** 2 + 0.1 for length in shape]


def values(shape, kind):
    """A dense array, with NaN in the gaps that ``kind`` names."""
    rng = np.random.default_rng(1)
    X = 20 * reconstruct(truth(shape))
    X = rng.poisson(X).astype(float) if "counts" in kind else X + 0.01 * ("exact" not in kind) * rng.random(shape)
    if "one" in kind:
        X.flat[7] = np.nan
    if "clustered" in kind:
        X[tuple(slice(2 * length // 3) for length in shape)] = np.nan
    for word, share in (("gaps", 0.2), ("thin", 0.85)):
        if word in kind:
            X[rng.random(shape) < share] = np.nan
    return X.astype("f4" if "float32" in kind else "f8", order="F" if "fortran" in kind else "C")


def given(X, kind):
    """The array as ``cp`` gets it."""
    if "sparse" in kind:
        listed, gaps = ~np.isnan(X), np.isnan(X).any()
        listed &= gaps | (X != 0)
        return teracp.SparseTensor(np.argwhere(listed), X[listed], X.shape, absent="missing" if gaps else "zero")
    return Lazy(X) if "lazy" in kind else X


SHAPED = "l1 simplex smooth unimodal orthogonal"
CONSTRAINED = f"nonneg ridge fixed prior {SHAPED}"
NOT_FOR_LOSSES = f"hosvd prior {SHAPED}"


class Case(NamedTuple):
    table: str
    route: str
    kind: str
    options: dict
    refuses: str = ""


ROUTES = {
    "dense": Case("ROUTES", "in memory", "", {}),
    "dense, gaps": Case("ROUTES", "in memory", "gaps fortran", {}),
    "dense, thin": Case("ROUTES", "in memory", "thin lazy", {}),
    "ALS": Case("ROUTES", "in memory", "float32", {"method": ALS()}),
    "Gauss-Newton": Case("ROUTES", "in memory", "", {"method": GaussNewton()}, CONSTRAINED),
    "sparse": Case("ROUTES", "sparse", "sparse counts", {}),
    "sparse, missing": Case("ROUTES", "sparse", "sparse thin", {}),
    "sparse, streamed": Case("ROUTES", "sparse, streamed", "sparse counts", {"method": Streamed()}, "hosvd"),
    "sparse, missing, streamed": Case("ROUTES", "sparse, streamed", "sparse thin", {"method": Streamed()}, "hosvd"),
    "streamed": Case("ROUTES", "streamed", "lazy", {"method": Streamed()}),
    "streamed, thin": Case("ROUTES", "streamed", "thin", {"method": Streamed()}),
    "Paracomp": Case(
        "ROUTES", "Paracomp", "exact", {"method": Paracomp(12, 4)}, f"{CONSTRAINED} one_step tol starts hosvd model"
    ),
    "Poisson, sparse": Case("LOSS_ROUTES", "sparse", "sparse counts", {"loss": "poisson"}, NOT_FOR_LOSSES),
    "Poisson, sparse, streamed": Case(
        "LOSS_ROUTES", "sparse, streamed", "sparse counts", {"loss": "poisson", "method": Streamed()}, NOT_FOR_LOSSES
    ),
    "Huber, dense": Case("LOSS_ROUTES", "in memory", "gaps", {"loss": "huber"}, NOT_FOR_LOSSES),
    "Poisson, streamed": Case("LOSS_ROUTES", "streamed", "lazy counts", {"loss": "poisson"}, NOT_FOR_LOSSES),
}


class Option(NamedTuple):
    options: dict
    name: str  #: by which a refusal calls it
    holds: object = lambda model: True


def has_one_peak(column):
    top = column.argmax()
    return (np.diff(column[: top + 1]) >= -1e-6).all() and (np.diff(column[top:]) <= 1e-6).all()


def is_recorded(model):
    return [one["mode"] for one in model.info.constraints] == [0]


START = (np.ones(RANK), truth(SHAPE))
OPTIONS = {
    "default": Option({}, ""),
    "one_step": Option({"max_iter": 1}, "max_iter"),
    "tol": Option({"tol": 0}, "tol"),
    "starts": Option({"starts": 3}, "starts"),
    "hosvd": Option({"init": "hosvd"}, "init"),
    "model": Option({"init": START}, "init"),
    "nonneg": Option({"nonneg": True}, "nonneg", lambda m: all((f >= 0).all() for f in m.factors)),
    "ridge": Option({"ridge": 0.1}, "ridge", lambda m: m.info.ridge == 0.1),
    "fixed": Option({"init": START, "fixed": [1]}, "fixed", lambda m: np.allclose(m.factors[1], START[1][1])),
    "prior": Option({"prior": True}, "prior", lambda m: m.info.prior),
    "l1": Option({"constraints": {0: L1(0.1)}}, "L1", is_recorded),
    "smooth": Option({"constraints": {0: Smooth(0.1)}}, "Smooth", is_recorded),
    "simplex": Option({"constraints": {1: Simplex()}}, "Simplex", lambda m: is_on_simplex(m.factors[1])),
    "unimodal": Option({"constraints": {2: Unimodal()}}, "Unimodal", lambda m: all(map(has_one_peak, m.factors[2].T))),
    "orthogonal": Option(
        {"constraints": {0: Orthogonal()}},
        "Orthogonal",
        lambda m: np.allclose(m.factors[0].T @ m.factors[0], np.eye(RANK), atol=1e-5),
    ),
}


def is_on_simplex(factor):
    return (factor >= 0).all() and np.allclose(factor.sum(axis=1), 1, atol=1e-5)


@pytest.fixture(scope="module", autouse=True)
def _libraries_loaded():
    """Importing is many times slower while it is traced."""
    X = values(SHAPE, ["exact"])
    teracp.cp(X, RANK, **ROUTES["Paracomp"].options)
    for option in OPTIONS.values():
        teracp.cp(X, RANK, method=ALS(), **{"max_iter": 1} | option.options)


def keep_only(monkeypatch, table, name):
    """Otherwise a small budget would send the fit down another route."""
    for other in TABLES:
        monkeypatch.setattr(routes, other, [r for r in getattr(routes, other) if (other, r.name) == (table, name)])


def traced(call):
    """What it returns or refuses, and the most memory that it adds."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    except NotEnoughMemory as refusal:
        return refusal, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def within(memory, X, rank, **options):
    """The model or the refusal. Imports and kernels are outside the bound, so a first call may exceed it."""
    fit = functools.partial(teracp.cp, X, rank, memory=memory, threads=2, **options)
    if isinstance(X, teracp.SparseTensor):
        with contextlib.suppress(NotEnoughMemory):
            fit()  # compiling is very slow while it is traced
        X.prepared.clear()
    result, peak = traced(fit)
    if peak > budget(memory) and not isinstance(X, teracp.SparseTensor):
        result, peak = traced(fit)
    assert peak <= budget(memory)
    return result


def named_size(refusal):
    return re.search(r"needs (.*?) of memory", str(refusal))[1]


def in_least_memory(X, rank, **options):
    """The fit in the size that a refusal names. The gaps of a lazy source show only once it has been read."""
    with pytest.raises(NotEnoughMemory) as refusal:
        teracp.cp(X, rank, memory=1, threads=2, **options)
    result = within(int(refusal.value.needed), X, rank, **options)
    if isinstance(result, NotEnoughMemory) and isinstance(X, Lazy) and np.isnan(X.array).any():
        result = within(int(result.needed), X, rank, **options)
    assert isinstance(result, teracp.CPModel), result
    return result


def true_error(X, model):
    full = reconstruct([model.factors[0] * model.weights.astype(float), *model.factors[1:]])
    return np.sqrt(np.nansum((X - full) ** 2) / np.nansum(X.astype(float) ** 2))


def test_every_route_is_covered():
    assert sorted(name for name in vars(routes) if name.endswith("ROUTES")) == sorted(TABLES)
    every = {(table, route.name) for table in TABLES for route in getattr(routes, table)}
    assert {case[:2] for case in ROUTES.values()} == every


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("route", ROUTES)
def test_a_route_honours_an_option_or_refuses_it_by_name(monkeypatch, route, option):
    case, (asked, name, holds) = ROUTES[route], OPTIONS[option]
    keep_only(monkeypatch, case.table, case.route)
    X = values(SHAPE, case.kind.split())
    options = ({} if case.route == "Paracomp" else {"max_iter": MAX_ITER}) | case.options | asked
    if option in case.refuses.split():
        with pytest.raises(ValueError, match=name):
            teracp.cp(given(X, case.kind.split()), RANK, **options)
        return
    model = in_least_memory(given(X, case.kind.split()), RANK, **options)
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=1e-4, abs=1e-6)
    assert model.info.rel_error < 0.9
    assert 1 <= model.info.iterations <= options.get("max_iter", 1)
    assert holds(model)


TALL, WIDE = (12000, 6, 5), (5, 6, 12000)


@pytest.mark.parametrize(
    ("route", "shape", "rank", "kind", "options"),
    [
        ("in memory", TALL, 8, "", {"max_iter": 14}),
        ("in memory", WIDE, 8, "float32 fortran", {"method": GaussNewton(), "starts": 2}),
        ("in memory", (30000, 20), 8, "", {}),
        ("in memory", (5, 30000, 4), 1, "", {"init": "hosvd"}),
        ("in memory", (6,) * 7, 10, "lazy", {"method": ALS()}),
        ("in memory", (12, 12, 12), 300, "", {"max_iter": 1, "starts": 1}),
        ("in memory", TALL, 4, "one", {}),
        ("in memory", WIDE, 4, "clustered", {}),
        ("in memory", (400, 400, 3), 4, "gaps", {}),
        ("in memory", TALL, 6, "thin", {"starts": 2}),
        ("in memory", TALL, 8, "gaps", {"constraints": {0: Orthogonal()}}),
        ("sparse", (30000, 2, 2), 8, "sparse counts", {"init": "hosvd"}),
        ("sparse", TALL, 4, "sparse thin", {}),
        ("streamed", (30000, 20), 4, "lazy", {"init": "hosvd"}),
        ("streamed", (3000, 5, 4), 6, "thin", {"init": "random"}),
        ("streamed", (3000, 5, 4), 6, "thin lazy", {"init": "random", "constraints": {0: Orthogonal()}}),
        ("Paracomp", (1000, 4, 4), 1, "exact", {"method": Paracomp(102, 10), "max_iter": 1000}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else str(value),
)
def test_awkward_shapes_keep_the_bound(monkeypatch, route, shape, rank, kind, options):
    keep_only(monkeypatch, "ROUTES", route)
    X = values(shape, kind.split())
    model = in_least_memory(given(X, kind.split()), rank, **{"max_iter": 3} | options)
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("kind", ["one", "gaps fortran"])
def test_a_long_mode_with_gaps_is_fitted_without_a_copy(kind):
    X = values((10, 10, 50000) if "fortran" in kind else (50000, 10, 10), kind.split())
    model = within(0.9 * X.nbytes, X, RANK, max_iter=8)
    assert model.info.passes is None and model.info.rel_error < 1e-3


def test_a_long_mode_with_one_gap_stays_in_memory():
    X = np.ones((200000, 10, 10))
    X[0, 0, 0] = np.nan
    assert str(plan(X, 10, Options(memory="260MB", threads=2))).startswith("in memory")


def test_a_small_fit_stays_in_a_small_memory():
    assert within("5MB", values((100, 100, 100), []), 10, max_iter=3).info.passes is None


@pytest.mark.parametrize(("length", "rank", "memory"), [(30, 3000, "50MB"), (3, 10000, "100MB")])
def test_a_huge_rank_is_refused_before_it_allocates(length, rank, memory):
    assert isinstance(within(memory, np.ones((length,) * 3), rank), NotEnoughMemory)


def raw_ids(count, absent="zero"):
    rng = np.random.default_rng(0)
    shape = (10**9, 10**9, 5)
    return teracp.SparseTensor(rng.integers(shape, size=(count, 3)), rng.random(count), shape, absent=absent)


def test_raw_ids_are_refused_before_they_are_numbered():
    assert isinstance(within("20MB", raw_ids(2_000_000), 10), NotEnoughMemory)


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_a_refusal_for_raw_ids_names_enough_for_the_fit(absent):
    assert in_least_memory(raw_ids(20000, absent), 4, max_iter=2).info.iterations <= 2


@pytest.mark.parametrize("kind", ["", "one", "thin", "lazy float32", "sparse counts", "sparse thin float32"])
def test_the_predicted_and_the_named_size_are_enough(kind):
    X = given(values((6000, 6, 5), kind.split()), kind.split())
    with pytest.raises(NotEnoughMemory) as refusal:
        teracp.cp(X, RANK, memory="1kB", threads=2)
    assert isinstance(within(named_size(refusal.value), X, RANK, max_iter=2), teracp.CPModel)
    model = within(plan(X, RANK, Options(threads=2)).memory, X, RANK, max_iter=2)
    assert model.info.passes is None


@pytest.mark.parametrize("passes", [2, 3, 6])
@pytest.mark.parametrize(("kind", "options"), [("", {}), ("gaps", {}), ("thin", {}), ("", {"nonneg": True})])
def test_streaming_keeps_to_its_passes(kind, options, passes):
    class Counted(Lazy):
        read = 0

        def __getitem__(self, box):
            self.read += self.array[box].size
            return self.array[box]

    X = values(SHAPE, [kind])
    source = Counted(X)
    model = teracp.cp(source, RANK, method=Streamed(passes), threads=1, **options)
    assert model.info.passes == pytest.approx(source.read / X.size) and model.info.passes <= passes
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("", {"ridge": 1, "method": ALS()}),
        ("", {}),
        ("", {"nonneg": True}),
        ("", {"method": GaussNewton()}),
        ("gaps", {"prior": False}),
        ("gaps", {"prior": True}),
        ("sparse", {}),
        ("sparse gaps", {}),
        ("", {"loss": "huber"}),
    ],
    ids=str,
)
def test_more_starts_are_never_worse(kind, options):
    rng = np.random.default_rng(10)
    X = rng.standard_normal((7, 7, 7))
    X[rng.random(X.shape) < 0.2 * ("gaps" in kind)] = np.nan
    most = 1000 if "ridge" in options else 40
    fits = [teracp.cp(given(X, kind.split()), 6, starts=n, max_iter=most, **options) for n in (1, 2, 4)]
    assert (np.diff([fit.info.objective for fit in fits]) <= 1e-9 * abs(fits[0].info.objective)).all()
