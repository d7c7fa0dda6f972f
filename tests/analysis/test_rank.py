import numpy as np
import pytest
from reference import sparse

import teracp
from teracp.gallery import planted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_amino_acids_have_three_components(shared):
    X, concentrations = (teracp.load(shared / "dense/amino.mat", variable=name) for name in "Xy")
    selection = teracp.select_rank(X, range(1, 7))
    assert selection.best == 3
    correlations = np.corrcoef(selection.models[3].factors[0].T, concentrations.T)[:3, 3:]
    assert (correlations.max(axis=1) > 0.99).all() and set(correlations.argmax(axis=1)) == {0, 1, 2}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_noise_has_no_rank(seed, kind):
    selection = teracp.select_rank(kind(np.random.default_rng(seed).standard_normal((12, 10, 15))), range(1, 5))
    assert selection.best is None and "No clear answer" in repr(selection)


@pytest.mark.parametrize("noise", [0, 0.1, 1])
@pytest.mark.parametrize("kind", [np.asarray, sparse, lambda X: sparse(np.where(X % 0.01 < 0.005, np.nan, X))])
def test_a_planted_rank_is_selected(noise, kind):
    selection = teracp.select_rank(kind(planted((25, 20, 30), 3, noise=noise)[...]), range(1, 6))
    assert selection.best == 3 and selection.to_frame().index.tolist() == [1, 2, 3, 4, 5]


def test_ranks_that_stop_short_give_no_answer():
    selection = teracp.select_rank(planted((25, 20, 30), 6, noise=0.1)[...], range(1, 4))
    assert selection.best is None and len(selection.plot().axes) == 3
