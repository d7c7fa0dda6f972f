import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

import teracp
from teracp.machine.arrays import host

kinds = pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, reference.sparse, reference.Lazy])
shapes = st.lists(st.integers(1, 5), min_size=2, max_size=5)


@kinds
@given(shapes, st.data())
def test_mttkrp(device, kind, shape, data):
    X, factors = np.random.default_rng(0).integers(3, size=shape), reference.random_factors(shape, 3)
    mode = data.draw(st.integers(0, len(shape) - 1))
    given_factors = [None if other == mode else factor for other, factor in enumerate(factors)]
    result = teracp.mttkrp(kind(X), given_factors, mode, device=device)
    np.testing.assert_allclose(host(result), reference.dense_mttkrp(X, factors, mode))


@kinds
@given(shapes, st.data())
def test_ttv(kind, shape, data):
    X = expected = np.random.default_rng(0).integers(3, size=shape)
    modes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    vectors = [np.random.default_rng(mode).random(shape[mode]) for mode in modes]
    for mode, vector in sorted(zip(modes, vectors), key=lambda pair: -pair[0]):
        expected = np.tensordot(expected, vector, (mode, 0))
    result = teracp.ttv(kind(X), vectors, modes) if len(modes) > 1 else teracp.ttv(kind(X), vectors[0], modes[0])
    np.testing.assert_allclose(result.to_dense() if isinstance(result, teracp.SparseTensor) else result, expected)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match="factor 2 of factors has shape"):
        teracp.mttkrp(reference.sparse(reference.K), reference.random_factors((2, 3, 1), 2), 0)
    with pytest.raises(ValueError, match="the vector for mode 1"):
        teracp.ttv(reference.K, [1, 2], 1)
