"""The least-squares start of a large dense fit, at a size made small."""

import numpy as np
import pytest

import teracp
from teracp.core.algebra import reconstruct
from teracp.strategies import loss_guess, policy_losses

SHAPE, RANK = (40, 36, 30), 4


@pytest.fixture(autouse=True)
def without_search(monkeypatch):
    monkeypatch.setattr(policy_losses, "DESCENT_SECONDS", 0)


def drawn(kind):
    rng = np.random.default_rng(0)
    clean = reconstruct([rng.gamma(1, 1, (length, RANK)) + 0.05 for length in SHAPE])
    noisy, spoilt = clean + 0.2 * rng.standard_normal(SHAPE), rng.random(SHAPE) < 0.03
    spread = np.geomspace(0.2, 5, SHAPE[1])[:, None]
    return {
        "poisson": (rng.poisson(clean), {"loss": "poisson"}),
        "gaps": (np.asfortranarray(np.where(spoilt, np.nan, rng.poisson(clean))), {"loss": "poisson"}),
        "huge": (1e60 * rng.gamma(10, clean / 10), {"loss": "gamma"}),
        "outliers": (noisy + 1e4 * spoilt * rng.standard_normal(SHAPE), {"loss": teracp.Huber(0.3)}),
        "by slice": (clean + 0.2 * spread * rng.standard_normal(SHAPE), {"cell_weights": spread**-2}),
        "faint": (noisy + 1e4 * spoilt, {"cell_weights": np.where(spoilt, 1e-12, 1)}),
    }[kind]


@pytest.mark.parametrize("kind", ["poisson", "gaps", "huge", "outliers", "by slice", "faint"])
def test_it_leads_to_as_good_a_model_in_fewer_steps(kind, monkeypatch):
    X, options = drawn(kind)
    from_random = teracp.cp(X, RANK, **options).info
    monkeypatch.setattr(loss_guess, "LEAST_WORK", 0)
    guessed = teracp.cp(X, RANK, **options).info
    assert guessed.deviance <= 1.0001 * from_random.deviance
    assert guessed.iterations < 0.7 * from_random.iterations


def test_zeros_need_no_guess(monkeypatch):
    monkeypatch.setattr(loss_guess, "LEAST_WORK", 0)
    assert not teracp.cp(np.zeros(SHAPE), RANK, loss="poisson").weights.any()
