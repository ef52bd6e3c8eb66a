"""Image quality metrics, method comparisons and their reports."""

from wavecnn.evaluation.metrics import Score, score
from wavecnn.evaluation.reports.residual_report import Removal
from wavecnn.evaluation.results import Evaluation
from wavecnn.evaluation.runner import evaluate

__all__ = ["Evaluation", "Removal", "Score", "evaluate", "score"]
