"""Scores for timelines and forecasts, in percent. Truth comes first, and nothing needs torch."""

from actline.metrics.agreement import score_agreement
from actline.metrics.anticipation import mean_over_classes
from actline.metrics.segmentation import Protocol, score_segmentation

__all__ = ["Protocol", "mean_over_classes", "score_agreement", "score_segmentation"]
