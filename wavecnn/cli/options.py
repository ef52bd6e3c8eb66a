"""Options and parsers that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[..., Any]
PATH = click.Path(path_type=Path)


def create_parser_callback(parse: Callable[[str], Any], expected_form: str) -> Callable[..., Any]:
    """Return an option callback that applies `parse`, and names `expected_form` if that fails."""

    def parse_option(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except ValueError:
            raise click.BadParameter(f"expected {expected_form}, got {text!r}") from None

    return parse_option


def parse_integers(text: str) -> list[int]:
    return [int(item) for item in text.split(",")]


def _parse_window(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(":"))
    return low, high


def create_output_option(description: str) -> Decorator:
    return click.option("-o", "--output", type=PATH, required=True, help=description)


def create_model_option(description: str, **settings: Any) -> Decorator:
    return click.option("--model", metavar="NAME|FILE", help=description, **settings)


def create_window_option(description: str) -> Decorator:
    callback = create_parser_callback(_parse_window, "LOW:HIGH")
    return click.option("--window", metavar="LOW:HIGH", callback=callback, help=description)


def create_series_option(name: str = "--series") -> Decorator:
    return click.option(
        name,
        metavar="N,N,...",
        callback=create_parser_callback(parse_integers, "series numbers such as 2,5"),
        help="Use only these series, numbered as by `wavecnn info`.",
    )


def create_views_option(description: str) -> Decorator:
    callback = create_parser_callback(parse_integers, "view counts such as 90,120")
    return click.option("--views", metavar="N,N,...", callback=callback, help=description)


def create_context_option(description: str, *modes: str) -> Decorator:
    choices = click.Choice(["auto", *modes, "none"])
    return click.option("--context", type=choices, default="auto", help=description)


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds the options of `decorators`, in order."""
    return lambda command: functools.reduce(
        lambda function, decorator: decorator(function), reversed(decorators), command
    )


def drop_unset_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that were not given, so that the library's defaults apply."""
    return {name: value for name, value in arguments.items() if value is not None}


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
seed_option = click.option("--seed", default=0, help="Seed of the random number generator.")
engine_option = click.option(
    "--engine", default="auto", metavar="NAME", help="Projector: auto, keras, astra or astra-cuda."
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Dask scheduler whose workers share the series."
)
filter_option = click.option(
    "--filter",
    metavar="NAME",
    help="FBP filter: ram-lak, shepp-logan, cosine or hann.  [default: ram-lak]",
)
pixel_size_option = click.option(
    "--pixel-size", type=float, metavar="MM", help="Pixel size of files that state none."
)
noise_level_option = click.option(
    "--noise-level",
    type=float,
    metavar="SIGMA",
    help="Standard deviation of the noise to remove, in the image's units.  [default: blind]",
)
read_options = combine_options(
    click.option(
        "--units", type=click.Choice(["hu"], False), help="Units of files that state none."
    ),
    click.option("--slope", type=float, help="Rescale slope from stored values to HU."),
    click.option("--intercept", type=float, help="Rescale intercept from stored values to HU."),
    click.option("--dataset", metavar="NAME", help="Dataset to read from an HDF5 file."),
    click.option(
        "--slice-axis", type=click.IntRange(0, 2), help="Axis along which to slice a NIfTI volume."
    ),
)
write_options = combine_options(
    create_output_option("Output file, whose extension selects the format, or directory."),
    click.option(
        "--format", metavar="EXT", help="File format in an output directory, such as nii.gz."
    ),
    create_window_option("Values that become black and white in PNG or JPEG."),
    overwrite_option,
)
simulation_options = combine_options(
    click.argument("inputs", nargs=-1, required=True, type=PATH),
    create_output_option("Output pair file."),
    seed_option,
    create_series_option(),
    read_options,
    pixel_size_option,
    overwrite_option,
    scheduler_option,
)
