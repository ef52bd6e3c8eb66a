"""The `pair` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import options
from wavecnn.cli.options import PATH


@click.command("pair")
@click.argument("degraded", type=PATH)
@click.argument("clean", type=PATH)
@options.create_output_option("Output pair file.")
@options.create_series_option("--degraded-series")
@options.create_series_option("--clean-series")
@click.option(
    "--check-alignment/--no-check-alignment",
    default=True,
    help="Refuse pairs whose pixels are misaligned.",
)
@options.read_options
@options.overwrite_option
def create_pair_file(degraded: Path, clean: Path, output: Path, **arguments: Any) -> int:
    """Match degraded and clean images into a pair file."""
    from wavecnn import datasets

    result = datasets.pair(degraded, clean, output, progress=True, **arguments)
    click.echo(f"Wrote {int(result)} pair(s) to {output}")
    return int(bool(result.failures))
