"""Models on disk: our versioned .npz, and Tensor Toolbox's ``ktensor`` as text or in a MATLAB file."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.links import LINKS
from ..core.model import FitInfo, Model
from ..core.prior import Prior
from . import archive, labels, matlab, preprocessing
from .compressed import ending, is_compressed, reading, writing
from .faults import reading_of
from .load import FORMATS
from .numbers import NumberText
from .tns import header_lines, read_shape, write_numbers

KIND, VERSION = "model", 2
TEXT_ENDINGS = (".ktensor", ".tns", ".txt")
#: Endings that promise some other format than our .npz.
OTHER_FORMATS = frozenset(FORMATS).union(
    (".hdf", ".h4", ".hdf4", ".he5", ".h5ad", ".cdf", ".netcdf", ".fits", ".nii", ".mtx", ".m", ".jld", ".jld2"),
    (".pq", ".arrow", ".feather", ".ipc", ".orc", ".avro", ".tab", ".db", ".sqlite", ".sqlite3", ".duckdb", ".sql"),
    (".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".rds", ".rda", ".rdata", ".sav", ".dta", ".sas7bdat"),
    (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".toml", ".xml", ".msgpack", ".pb"),
    (".pkl", ".pickle", ".joblib", ".dill", ".pt", ".pth", ".safetensors", ".onnx", ".keras", ".py", ".ipynb"),
    (".html", ".htm", ".md", ".tex", ".pdf", ".doc", ".docx", ".pptx"),
    (".png", ".jpg", ".jpeg", ".gif", ".svg", ".eps", ".tif", ".tiff", ".webp"),
    (".zip", ".gz", ".bz2", ".xz", ".zst", ".lz4", ".tar", ".tgz", ".7z", ".rar"),
)


def check_model_path(path: str | os.PathLike[str]) -> None:
    """Refuse a name that promises a format in which no model is written. An unknown ending, or none, means .npz."""
    suffix = Path(path).suffix.lower()
    if suffix in (".mat", ".csv") or suffix not in OTHER_FORMATS or (suffix != ".zip" and _is_text(Path(path))):
        return
    raise ValueError(
        f"cannot write {path}: a model is not written as {suffix}, but as .npz, .mat, .csv, "
        f"or text ({' '.join(TEXT_ENDINGS)}), which may also end in .gz"
    )


def check_holds_preprocessing(path: str | os.PathLike[str]) -> None:
    """Refuse a format that would lose a model's means and scales."""
    if _is_text(Path(path)) or ending(Path(path)) == ".csv":
        raise ValueError(f"cannot write {path}: it cannot hold what center and scale took out, so use .npz or .mat")


def _is_text(path: Path) -> bool:
    return ending(path) in TEXT_ENDINGS


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    check_model_path(path)
    if model.preprocessing:
        check_holds_preprocessing(path)
    path, tables = Path(path), preprocessing.encode(model.preprocessing)
    if _is_text(path):
        _write_ktensor(model, path)
    elif ending(path) == ".csv":
        raise ValueError(f"cannot write {path}: a model's table is written by its to_csv")
    elif ending(path) == ".mat":
        header = {"version": VERSION, "dtype": model.weights.dtype.name, **_description(model)}
        header["prior"] = {name: array.tolist() for name, array in _prior_arrays(model).items()}
        header["preprocessing"] = {name: table.ravel().tolist() for name, table in tables.items()}
        matlab.write_ktensor(path, model.weights, model.factors, json.dumps(header))
    else:
        arrays = {"weights": model.weights} | {f"factor_{mode}": factor for mode, factor in enumerate(model.factors)}
        archive.write(path, KIND, VERSION, _description(model), arrays | _prior_arrays(model) | tables)


def _description(model: Model) -> dict[str, Any]:
    return {"axes": labels.encode(model.axes), "info": dataclasses.asdict(model.info)}


def _prior_arrays(model: Model) -> dict[str, np.ndarray]:
    if model.prior is None:
        return {}
    noise, means, covariances, variances = model.prior
    arrays = {"prior_noise": np.array(noise), "prior_means": means, "prior_covariances": covariances}
    return arrays | {f"variances_{mode}": entries for mode, entries in enumerate(variances)}


def _prior(arrays: Mapping[str, Any], axes: Axes, rank: int) -> Prior | None:
    if "prior_noise" not in arrays:
        return None
    order = len(axes.shape)
    variances = checks.factor_list([arrays[f"variances_{mode}"] for mode in range(order)], axes.kept, "variances", rank)
    means, covariances = np.reshape(arrays["prior_means"], (order, rank)), np.array(arrays["prior_covariances"])
    return Prior(float(arrays["prior_noise"]), means, covariances.reshape(order, rank, rank), variances)


def _described(
    header: dict[str, Any], weights: np.ndarray, factors: list[np.ndarray], arrays: Mapping[str, Any]
) -> Model:
    axes = labels.decode(header["axes"])
    factors = checks.factor_list(factors, axes.kept, "the model", len(weights))
    info = FitInfo(**header["info"])
    if info.link not in LINKS:
        raise ValueError(f"the model has the link {info.link!r}, which this teracp does not know")
    prior = _prior(arrays, axes, len(weights))
    return Model(weights, factors, axes, info, prior, preprocessing=preprocessing.decode(arrays, axes.kept))


def is_model(path: Path) -> bool:
    if archive.is_archive(path) or ending(path) == ".npz":
        return True
    with reading_of(path):
        if ending(path) == ".mat" and not is_compressed(path):
            return matlab.holds_our_model(path)
        if not _is_text(path):
            return False
        with reading(path) as file:
            return b"ktensor" in [line.strip().lower() for line in file.read(4096).splitlines()]


def read_model(path: str | os.PathLike[str]) -> Model:
    path = Path(path)
    kind = ".npz" if archive.is_archive(path) else ending(path)
    if kind in (*TEXT_ENDINGS, ".mat"):
        path.stat()
        with reading_of(path):
            return _read_matlab(path) if kind == ".mat" else _read_ktensor(path)
    if kind == ".csv":
        path.stat()
        raise ValueError(f"{path} is a table, from which no model is read back: save the model as .npz or .mat")
    with archive.opened(path, KIND, VERSION) as (header, arrays):
        factors = [arrays[f"factor_{mode}"] for mode in range(len(header["axes"]["shape"]))]
        return _described(header, arrays["weights"], factors, arrays)


def _read_matlab(path: Path) -> Model:
    weights, factors, text = matlab.read_ktensor(path)
    weights = checks.real_array(weights, "the weights")
    if text is None:
        shape = checks.tensor_shape(map(len, factors))
        return Model.of(weights, checks.factor_list(factors, shape, "the model", len(weights)))
    header = json.loads(text)
    if header["version"] > VERSION:
        raise ValueError(f"{path} has format version {header['version']}, which needs a newer teracp")
    dtype = checks.working_dtype(header["dtype"])
    factors = [factor.astype(dtype, order="C") for factor in factors]
    return _described(header, weights.astype(dtype), factors, header.get("prior", {}) | header.get("preprocessing", {}))


def _write_ktensor(model: Model, path: Path) -> None:
    if model.axes.kept != model.shape:
        raise ValueError("ktensor text cannot say which ids a model's rows stand for: save it as .npz")
    if model.info.link != "identity":
        raise ValueError(f"ktensor text cannot hold the link of the {model.info.loss} loss: save the model as .npz")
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
