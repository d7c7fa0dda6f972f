"""The default sparse call, from shuffled coordinates in memory to a model, beside ALTO's set-up and default run."""

import argparse
import re
import statistics
from pathlib import Path

import numpy as np
from common import against, header, process, row, sparse_file, timed

import teracp

RANK = 16


def ours(coords, values, shape, seed):
    seconds, model = timed(lambda: teracp.cp(teracp.SparseTensor(coords, values, shape), RANK, seed=seed))
    return seconds, 1 - model.info.rel_error


def alto(program, file, seed):
    """By its own clocks, which leave out the reading of the file."""
    output = process([program, "-l", "als", "-r", RANK, "-x", seed + 1, "-i", file])[2]
    times = re.findall(r"ALTO: \w+ time = ([\d.]+)", output) + re.findall(r"Total time.*?([\d.]+) s", output)
    return sum(map(float, times)), float(re.findall(r"\sfit: (\S+)", output)[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=sparse_file, help=".tns files, or names of workloads")
    parser.add_argument("--alto", type=Path, help="its binary")
    parser.add_argument("--seeds", type=int, default=5)
    arguments, ratios = parser.parse_args(), []
    header("tensor", "teracp", "ALTO", "our fit", "ALTO's")
    for file in arguments.files:
        X = teracp.load(file)
        order = np.random.default_rng(0).permutation(X.nnz)
        given, seeds = (X.coords[order], X.values[order], X.shape), range(arguments.seeds)
        ours(*given, 0)  # loads the kernels
        seconds, fit = np.median([ours(*given, seed) for seed in seeds], axis=0)
        theirs, their_fit = None, np.nan
        if arguments.alto:
            theirs, their_fit = np.median([alto(arguments.alto.resolve(), file, seed) for seed in seeds], axis=0)
            ratios.append(theirs / seconds)
        row(file.stem, seconds, against(seconds, theirs), f"{fit:.4g}", f"{their_fit:.4g}")
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")
