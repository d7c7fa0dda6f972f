import dataclasses
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

import teracp
from teracp.analysis.kinds import kinds_of, positions
from teracp.analysis.plots import BLUE, ORANGE
from teracp.cli import main
from teracp.core.axes import Axes

SPIKES, SPECTRA = teracp.gallery.spikes(), teracp.gallery.fluorescence(samples=12)


def test_each_mode_is_drawn_as_what_it_is(flights):
    assert kinds_of(SPIKES.truth) == ["bars", "line", "points"]
    assert kinds_of(SPECTRA.truth) == kinds_of(teracp.CPModel.of(*SPECTRA.truth)) == ["bars", "line", "line"]
    assert kinds_of(teracp.cp(flights, 1)) == ["top", "top", "line", "line"]
    neuron, time, trial = SPIKES.truth.plot([0], Figure()).axes
    heights = [bar.vertices[1, 1] for bar in neuron.collections[0].get_paths()]
    np.testing.assert_array_equal(heights, SPIKES.truth.factors[0][:, 0])
    assert len(heights) == 120 and time.lines[0].get_xdata()[-1] == 1980
    np.testing.assert_array_equal(trial.collections[0].get_offsets()[:, 1], SPIKES.truth.factors[2][:, 0])


def test_a_climate_calendar_is_a_line():
    days = [f"2001-{month:02}-30 00:00:00" for month in range(1, 13)]
    model = dataclasses.replace(SPECTRA.truth, axes=Axes.of(SPECTRA.data.shape, None, [days, None, None]))
    assert kinds_of(model)[0] == "line"
    np.testing.assert_allclose(np.diff(positions(model.labels[0])), 1 / 12)


def test_colours_go_by_label():
    cue = SPIKES.conditions["cue"]
    for given in (cue, pd.Series(cue, np.arange(150)).iloc[::-1], pd.Series(cue)[::-1], dict(enumerate(cue))):
        dots = SPIKES.truth.plot([0], Figure(), color={"trial": given}).axes[2].collections[0]
        np.testing.assert_allclose(dots.get_facecolors(), [to_rgba(BLUE if c == "left" else ORANGE) for c in cue])
    SPIKES.truth.plot([0], Figure(), color={"trial": [r"$\frac$", "_b"] * 75}).savefig(io.BytesIO())


def test_maps_and_overlays():
    _, emission, excitation = SPECTRA.truth.factors
    mesh = SPECTRA.truth.plot([2], Figure(), map=True).axes[1].collections[0]
    np.testing.assert_allclose(mesh.get_array(), np.outer(emission[:, 2], excitation[:, 2]))
    lines = SPECTRA.truth.plot(figure=Figure(), overlay=True).axes[1].lines
    np.testing.assert_allclose([line.get_ydata() for line in lines[:6]], emission.T)


def test_the_report_names_outliers_as_text(tmp_path):
    values = np.asarray(teracp.gallery.planted((10, 9, 8), 2, noise=0.1))
    values[3] += np.random.default_rng(0).standard_normal((9, 8))
    X = teracp.load(values, axes={"<i>s": [f"<b>{n}" for n in range(10)], "x": None, "y": None})
    model = teracp.cp(X, 2)
    model.report(tmp_path / "m.html", X)
    page = (tmp_path / "m.html").read_text()
    assert "<th>leverage<tr><td>&lt;b&gt;3<td>" in page and "<b>" not in page and "<i>" not in page
    assert f"core consistency<td>{model.core_consistency(X):.1f}" in page
    assert model.plot_influence(X, 0, Figure()).axes[0].texts[0].get_text() == "<b>3"


def test_the_gallery_holds_its_truth_without_xarray():
    code = "import sys, teracp; teracp.cp(teracp.gallery.spikes().data, 1); sys.exit('xarray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    X, truth = teracp.gallery.fluorescence(noise=0)
    assert np.nanmax(abs(X - truth.to_dense())) < 1e-12
    assert SPIKES.data.sum() == pytest.approx(SPIKES.truth.to_dense().sum(), rel=0.02)


def test_the_shell_on_a_pattern(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    values = np.asarray(teracp.gallery.planted((10, 9, 8), 2, noise=0.1))
    values[3, 2, 1] += 3
    for number, matrix in enumerate(values):
        pd.DataFrame(matrix, range(300, 309), range(240, 248)).to_csv(f"=s{number}.csv")

    def run(line):
        capsys.readouterr()
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert run("info *.csv")["shape"] == run("fit *.csv -r 2 -o m.npz")["shape"] == [10, 9, 8]
    assert run("outliers m.npz . --cells")["cells"][0]["labels"] == {"sample": "=s3", "row": 302, "column": 241}
    assert run("outliers m.npz *.csv --csv odd.out")["slices"][0]["labels"] == {"sample": "=s3"}
    assert pd.read_csv("odd.out")["sample"][0] == "'=s3"
    assert run("split-half *.csv --like m.npz")["validated"]
    assert run("match m.npz m.npz --skip sample")["score"] == pytest.approx(1)
    assert run("consistency m.npz *.csv")["core_consistency"] > 99
    assert np.shape(run("bootstrap m.npz *.csv --repeats 9 --level 0.8")["lower"][1]) == (9, 2)
    assert main(["outliers", "m.npz", "*.csv", "--csv", "=s0.csv"]) == 1
    assert "also an input" in capsys.readouterr().err
