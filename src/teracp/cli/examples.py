"""``teracp example``."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

from .. import gallery
from ..io.model_file import check_model_path
from .options import OUTPUT, check_outputs


@click.command()
@click.argument("name", type=click.Choice(["fluorescence", "spikes"]))
@click.argument("folder", type=OUTPUT)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--truth", type=OUTPUT, help="Save the model that made the data here.")
@click.option("--conditions", type=OUTPUT, help="spikes: write each trial's cue here, as CSV.")
def example(name: str, folder: Path, seed: int, truth: Path | None, conditions: Path | None) -> None:
    """Write a new folder of made-up measurements: a CSV file for each sample, or for each trial."""
    import pandas as pd

    from ..analysis.frames import write_frame

    if folder.exists():
        raise ValueError(f"{folder} exists: name a new folder")
    if conditions and name != "spikes":
        raise ValueError("only spikes has conditions")
    check_outputs([], [folder, truth, conditions])
    if truth:
        check_model_path(truth)
    made = gallery.spikes(seed) if name == "spikes" else gallery.fluorescence(seed, scatter=True)
    cube = made.data.transpose(2, 0, 1) if name == "spikes" else made.data
    samples, rows, columns = cube.labels
    folder.mkdir()
    for sample, matrix in zip(samples, np.asarray(cube)):
        pd.DataFrame(matrix, rows, columns).to_csv(folder / f"{sample}.csv", float_format="%.6g")
    if truth:
        made.truth.save(truth)
    if conditions:
        write_frame(pd.DataFrame({"trial": samples, **made.conditions}), conditions)
