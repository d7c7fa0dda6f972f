"""The methods that ``cp(method=...)`` takes. An option that belongs to one method lives here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core import checks
from ..engines.sparse.plan import SCHEMES


def _check_engine(engine: str) -> None:
    if engine not in SCHEMES:
        raise ValueError(f"engine must be one of {', '.join(SCHEMES)}, not {engine!r}")


@dataclass(frozen=True)
class ALS:
    """Alternating least squares on the data itself.

    Args:
        engine: the sparse MTTKRP scheme: "auto", "coo", "csf" or "tree". Dense data always uses a tree.
        accelerate: extrapolate each update, in a way that cannot raise the error, and take the modes
            in the cheapest order. False gives textbook ALS: modes 0 to N-1, one sweep an iteration.
    """

    engine: str = "auto"
    accelerate: bool = True

    def __post_init__(self) -> None:
        _check_engine(self.engine)


@dataclass(frozen=True)
class GaussNewton:
    """Damped Gauss-Newton on the same MTTKRP engines, for complete data without constraints."""

    engine: str = "auto"

    def __post_init__(self) -> None:
        _check_engine(self.engine)


@dataclass(frozen=True)
class Streamed:
    """Out of core: a start from a sample or a sketch, and then exact passes over the data.

    Args:
        passes: the most times to read the data, the start and the last measurement included.
    """

    passes: int | None = None

    def __post_init__(self) -> None:
        if self.passes is not None:
            checks.whole(self.passes, "passes (one to start, and one to measure the error)", 2)


@dataclass(frozen=True)
class Paracomp:
    """The Trillion-Tensor algorithm of Zhang, Liu and Zhou: CP of many random compressions, merged.

    Args:
        replica: the length of each replica's modes, or one length per mode.
        replicas: how many. By default the least that determines the factors, plus 10.
        anchors: the number of columns that all the replicas' matrices share. By default 2.
        block: the length of the blocks in which the data is read, or one length per mode.
    """

    replica: int | Sequence[int] = 50
    replicas: int | None = None
    anchors: int | None = None
    block: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            several = isinstance(value, Sequence) and name in ("replica", "block")
            for number in value if several else [] if value is None else [value]:
                checks.whole(number, name, 2 if name == "anchors" else 1)


Method = ALS | GaussNewton | Streamed | Paracomp
