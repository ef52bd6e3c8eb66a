"""The `simulate-low-dose` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import options


@click.command("simulate-low-dose")
@click.option("--photons", default=5e4, help="Incident photons per ray.")
@click.option("--electronic", default=2.0, help="Electronic noise: standard deviation in photons.")
@click.option("--geometry", default="parallel", metavar="parallel|fan", help="Scan geometry.")
@click.option("--views", default=720, help="View count.")
@options.filter_option
@options.engine_option
@options.simulation_options
def simulate_low_dose(inputs: tuple[Path, ...], output: Path, **arguments: Any) -> int:
    """Add the noise of a lower dose to CT slices, and write a pair file."""
    from wavecnn import datasets

    arguments = options.drop_unset_options(arguments)
    result = datasets.simulate_low_dose(inputs, output, progress=True, **arguments)
    click.echo(f"Wrote {int(result)} slice(s) to {output}")
    return int(bool(result.failures))
