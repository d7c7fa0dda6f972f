"""The model that users hold: its data, and a method for each thing that can be done with it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..analysis.summary import summary
from ..core import prediction
from ..core.model import Model
from ..io.model_file import read_model, save_model
from .daily import Daily
from .examined import Examined
from .fit import fit
from .options import Options


def _fit(X: Any, rank: int, **options: Any) -> Model:
    model, interrupted = fit(X, rank, Options(**options))
    if interrupted or model is None:
        raise KeyboardInterrupt
    return model


class CPModel(Examined, Daily):
    """The sum over r of ``weights[r]`` times the outer product of the factors' columns r.

    It unpacks as ``weights, factors``, so TensorLy's functions take it. A fitted model has unit
    columns and descending weights, and in every mode but one each column's largest entry is positive.
    """

    def rows(self, cells: Any) -> np.ndarray:
        """The factor rows of cells given as ``predict`` takes them. A label that the model lacks is -1."""
        return prediction.rows(self, cells)

    def predict(self, cells: Any, unseen: str = "error") -> np.ndarray:
        """The expected value in some cells.

        ``cells`` is an (entries, order) NumPy array of zero-based indices. Or it gives labels: a dict or
        table with a column per mode, or rows such as ``[("UA", "ORD", 7, 1)]``. A label that the model
        knows nothing of is an error, unless ``unseen`` is "nan", or "typical" for the mode's mean row.
        Rows of whole numbers that could be either indices or labels are refused.
        """
        return prediction.predict(self, cells, unseen)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the format that ``path`` ends with, atomically: by default our .npz, which ``load_model`` reads."""
        if os.fspath(path).lower().endswith(".csv") and not self.preprocessing:  # which save_model refuses
            self.to_csv(path)
        else:
            save_model(self, path)

    def transform(self, X: Any, mode: int | str = 0) -> np.ndarray:
        """The factor rows of new slices along ``mode``, under the loss and the constraints of the fit.

        ``X`` has the model's other modes. One slice without that mode gives one row.
        """
        from ..analysis.projection import transform

        return transform(self, X, mode, _fit)

    def residuals(self, X: Any, mode: int | str = 0) -> np.ndarray:
        """The norm of ``X - M`` in each slice along ``mode``, over the known cells. Large ones are outliers.

        Under another loss than squares, it is the root of the slice's deviance. With ``center`` or ``scale``, it is
        measured on the data as they leave it.
        """
        from ..analysis.projection import residuals

        return residuals(self, X, mode)

    def top(self, n: int = 10, mode: int | str | None = None) -> Any:
        """A data frame of the ``n`` largest loadings, by magnitude, of each component in each mode."""
        from ..analysis.frames import top

        return top(self, n, mode)

    def to_frames(self) -> dict[str, Any]:
        """Each factor as a data frame with its labels, by the mode's name."""
        from ..analysis.frames import to_frames

        return to_frames(self)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """One table of the weights and of every factor row, with its mode and label."""
        from ..analysis.frames import to_csv

        to_csv(self, path)

    def summary(self) -> tuple[str, list[tuple[str, str]]]:
        """A title, and named facts."""
        return summary(self)

    def __repr__(self) -> str:
        title, facts = self.summary()
        return "\n".join([title, *(f"  {key:9}{text}" for key, text in facts)])


def load_model(path: str | os.PathLike[str]) -> CPModel:
    """Read what ``model.save`` wrote, or a ``ktensor`` text file. Nothing in the file is executed."""
    return CPModel(**vars(read_model(path)))
