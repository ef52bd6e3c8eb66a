"""The `info` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import messages, options
from wavecnn.cli.options import PATH

DETAIL_COLUMNS = ("thickness", "kernel", "description")
COLUMNS = ("series", "patient", "modality", "slices", "size", "spacing", "units", *DETAIL_COLUMNS)


@click.command("info")
@click.argument("input", type=PATH)
@options.read_options
def list_series(input: Path, **arguments: Any) -> int:
    """List the series in a file or directory."""
    from tabulate import tabulate

    from wavecnn import io

    contents, rows = io.survey(input, **arguments), []
    for series_number, series in enumerate(contents.entries, 1):
        if isinstance(series, Path):
            row: list[Any] = [series_number, "unreadable", *[None] * (len(COLUMNS) - 2), series]
        else:
            assert series.origin
            size, spacing = (
                "x".join(f"{value:.4g}" for value in values or ())
                for values in (series.shape[-2:], series.spacing)
            )
            row = [series_number, series.patient, series.modality, len(series), size, spacing]
            row += [series.units, *map(series.origin.details.get, DETAIL_COLUMNS), series.name]
        rows.append([messages.format_single_line(str(cell or "-")) for cell in row])
    click.echo(tabulate(rows, [*COLUMNS, "path"], "plain", disable_numparse=True))
    return messages.report_failures(contents.damaged)
