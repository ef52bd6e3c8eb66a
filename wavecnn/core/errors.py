"""The exception that wavecnn raises for invalid input."""


class InputError(ValueError):
    """A file, array or option cannot be used. The message is one line that names the cause."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` is true."""
    if not condition:
        raise InputError(message)
