"""The `export` command."""

from pathlib import Path

import click

from wavecnn.cli import options
from wavecnn.cli.options import PATH


@click.command("export")
@click.argument("model", metavar="NAME|FILE")
@options.create_output_option("Model directory for TensorFlow Serving.")
@click.option(
    "--geometry", type=PATH, metavar="FILE.json", help="Scan geometry, for a sinogram model."
)
@click.option("--size", type=int, help="Matrix size, for a sinogram model.")
@click.option("--version", default=1, help="Model version, which names the subdirectory.")
@options.overwrite_option
def export_model(
    model: str, output: Path, geometry: Path | None, size: int | None, version: int, overwrite: bool
) -> None:
    """Write a SavedModel for TensorFlow Serving."""
    from wavecnn import export
    from wavecnn.recon.geometry_file import read_geometry

    if size is not None and not geometry:
        raise click.UsageError("--size requires --geometry; an image model takes any size")
    scan_geometry = read_geometry(geometry, size=size) if geometry else None
    click.echo(f"Wrote {export.export_model(model, output, scan_geometry, version, overwrite)}")
