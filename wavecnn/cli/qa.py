"""The `qa` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import messages, options
from wavecnn.cli.options import PATH
from wavecnn.cli.report_files import check_report_paths, write_reports


def _parse_floats(text: str) -> list[float]:
    return [float(item) for item in text.split(",")]


@click.command("qa")
@options.create_model_option("Preset or .keras file to test.", required=True)
@options.create_output_option("Output HTML report.")
@click.option("--json", type=PATH, help="Also write the measurements as JSON.")
@options.create_views_option("View counts.  [default: 90,120,180 for sparse views, else 360]")
@click.option(
    "--photons",
    metavar="N,N,...",
    callback=options.create_parser_callback(_parse_floats, "photon counts such as 1e5,4e5"),
    help="Incident photons per ray.  [default: 1e6 for sparse views, else 1e5,4e5,1.6e6]",
)
@click.option(
    "--baseline", metavar="NAME|FILE", help="Method to show beside FBP.  [default: tv or nlm]"
)
@click.option("--slices", type=PATH, help="CT images to use in place of the demo's slice.")
@click.option("--scans", default=24, help="Number of water phantom scans for each condition.")
@click.option("--size", default=256, metavar="128|256|512", help="Matrix size.")
@click.option("--ascent-steps", default=16, help="Gradient ascent steps of the stability test.")
@options.create_context_option("Test the model with neighboring slices if it uses them, or not.")
@options.seed_option
@options.create_series_option()
@options.read_options
@options.pixel_size_option
@options.overwrite_option
def run_qa(model: str, output: Path, json: Path | None, overwrite: bool, **arguments: Any) -> None:
    """Measure a CT model's HU accuracy, noise, resolution, lesion detectability and stability."""
    from wavecnn.evaluation.qa import qa

    models = [model, arguments["baseline"]]
    check_report_paths([output, json], overwrite, [arguments["slices"]], models)
    result = qa(model, progress=True, **arguments)
    for line in result.to_text().splitlines():
        click.echo(messages.escape_control_characters(line))
    write_reports([(output, result.to_html), (json, result.to_json)], overwrite)
    click.echo(f"Wrote {output}")
