"""The command line. Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence

import click

from . import checking, daily, examples, figures, fitting, launcher, models, rank, tensors


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="teracp")
def teracp() -> None:
    """CP (CANDECOMP/PARAFAC) decomposition of dense, sparse and out-of-core tensors."""


for _command in (
    fitting.fit,
    rank.rank,
    tensors.info,
    tensors.convert,
    tensors.generate,
    tensors.partition,
    models.show,
    models.predict,
    daily.recommend,
    daily.update,
    daily.split,
    daily.evaluate,
    models.report,
    figures.plot,
    checking.outliers,
    checking.consistency,
    checking.match,
    checking.split_half,
    checking.bootstrap,
    examples.example,
):
    teracp.add_command(_command)


def _say(kind: str, message: object) -> None:
    if launcher.speaks():
        click.echo(f"teracp: {kind}: {' '.join(str(message).split())}", err=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. A fault is one line and a non-zero status."""
    atexit.register(gc.freeze)  # spares the exit a search for garbage among all that was imported
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            return teracp.main(arguments, "teracp", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message(), err=True)
            return 2
        except click.ClickException as error:
            _say("error", error.format_message())
            return error.exit_code
        except (click.Abort, KeyboardInterrupt):
            _say("error", "interrupted before there was a result")
            return 130
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except OSError as error:
            _say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
            return 1
        except (ValueError, TypeError, ImportError, MemoryError) as error:
            _say("error", str(error) or "out of memory")
            return 1
