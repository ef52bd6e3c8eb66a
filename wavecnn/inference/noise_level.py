"""Validation of the `noise_level` argument."""

import numpy as np

from wavecnn.core.card import Card
from wavecnn.core.errors import require


def check_noise_level(noise_level: float | None, card: Card) -> None:
    """Raise `InputError` unless `noise_level` is None, or positive and accepted by the model."""
    if noise_level is None:
        return
    require(
        0 < noise_level <= float(np.finfo(np.float32).max),
        "`noise_level` must be a positive, finite standard deviation. "
        f"Received: noise_level={noise_level}",
    )
    require(
        card.accepts_noise_level,
        f"{card.name} does not accept `noise_level`. Received: noise_level={noise_level}",
    )
