"""The settings and warnings that opening a scan produces."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from wavecnn.core.errors import require

log = logging.getLogger(__name__)


@dataclass
class ScanReport:
    """Messages that are deferred until a scan is accepted, so that a rejection is one line."""

    skip_checks: bool = False
    settings: list[str] = field(default_factory=list)
    """Each value that was used, with its source."""
    warnings: list[str] = field(default_factory=list)

    def reject_defect(self, defect: str | None) -> None:
        """Raise `InputError` for a `defect`, or record it as a warning under `skip_checks`."""
        if defect:
            message = "; ".join([*self.warnings, defect])
            require(self.skip_checks, f"{message} (`skip_checks=True` continues regardless)")
            self.warnings.append(defect)

    def emit_messages(self, emit_setting: Callable[[str], None]) -> None:
        """Pass each setting to `emit_setting`, and log the warnings."""
        for setting in self.settings:
            emit_setting(setting)
        for warning in self.warnings:
            log.warning("Warning: %s", warning)
