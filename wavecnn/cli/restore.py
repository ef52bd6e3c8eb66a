"""The `restore` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import messages, options
from wavecnn.cli.options import PATH
from wavecnn.cli.report_files import check_report_paths, write_reports


@click.command("restore")
@click.argument("input", type=PATH)
@options.create_model_option(
    "Preset or .keras file.  [default: low-dose-ct for DICOM CT, sparse-view for other input in "
    "HU, else denoise]"
)
@click.option("--strength", default=1.0, help="Blend from 0, the input, to 1, the model's result.")
@options.noise_level_option
@options.create_context_option(
    "Use neighboring slices: within each regular volume, in any stack, or never.", "volume"
)
@click.option("--report", type=PATH, help="Write an HTML report that shows what was removed.")
@options.write_options
@options.create_series_option()
@options.read_options
@options.pixel_size_option
@options.scheduler_option
def restore_images(
    input: Path, output: Path, model: str | None, report: Path | None, **arguments: Any
) -> int:
    """Restore an image file, a DICOM series or a whole directory."""
    from wavecnn.inference import restore_files

    check_report_paths([report], arguments["overwrite"], [input, output], [model])
    residual_report = None
    if report:
        from wavecnn.evaluation import Removal

        residual_report = Removal()
    summary = restore_files(
        input, output, model, observe=residual_report, progress=True, **arguments
    )
    if residual_report is not None:
        write_reports([(report, residual_report.to_html)], arguments["overwrite"])
    for name, series_count in summary.models.items():
        line = f"Model: {messages.format_single_line(name)} for {series_count} series"
        if volume_count := summary.series_with_neighbors.get(name):
            line += f", {volume_count} with neighboring slices"
        click.echo(line)
    line = f"Wrote {summary.slices} slice(s) of {summary.series} series to {output}"
    if summary.already_complete:
        line += f"; {summary.already_complete} series were there already"
    click.echo(line)
    return messages.report_failures(summary.failures)
