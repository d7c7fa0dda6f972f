"""Owners for the rows of a hypergraph partition."""

from __future__ import annotations

import numpy as np

from ....machine.simd import kernel
from .pattern import starts_of

ROW_IMBALANCE = 1.09


def balanced_owners(rows: np.ndarray, users: np.ndarray, length: int, parts: int, sending: np.ndarray) -> np.ndarray:
    """Owners that even out the rows and the traffic. ``sending`` is each part's so far, and is updated.

    The rows with the least choice go first. A row goes to the busiest of its users that has room,
    which then need not send it, or else to the part with the fewest rows.
    """
    choices = np.bincount(rows, minlength=length)
    order = np.argsort(np.where(choices, choices, parts + 1), kind="stable")
    most = max(int(ROW_IMBALANCE * length / parts), -(-length // parts))
    owners = np.empty(length, np.int32)
    _choose(order, starts_of(choices), users, most, sending, np.zeros(parts, np.int64), owners)
    return owners


@kernel
def _choose(
    order: np.ndarray,
    starts: np.ndarray,
    users: np.ndarray,
    most: int,
    sending: np.ndarray,
    owned: np.ndarray,
    owners: np.ndarray,
) -> None:
    emptiest, fewest = 0, 0
    for row in order:
        owner = -1
        for part in users[starts[row] : starts[row + 1]]:
            if owned[part] < most and (owner < 0 or sending[part] > sending[owner]):
                owner = part
        if owner >= 0:
            sending[owner] -= 1
        else:
            while owned[emptiest] > fewest:  # parts only gain rows, so the search goes on from where it stopped
                emptiest = (emptiest + 1) % len(owned)
                fewest += emptiest == 0
            owner = emptiest
        owners[row] = owner
        owned[owner] += 1
