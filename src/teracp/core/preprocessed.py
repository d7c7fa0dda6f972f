"""Dense data that is centred and scaled as it is read."""

from __future__ import annotations

import numpy as np

from .preprocessing import Preprocessing
from .source import Box, Source


class Preprocessed(Source):
    """It has the chunks, the order and the file of ``source``. It also slices like an array, by boxes."""

    def __init__(self, source: Source, preprocessing: Preprocessing) -> None:
        vars(self).update(vars(source))
        self.data = None  # no array holds these values, so none may be worked on in their place
        self.storage_order = source.modes
        self._source, self._preprocessing = source, preprocessing

    def fetch(self, box: Box) -> np.ndarray:
        return self._preprocessing.applied(self._source.read(box), box).astype(self.dtype, copy=False)

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.fetch(box)
