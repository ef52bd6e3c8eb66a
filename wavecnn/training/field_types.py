"""Checking values against the type annotations of a dataclass."""

import numbers
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wavecnn.core.errors import require

_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    dict: "a table",
}


def check_field_types(dataclass_type: type, values: Mapping[str, Any]) -> None:
    """Check the type of each value. Booleans are not numbers, and strings are not lists.

    Args:
        dataclass_type: Its fields are annotated with scalar types, `dict`, `Sequence` or unions.
        values: By field name.

    Raises:
        InputError: If a value does not have its field's type.
    """
    annotations = typing.get_type_hints(dataclass_type)
    for name, value in values.items():
        require(
            _has_type(value, annotations[name]),
            f"`{name}` must be {_describe_type(annotations[name])}. Received: {name}={value!r}",
        )


def _has_type(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(_has_type(value, option) for option in arguments)
    if origin in (Sequence, tuple, list):
        is_list = isinstance(value, list | tuple | np.ndarray)
        return is_list and all(_has_type(item, arguments[0]) for item in value)
    if isinstance(value, bool | np.bool_):
        return origin is bool
    return isinstance(value, {int: numbers.Integral, float: numbers.Real}.get(origin, origin))


def _describe_type(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(
            _describe_type(option) for option in arguments if option is not type(None)
        )
    if origin in (Sequence, tuple, list):
        return f"a list in which every item is {_describe_type(arguments[0])}"
    return _TYPE_NAMES.get(origin, origin.__name__)
