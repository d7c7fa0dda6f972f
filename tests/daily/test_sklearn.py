"""The estimators in scikit-learn's own tools."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from teracp.core.algebra import reconstruct
from teracp.sklearn import CPRegressor, CPTransformer

pytestmark = pytest.mark.filterwarnings("ignore::teracp.ConvergenceWarning")


@pytest.mark.parametrize("kind", [CPRegressor, CPTransformer])
def test_estimator_checks(kind):
    results = check_estimator(kind(2, max_iter=5, starts=1), on_fail=None, on_skip=None)
    assert {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"} == {}


def test_a_search_finds_the_rank_of_labelled_cells():
    rng = np.random.default_rng(0)
    truth = reconstruct([rng.normal(1, 1, (length, 2)) for length in (15, 12, 5)])
    cells = rng.integers(truth.shape, size=(900, 3))
    X = pd.DataFrame(
        {"user": [f"u{user}" for user in cells[:, 0]], "item": cells[:, 1] + 2**60, "size": cells[:, 2] / 2}
    )
    y = truth[*cells.T] + rng.normal(0, 0.05, len(X))
    search = GridSearchCV(CPRegressor(), {"rank": [1, 2]}, cv=KFold(3)).fit(X, y)
    assert search.best_params_ == {"rank": 2} and search.best_score_ > 0.98
    stranger, model = X[:1].assign(user="nobody"), search.best_estimator_.model_
    assert search.predict(stranger) == pytest.approx(model.predict(stranger, "typical"))


def test_features_of_samples_in_a_pipeline():
    rng = np.random.default_rng(0)
    factors = [rng.random((length, 2)) for length in (30, 8, 7)]
    X = reconstruct(factors)
    X[0, 0, 0] = np.nan
    pipeline = make_pipeline(CPTransformer(2, nonneg=True), LinearRegression())
    assert cross_val_score(pipeline, X, factors[0][:, 0], cv=3).min() > 0.99
    transformer = CPTransformer(2).fit(X)
    assert transformer.inverse_transform(transformer.transform(X[1:4])) == pytest.approx(X[1:4], abs=1e-3)
