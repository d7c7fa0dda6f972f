"""The methods with which a fitted model is put to work: scored, asked for recommendations, and kept up to date."""

from __future__ import annotations

from typing import Any, Self, cast

from ..core.model import Model


class Daily(Model):
    def recommend(
        self, given: Any, mode: int | str | None = None, n: int = 10, known: Any = None, unseen: str = "error"
    ) -> Any:
        """The ``n`` rows of ``mode`` with the highest expected values.

        Args:
            given: a dict from other modes to a label each, for a pandas Series by label. Or a table with a column for
                each such mode, for a long frame: its columns, ``mode``, ``place`` from 1, and ``score``. In a dict,
                factor rows from ``transform`` may stand for labels. Modes that are left out are summed over, or
                averaged if the data had missing cells, as ratings do.
            known: a SparseTensor. Rows that it lists together with the given labels are left out.
            unseen: "typical" takes a label that the model knows nothing of for the mode's mean row.
        """
        from ..analysis.recommend import recommend

        return recommend(self, given, mode, n, known, unseen)

    def evaluate(self, X: Any, mode: int | str | None = None, n: int = 10, known: Any = None) -> Any:
        """A data frame of scores on held-out data, with the columns ``model`` and ``baseline``.

        The rows are ``rmse`` and, under another loss than squares, the mean ``deviance``; their baseline is the mean.
        A label that the model knows nothing of is taken for the mode's mean row.

        Args:
            mode: add ``hits@n``, ``mrr`` and ``ndcg@n`` of each nonzero among this mode's rows, beside popularity.
            known: the SparseTensor that was fitted. It gives the baselines, and its cells are left out of rankings.
        """
        from ..analysis.evaluation import evaluate

        return evaluate(self, X, mode, n, known)

    def update(self, X: Any, mode: int | str | None = None, *, half_life: float | None = None) -> Self:
        """A model of the old data and ``X`` together, made without the old data. The components keep their order.

        Args:
            X: the new data. Its labels may be new in any mode, and their rows come after the old ones.
            mode: the one along which the slices are new. It is needed only where labels and lengths do not tell.
            half_life: forget the past: a slice counts half as much once this many later ones have come. If no mode
                grows in that way, it is a number of updates.
        """
        from ..analysis.updating.update import update

        return cast(Self, update(self, X, mode, half_life))
