"""The gallery's random events."""

import numpy as np
import pytest

import teracp
from teracp.cli import main
from teracp.gallery import Events, events, workload


def drawn(source):
    return np.concatenate([coords for coords, _ in source])


def test_events_depend_on_the_seed_and_not_on_the_chunks(monkeypatch):
    first = drawn(Events((30, 2**62, 1), 5000))
    monkeypatch.setattr(events, "CHUNK_INDICES", 1000)
    assert np.array_equal(first, drawn(Events((30, 2**62, 1), 5000)))
    assert (first[:, 1] != drawn(Events((30, 2**62, 1), 5000, seed=1))[:, 1]).all()
    assert first.min() == 0 and first[:, 0].max() == 29 and 2**61 < first[:, 1].max() < 2**62


@pytest.mark.parametrize("skew", [0, 0.9, 1.5])
def test_rows_follow_zipfs_law_in_no_order(skew):
    counts = np.bincount(drawn(Events((3000, 2), 10**6, skew=skew, communities=1))[:, 0], minlength=3000)
    law = np.arange(1, 3001) ** -float(skew)
    assert np.abs(np.sort(counts)[::-1].cumsum() / 10**6 - law.cumsum() / law.sum()).max() < 0.03
    assert abs(np.corrcoef(np.arange(3000), counts.argsort().argsort())[0, 1]) < 0.06


def test_modes_share_their_communities():
    X = Events((300, 300), 200_000, skew=3, communities=10).tensor()
    singular = np.linalg.svd(X.to_dense(), compute_uv=False)
    assert singular[9] > 0.8 * singular[0] > 20 * singular[10]


def test_a_workload_has_its_known_size_and_no_empty_row():
    X = workload("tags3", entries=200_000).tensor()
    assert X.values.sum() == 200_000 and X.shape == tuple(len(np.unique(column)) for column in X.coords.T)
    assert workload("clusters3").tensor().nnz == pytest.approx(997614, rel=0.002)
    with pytest.raises(ValueError, match="there are fibers3"):
        workload("nell")


def test_generate_writes_them(tmp_path, capsys):
    path = str(tmp_path / "x.tcs")
    for flags, source in (
        ("--shape 9,8,70 --entries 900 --skew 2 --seed 3", Events((9, 8, 70), 900, skew=2, seed=3)),
        ("--workload billion3 --entries 900 --memory 50kB", workload("billion3", entries=900)),
    ):
        assert main(["generate", path, *flags.split()]) == 0
        assert teracp.load(path).shape == source.shape and teracp.load(path).checksum == source.tensor().checksum
    for flags in ("", "--entries 5", "--workload tags3 --skew 1", "--shape 3,3 --entries 5 -r 2", "--shape 3,3"):
        assert main(["generate", path, *flags.split()]) == 2
        assert capsys.readouterr().err.count("\n") == 1
