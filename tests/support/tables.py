"""Event tables for tests, and what they should give."""

import numpy as np
import pandas as pd
import pytest

from teracp.io.tables import lines, scan, sharing


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a table of a few hundred rows take the path of one with millions."""
    monkeypatch.setattr(lines, "HEAD_BYTES", 256)
    monkeypatch.setattr(scan, "MOST_BLOCK", 2048)
    monkeypatch.setattr(scan, "MOST_BATCH", 2048)
    monkeypatch.setattr(sharing, "LEAST_SPAN", 256)


def log(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    users = np.array(["ann", "bo", "Z\u00fcrich", "a name of many more bytes", *(f"user {n}" for n in range(20))])
    when = pd.Timestamp("2023-12-20") + pd.to_timedelta(rng.integers(30 * 86400, size=rows), "s")
    amount = rng.integers(1, 400_000, rows) / 100
    return pd.DataFrame(
        {"user": rng.choice(users, rows), "item": rng.integers(12, size=rows), "when": when, "amount": amount}
    )


def cells_of(X):
    """By their labels, as text."""
    labels = [list(map(str, X.axes.row_labels(mode)[X.coords[:, mode]])) for mode in range(X.ndim)]
    return dict(zip(zip(*labels), X.values.tolist()))


def grouped(frame, *keys, how="sum"):
    """The plain reference. A key is a column's name, or a column."""
    keys = [(frame[key] if isinstance(key, str) else key).astype(str) for key in keys]
    return pytest.approx(frame.groupby(keys)["amount"].agg(how).to_dict())
