"""Models on disk: our versioned .npz, and Tensor Toolbox's ``ktensor`` text."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from ..core import checks
from ..core.model import FitInfo, Model
from . import archive, labels
from .compressed import ending, reading, writing
from .numbers import NumberText
from .tns import header_lines, read_shape, write_numbers

KIND, VERSION = "model", 1
TEXT_ENDINGS = (".ktensor", ".tns", ".txt")


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    if ending(Path(path)) in TEXT_ENDINGS:
        return _write_ktensor(model, Path(path))
    arrays = {"weights": model.weights} | {f"factor_{mode}": factor for mode, factor in enumerate(model.factors)}
    archive.write(
        path, KIND, VERSION, {"axes": labels.encode(model.axes), "info": dataclasses.asdict(model.info)}, arrays
    )


def is_model(path: Path) -> bool:
    if ending(path) not in TEXT_ENDINGS:
        return ending(path) == ".npz"
    with reading(path) as file:
        return b"ktensor" in [line.strip().lower() for line in file.read(4096).splitlines()]


def read_model(path: str | os.PathLike[str]) -> Model:
    path = Path(path)
    if ending(path) in TEXT_ENDINGS:
        return _read_ktensor(path)
    with archive.opened(path, KIND, VERSION) as (header, arrays):
        axes, weights = labels.decode(header["axes"]), arrays["weights"]
        factors = [arrays[f"factor_{mode}"] for mode in range(len(axes.shape))]
        factors = checks.factor_list(factors, axes.kept, "the model", len(weights))
        return Model(weights, factors, axes, FitInfo(**header["info"]))


def _write_ktensor(model: Model, path: Path) -> None:
    if model.axes.kept != model.shape:
        raise ValueError("ktensor text cannot say which ids a model's rows stand for: save it as .npz")
    with writing(path) as file:
        file.write(header_lines("ktensor", model.shape, model.rank))
        write_numbers(file, *model.weights[:, None])
        for factor in model.factors:
            file.write(header_lines("matrix", factor.shape))
            write_numbers(file, *factor.T)


def _read_ktensor(path: Path) -> Model:
    with reading(path) as file:
        text = NumberText(file, path)
        if [word.lower() for word in text.words()] != ["ktensor"]:
            raise ValueError(f"{path} is not a model: it does not start with 'ktensor'")
        shape, (rank,) = read_shape(text), text.integers("the rank", 1)
        weights, factors = text.floats(checks.whole(rank, "the rank", 1, checks.MAX_RANK)), []
        for length in shape:
            if text.words() not in (["matrix"], ["facmatrix"]) or read_shape(text) != (length, rank):
                raise text.fault(f"expected a matrix of {length} x {rank}")
            factors.append(text.floats(length * rank).reshape(length, rank))
    return Model.of(checks.real_array(weights, "the weights"), checks.factor_list(factors, shape, "the model", rank))
