"""Training and evaluation of vacancy models. Only training needs torch."""

from vacform.fitting.report import Report
from vacform.training.evaluation import evaluate
lazy from vacform.training.task import train

__all__ = ["Report", "evaluate", "train"]
