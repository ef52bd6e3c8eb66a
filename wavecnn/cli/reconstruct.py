"""The `reconstruct` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import messages, options
from wavecnn.cli.options import PATH


def _parse_rows(text: str) -> slice:
    start, stop = (int(bound) if bound else None for bound in text.split(":"))
    return slice(start, stop)


def _parse_angles(text: str) -> Path | slice | list[float]:
    if set(text) - set("0123456789+-.,:e "):
        return Path(text)
    if ":" in text:
        start, stop = map(float, text.split(":"))
        return slice(start, stop)
    return [float(angle) for angle in text.split(",")]


def _parse_center(text: str) -> str | float:
    return text if text == "auto" else float(text)


@click.command("reconstruct")
@click.argument("sinogram", type=PATH)
@options.create_model_option("fbp, sirt, tv, a preset or a .keras file.", default="fbp")
@options.write_options
@click.option("--size", type=int, help="Matrix size.  [default: the detector's width]")
@click.option(
    "--pixel-size", type=float, metavar="MM", help="Pixel size. With a .npy input it selects HU."
)
@click.option(
    "--geometry", type=PATH, metavar="FILE.json", help="Scan geometry.  [default: parallel beam]"
)
@click.option("--units", type=click.Choice(["hu", "attenuation"], False), help="Output units.")
@click.option("--mu-water", type=float, help="Attenuation of water per mm.  [default: 0.0192]")
@click.option(
    "--angles",
    metavar="A:B|LIST|FILE",
    callback=options.create_parser_callback(_parse_angles, "A:B, a comma-separated list or a file"),
    help="View angles: evenly spaced over [A, B), or listed.",
)
@click.option("--angle-units", type=click.Choice(["degrees", "radians"]), help="Angle units.")
@click.option(
    "--center",
    metavar="BIN|auto",
    callback=options.create_parser_callback(_parse_center, "a bin position or auto"),
    help="Center of rotation.  [default: auto; for .npy, the detector's middle]",
)
@click.option("--flats", type=PATH, help="TIFF flat fields: a file or a directory.")
@click.option("--darks", type=PATH, help="TIFF dark fields: a file or a directory.")
@click.option(
    "--rows",
    default=":",
    show_default=False,
    metavar="A:B",
    callback=options.create_parser_callback(_parse_rows, "A:B"),
    help="Reconstruct only the detector rows in [A, B).",
)
@click.option("--views", type=int, help="Use only this many evenly spread views.")
@click.option("--rings", is_flag=True, help="Remove the stripes that cause ring artifacts.")
@click.option(
    "--input-type",
    type=click.Choice(["counts", "line-integrals"]),
    help="Values of a scan without flat fields.  [default: inferred from the data]",
)
@click.option("--air-level", type=float, help="Counts in air, for a scan without flat fields.")
@click.option("--skip-checks", is_flag=True, help="Warn about an unsuitable scan, and continue.")
@options.create_context_option(
    "Use neighboring slices: in a measured scan, also in a .npy stack, or never.", "volume"
)
@options.filter_option
@options.engine_option
def reconstruct_scan(sinogram: Path, output: Path, **arguments: Any) -> None:
    """Reconstruct .npy sinograms, Data Exchange HDF5 or TIFF projections."""
    from wavecnn.inference import reconstruct_files

    def print_line(line: str) -> None:
        click.echo(messages.replace_argument_names(line, reconstruct_scan))

    result = reconstruct_files(sinogram, output, progress=True, report=print_line, **arguments)
    units = "in HU" if result.units == "hu" else "of attenuation"
    click.echo(f"Wrote {result.slice_count} slice(s) {units} to {output}")
    if result.residual is not None:
        click.echo(f"Relative residual between its projections and the scan: {result.residual:.5f}")
