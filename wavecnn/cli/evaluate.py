"""The `evaluate` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import options
from wavecnn.cli.options import PATH
from wavecnn.cli.report_files import check_report_paths, write_reports


def _parse_named_directories(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Path]:
    assignments = (text.partition("=") for text in texts)
    directories = {name: Path(path) for name, _, path in assignments if name and path}
    if len(directories) != len(texts):
        raise click.BadParameter(f"expected NAME=DIR with unique names, got {' '.join(texts)}")
    return directories


@click.command("evaluate")
@click.argument("pairs", type=PATH)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME|FILE",
    help="Preset, baseline or .keras file. Repeat the option to compare several.",
)
@click.option(
    "--results",
    multiple=True,
    metavar="NAME=DIR",
    callback=_parse_named_directories,
    help="Another program's outputs, to score beside the models. May be repeated.",
)
@options.create_window_option("Data range.  [default: -1000:1000 for CT, else the clean images']")
@click.option("--by-patient", is_flag=True, help="Also print the scores of each patient.")
@options.create_context_option("Use the neighboring slices that the pair file records, or not.")
@options.read_options
@click.option("--report", type=PATH, help="Write a self-contained HTML report.")
@click.option("--json", type=PATH, help="Write the scores as JSON.")
@click.option("--csv", type=PATH, help="Write the scores as CSV.")
@options.overwrite_option
def evaluate_models(
    pairs: Path,
    models: tuple[str, ...],
    by_patient: bool,
    report: Path | None,
    json: Path | None,
    csv: Path | None,
    overwrite: bool,
    **arguments: Any,
) -> None:
    """Score models on a pair file: PSNR, SSIM and RMSE for each condition."""
    from wavecnn import evaluation

    inputs = [pairs, *arguments["results"].values()]
    check_report_paths([report, json, csv], overwrite, inputs, models)
    result = evaluation.evaluate(pairs, models, progress=True, **arguments)
    click.echo(result.to_text(by_patient))
    write_reports(
        [(report, result.to_html), (json, result.to_json), (csv, result.to_csv)], overwrite
    )
