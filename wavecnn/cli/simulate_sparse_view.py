"""The `simulate-sparse-view` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import options


@click.command("simulate-sparse-view")
@options.create_views_option("View counts.  [default: 90,120,180]")
@click.option("--size", type=int, help="Matrix size.  [default: 256]")
@click.option("--photons", type=float, help="Incident photons per ray.  [default: no noise]")
@click.option(
    "--geometry", default="parallel", metavar="parallel|fan|FILE.json", help="Scan geometry."
)
@options.filter_option
@options.engine_option
@options.simulation_options
def simulate_sparse_view(inputs: tuple[Path, ...], output: Path, **arguments: Any) -> int:
    """Simulate sparse-view scans of CT slices, and write a pair file."""
    from wavecnn import datasets

    arguments = options.drop_unset_options(arguments)
    result = datasets.simulate_sparse_view(inputs, output, progress=True, **arguments)
    click.echo(f"Wrote {int(result)} slice(s) to {output}")
    return int(bool(result.failures))
