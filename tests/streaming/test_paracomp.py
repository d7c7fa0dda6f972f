import numpy as np
import pytest
from reference import Lazy, true_error

import teracp
from teracp.gallery import Planted, planted
from teracp.strategies import paracomp

pytestmark = pytest.mark.usefixtures("device")


def test_the_papers_illustration():
    truth = planted((300, 300, 300), 5, dtype="f4")
    source = Lazy(truth)
    model = teracp.cp(source, 5, method=teracp.Paracomp(replicas=8, block=100))
    assert truth.mse(model) < 1e-7
    assert (model.info.replicas_kept, model.info.passes, source.entries) == (8, 2, 2 * 300**3)


@pytest.mark.parametrize(
    ("shape", "method"),
    [
        ((101, 33, 57), teracp.Paracomp(replica=(12, 9, 50), anchors=4, block=(40, 7, 13))),
        ((20, 17, 9, 30), teracp.Paracomp(replica=8)),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_unequal_sizes_and_ragged_blocks(shape, method, order):
    X = np.asarray(planted(shape, 3), order=order)
    assert true_error(X, teracp.cp(X, 3, method=method)) < 1e-9


def test_a_component_that_vanishes_in_the_corner():
    factors = planted((120, 110, 160), 3).factors
    for factor in factors:
        factor[:-5, 0] = 0
    truth = Planted(np.ones(3), factors)
    assert truth.mse(teracp.cp(truth, 3, method=teracp.Paracomp(replica=20))) < 1e-15


def test_bad_replicas_are_dropped_while_enough_remain(monkeypatch):
    compress, truth = paracomp.compress, planted((60, 60, 60), 3)

    def spoiled(*given):
        replicas, glance = compress(*given)
        replicas[[0, 3]] = np.random.default_rng(0).standard_normal(replicas[:2].shape)
        return replicas, glance

    monkeypatch.setattr(paracomp, "compress", spoiled)
    model = teracp.cp(truth, 3, method=teracp.Paracomp(replica=12, replicas=9))
    assert model.info.replicas_kept == 7 and truth.mse(model) < 1e-15
    with pytest.raises(ValueError, match="only 5 of 7 replicas converged, and it takes 6"):
        teracp.cp(truth, 3, method=teracp.Paracomp(replica=12, replicas=7))


def test_too_few_replicas_are_refused_before_reading():
    source = Lazy(planted((300, 300, 300), 2))
    with pytest.raises(ValueError, match="with 10 anchors it takes 8"):
        teracp.cp(source, 2, method=teracp.Paracomp(replicas=7, anchors=10))
    assert source.entries == 0
