"""CP models as scikit-learn estimators, for ``Pipeline``, ``cross_val_score`` and ``GridSearchCV``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from .api.cp import cp
from .api.model import CPModel
from .core.tensor import SparseTensor
from .machine.extras import optional
from .objectives.losses.base import Loss
from .strategies.request import DEFAULT_MAX_ITER

optional("sklearn", "sklearn", "teracp.sklearn")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data  # noqa: E402

__all__ = ["CPRegressor", "CPTransformer"]


class _Estimator(BaseEstimator):
    def __init__(
        self,
        rank: int = 8,
        *,
        loss: str | Loss = "squared",
        nonneg: bool | Sequence[int | str] = False,
        ridge: float = 0.0,
        prior: bool | None = None,
        starts: int | None = None,
        tol: float | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.loss = loss
        self.nonneg = nonneg
        self.ridge = ridge
        self.prior = prior
        self.starts = starts
        self.tol = tol
        self.max_iter = max_iter
        self.threads = threads
        self.random_state = random_state

    def _fit(self, X: Any) -> Self:
        options = self.get_params(deep=False)
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        self.model_: CPModel = cp(X, seed=seed, progress=False, **options)
        self.n_iter_ = max(self.model_.info.iterations, 1)
        return self


class CPRegressor(RegressorMixin, _Estimator):
    """Predicts ``y`` from a table of labels, with a column for each mode. It takes ``cp``'s options.

    Each row is a known cell, and rows with the same labels are averaged. A label that was not fitted is taken for
    its mode's mean row. ``model_`` is the CPModel.
    """

    def fit(self, X: Any, y: Any) -> Self:
        checked, y = validate_data(self, X, y, dtype=None, y_numeric=True, ensure_min_features=2)
        codes, self.categories_ = zip(*(pd.factorize(column, sort=True) for column in _columns(X, checked)))
        cells, places = np.unique(np.stack(codes, axis=1), axis=0, return_inverse=True)
        means = np.bincount(places.ravel(), y) / np.bincount(places.ravel())
        names, labels = getattr(self, "feature_names_in_", None), [np.asarray(own) for own in self.categories_]
        return self._fit(SparseTensor(cells, means, absent="missing", modes=names, labels=labels))

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        checked = validate_data(self, X, dtype=None, reset=False)
        rows = np.stack(
            [own.get_indexer(column) for own, column in zip(self.categories_, _columns(X, checked))], axis=1
        )
        return self.model_.predict(np.where(rows < 0, self.model_.shape, rows), unseen="typical")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        tags.regressor_tags.poor_score = True  # on measurements, where every value is a label of its own
        return tags


def _columns(X: Any, checked: np.ndarray) -> list[pd.Series]:
    """A frame's own columns, since one array for them all would round long ids beside fractions."""
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(checked)
    return [column for _, column in frame.items()]


class CPTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    """Turns samples along the first mode into ``rank`` features: how much each has of each component.

    NaN cells are missing. It takes ``cp``'s options, and ``model_`` is the CPModel.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(self._checked(X, reset=True))
        self._n_features_out = self.model_.rank
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        return (self.model_.transform(X, 0) * self.model_.weights).astype(X.dtype, copy=False)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The expected values of samples with these features."""
        check_is_fitted(self)
        features, model = check_array(X), self.model_
        if features.shape[1] != model.rank:
            raise ValueError(f"there are {features.shape[1]} features, and the model has rank {model.rank}")
        others = [model.loadings(mode) for mode in range(1, len(model.shape))]
        return model.expected(CPModel.of(np.ones(model.rank), [features, *others]).to_dense())

    def _checked(self, X: Any, reset: bool) -> np.ndarray:
        X = np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else X
        kinds = [np.float64, np.float32]
        return validate_data(self, X, dtype=kinds, allow_nd=True, ensure_all_finite="allow-nan", reset=reset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
