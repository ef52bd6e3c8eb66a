"""The `context` argument of `evaluate` and `qa`."""

from typing import Literal, get_args

from wavecnn.core.card import Card
from wavecnn.core.errors import require

ContextMode = Literal["auto", "none"]
"""Whether a model that was trained with neighboring slices receives them."""


def check_context_mode(context: str) -> None:
    """Raise `InputError` unless `context` is a `ContextMode`."""
    require(
        context in get_args(ContextMode),
        f"`context` must be auto or none. Received: context={context!r}",
    )


def count_context_slices(card: Card, context: ContextMode) -> int:
    """Return the number of neighboring slices on each side that the model of `card` receives."""
    return card.context_slices if context == "auto" else 0
