"""Timelines of steps from long recordings, and forecasts of what comes next.

These names and those of `actline.metrics` are the public interface. Each is imported when first
used, so that reading and scoring never wait for torch.
"""

import importlib
from typing import TYPE_CHECKING

from actline._version import __version__ as __version__

if TYPE_CHECKING:
    from actline import metrics as metrics
    from actline.analysis.procedure import Finding as Finding
    from actline.app.command import label as label
    from actline.data.dataset import Dataset as Dataset
    from actline.data.recording import Recording as Recording
    from actline.errors import ActlineError as ActlineError
    from actline.errors import Cancelled as Cancelled
    from actline.errors import InputError as InputError
    from actline.extraction import extract as extract
    from actline.forecast.aggregates import AggregatesBackbone as AggregatesBackbone
    from actline.forecast.backbones import LSTMBackbone as LSTMBackbone
    from actline.forecast.backbones import OneShotBackbone as OneShotBackbone
    from actline.forecast.forecaster import Forecaster as Forecaster
    from actline.forecast.result import Forecast as Forecast
    from actline.formats.reading import read_timeline as read_timeline
    from actline.formats.saving import write_timeline as write_timeline
    from actline.live.watcher import Update as Update
    from actline.live.watcher import Watcher as Watcher
    from actline.onnx_export import export as export
    from actline.progress import Progress as Progress
    from actline.rendering import render as render
    from actline.reports.check_report import check as check
    from actline.reports.run_report import report as report
    from actline.reports.stats_report import stats as stats
    from actline.runs.evaluate import evaluate as evaluate
    from actline.runs.load import load as load
    from actline.runs.train import train as train
    from actline.segment.asformer import ASFormer as ASFormer
    from actline.segment.cost_sensitive import CostSensitiveLoss as CostSensitiveLoss
    from actline.segment.cost_sensitive import SegmentNCM as SegmentNCM
    from actline.segment.diffact import DiffAct as DiffAct
    from actline.segment.losses import ClassBalancedLoss as ClassBalancedLoss
    from actline.segment.losses import CrossEntropyLoss as CrossEntropyLoss
    from actline.segment.losses import FocalLoss as FocalLoss
    from actline.segment.losses import LogitAdjustedLoss as LogitAdjustedLoss
    from actline.segment.mstcn import MSTCN as MSTCN
    from actline.segment.segmenter import Segmenter as Segmenter
    from actline.suggestion import suggest as suggest
    from actline.timeline import Segment as Segment
    from actline.timeline import Tag as Tag
    from actline.timeline import Timeline as Timeline

_MODULE_OF = {
    "ASFormer": "segment.asformer",
    "ActlineError": "errors",
    "AggregatesBackbone": "forecast.aggregates",
    "Cancelled": "errors",
    "ClassBalancedLoss": "segment.losses",
    "CostSensitiveLoss": "segment.cost_sensitive",
    "CrossEntropyLoss": "segment.losses",
    "Dataset": "data.dataset",
    "DiffAct": "segment.diffact",
    "Finding": "analysis.procedure",
    "FocalLoss": "segment.losses",
    "Forecast": "forecast.result",
    "Forecaster": "forecast.forecaster",
    "InputError": "errors",
    "LSTMBackbone": "forecast.backbones",
    "LogitAdjustedLoss": "segment.losses",
    "MSTCN": "segment.mstcn",
    "OneShotBackbone": "forecast.backbones",
    "Progress": "progress",
    "Recording": "data.recording",
    "Segment": "timeline",
    "SegmentNCM": "segment.cost_sensitive",
    "Segmenter": "segment.segmenter",
    "Tag": "timeline",
    "Timeline": "timeline",
    "Update": "live.watcher",
    "Watcher": "live.watcher",
    "check": "reports.check_report",
    "evaluate": "runs.evaluate",
    "export": "onnx_export",
    "extract": "extraction",
    "label": "app.command",
    "load": "runs.load",
    "read_timeline": "formats.reading",
    "render": "rendering",
    "report": "reports.run_report",
    "stats": "reports.stats_report",
    "suggest": "suggestion",
    "train": "runs.train",
    "write_timeline": "formats.saving",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __all__ = [*_MODULE_OF, "metrics"]

    def __getattr__(name: str) -> object:
        if name == "metrics":
            return importlib.import_module("actline.metrics")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'actline' has no attribute {name!r}")
        return getattr(importlib.import_module(f"actline.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return sorted([*__all__, "__version__"])
