"""Physics-based quality assurance of a CT model. docs/qa.md defines each measurement."""

from wavecnn.evaluation.qa.results import ConditionResult, QAReport
from wavecnn.evaluation.qa.runner import qa

__all__ = ["ConditionResult", "QAReport", "qa"]
