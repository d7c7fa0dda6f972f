"""``teracp rank``."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click

from ..core import checks
from ..io.atomic import replacing
from ..io.load import load
from . import options
from .fitting import cp_options, solving
from .options import OUTPUT, Data, check_outputs


def _ranks(text: str) -> list[int]:
    """Such as 1-8 or 2,4,8."""
    ends = [
        [checks.whole(int(end), "a rank", 1, checks.MAX_RANK) for end in re.split(r"-|\.\.|:", part)]
        for part in text.split(",")
    ]
    return [rank for part in ends for rank in range(part[0], part[-1] + 1)]


@click.command()
@options.data_argument
@click.option("--ranks", type=_ranks, default="1-8", show_default=True, help="Such as 1-8 or 2,4,8.")
@click.option("--plot", type=OUTPUT, help="Save a figure here (.png, .svg or .pdf).")
@options.as_json
@options.reading_without_limits
@solving
def rank(
    file: Data, ranks: list[int], plot: Path | None, as_json: bool, reading: dict[str, Any], solving: dict[str, Any]
) -> None:
    """Compare ranks, and recommend one."""
    from ..api.rank import select_rank

    check_outputs([file], [plot])
    selection = select_rank(load(file, **reading, **options.limits_of(solving)), ranks, **cp_options(solving))
    if as_json:
        scores = [score._asdict() for score in selection.scores]
        starts = [start._asdict() for start in selection.starts]
        options.print_json({"best": selection.best, "reason": selection.reason, "ranks": scores, "starts": starts})
    else:
        click.echo(selection)
    if plot:
        from matplotlib.figure import Figure

        with replacing(plot) as image:
            selection.plot(Figure()).savefig(image, format=plot.suffix[1:].lower() or "png", dpi=150)
