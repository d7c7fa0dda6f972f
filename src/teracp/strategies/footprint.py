"""The memory that solvers hold beside their engines."""

from __future__ import annotations

from .request import Request


def working_bytes(shape: tuple[int, ...], request: Request, newton: bool, copies: int | None = None) -> int:
    """What a solver holds beside its engine: ``copies`` of the factors, and matrices of rank x rank."""
    order = len(shape)
    copies = (14 if newton else 8) if copies is None else copies
    squares = order * (order + 24) if newton else 2 * order + 10
    if request.objective.prior:
        copies, squares = copies + 4, squares + 8 * order + 12
    return 8 * request.rank * (copies * sum(shape) + squares * request.rank)
