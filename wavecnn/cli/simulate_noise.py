"""The `simulate-noise` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import options


@click.command("simulate-noise")
@click.option(
    "--kind",
    required=True,
    metavar="NAME",
    help="Noise model: gaussian, poisson, speckle, rician, impulse or poisson-additive.",
)
@click.option(
    "--level",
    required=True,
    type=float,
    help="Standard deviation at intensity 1 on a 0..1 scale, or the fraction of impulses.",
)
@click.option("--correlation", default=0.0, help="Spatial correlation width, in pixels.")
@options.simulation_options
def simulate_noise(inputs: tuple[Path, ...], output: Path, **arguments: Any) -> int:
    """Add noise to any images, and write a pair file."""
    from wavecnn import datasets

    arguments = options.drop_unset_options(arguments)
    result = datasets.simulate_noise(inputs, output, progress=True, **arguments)
    click.echo(f"Wrote {int(result)} slice(s) to {output}")
    return int(bool(result.failures))
