"""The `train` command."""

from pathlib import Path
from typing import Any

import click

from wavecnn.cli import options
from wavecnn.cli.options import PATH


def _parse_fraction_or_path(text: str) -> float | Path:
    return float(text) if text.replace(".", "", 1).lstrip("-").isdecimal() else Path(text)


def _parse_patient_ids(text: str) -> list[str]:
    return [patient_id.strip() for patient_id in text.split(",")]


@click.command("train")
@click.argument("pairs", type=PATH)
@options.create_model_option("Preset or .keras file to start from.", required=True)
@options.create_output_option("Output .keras file.")
@click.option("--epochs", type=int, help="Number of epochs, in place of the recipe's.")
@click.option("--minutes", type=float, help="Approximate time limit.")
@click.option("--recipe", type=PATH, metavar="FILE", help="TOML recipe.  [default: the model's]")
@click.option(
    "--val",
    default="0.2",
    metavar="FRACTION|FILE",
    callback=options.create_parser_callback(_parse_fraction_or_path, "a fraction or a pair file"),
    help="Fraction of patients to hold out for validation, or a validation pair file.",
)
@click.option(
    "--val-patients",
    metavar="ID,ID,...",
    callback=options.create_parser_callback(_parse_patient_ids, "patient IDs"),
    help="Patients to hold out for validation, by ID or by hash.",
)
@click.option("--from-scratch", is_flag=True, help="Start from random weights.")
@click.option(
    "--self-supervised", is_flag=True, help="PAIRS is a file or directory of noisy images only."
)
@options.create_context_option("Use the neighboring slices that the pair file records, or not.")
@options.read_options
@click.option("--resume", is_flag=True, help="Continue the same command from its checkpoint.")
@click.option("--coordinator", metavar="HOST:PORT", help="Address at which rank 0 listens.")
@click.option("--workers", default=1, help="Number of processes that train together.")
@click.option("--rank", default=0, help="Index of this process, from 0.")
@options.seed_option
@options.overwrite_option
def train_model(pairs: Path, model: str, output: Path, **arguments: Any) -> None:
    """Fine-tune a model on a pair file, and save its best validation weights."""
    from wavecnn import training

    training.train(pairs, model, output, progress=True, **arguments)
    click.echo(f"Worker 0 writes {output}" if arguments["rank"] else f"Wrote {output}")
