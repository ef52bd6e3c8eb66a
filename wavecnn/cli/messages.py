"""Formatting the library's messages for a terminal."""

import logging
import re
from collections.abc import Sequence

import click

_ARGUMENT_PATTERN = re.compile(r"""`(\w+)(?:=["']?([^`"']*)["']?)?`""")


class OptionNameFormatter(logging.Formatter):
    """Formats log records with `replace_argument_names`."""

    def __init__(self, command: click.Command | None) -> None:
        super().__init__()
        self.command = command

    def format(self, record: logging.LogRecord) -> str:
        return replace_argument_names(super().format(record), self.command)


def replace_argument_names(message: str, command: click.Command | None) -> str:
    """Replace Python arguments in backticks with the options of `command` that set them.

    Example:
        >>> command = click.Command("restore", params=[click.Option(["--pixel-size"])])
        >>> replace_argument_names("pass `pixel_size=0.5`, not `spacing`", command)
        'pass --pixel-size 0.5, not `spacing`'
    """
    parameters = command.params if command else []
    options = {option.name: option for option in parameters if isinstance(option, click.Option)}

    def format_option(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in options:
            return match[0]
        option = options[name]
        if value == "False" and option.secondary_opts:
            return option.secondary_opts[0]
        flag = max(option.opts, key=len)
        return flag if value is None or option.is_flag else f"{flag} {value}"

    return _ARGUMENT_PATTERN.sub(format_option, message)


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret, which may come from a file."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_single_line(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))


def report_error(message: str, command: click.Command | None = None) -> None:
    """Print `message` to standard error as one line. `command` defaults to the running one."""
    if context := click.get_current_context(silent=True):
        command = context.command
    click.echo(f"Error: {format_single_line(replace_argument_names(message, command))}", err=True)


def report_failures(failures: Sequence[Exception]) -> int:
    """Print one line for each of `failures`, and return the exit status."""
    for failure in failures:
        report_error(str(failure))
    return int(bool(failures))
