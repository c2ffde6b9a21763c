"""Timelines of steps from long recordings, and forecasts of what comes next.

These names and those of `actline.metrics` are the public interface. Each is imported when first
used, so that reading and scoring never wait for torch.
"""

import importlib
from typing import TYPE_CHECKING

from actline._version import __version__ as __version__

if TYPE_CHECKING:
    from actline import metrics as metrics
    from actline.data.dataset import Dataset as Dataset
    from actline.data.recording import Recording as Recording
    from actline.errors import ActlineError as ActlineError
    from actline.errors import InputError as InputError
    from actline.forecast.forecaster import Forecaster as Forecaster
    from actline.forecast.result import Forecast as Forecast
    from actline.formats import read_timeline as read_timeline
    from actline.formats import write_timeline as write_timeline
    from actline.live.watcher import Update as Update
    from actline.live.watcher import Watcher as Watcher
    from actline.runs.load import load as load
    from actline.segment.backbones.asformer import ASFormer as ASFormer
    from actline.segment.backbones.mstcn import MSTCN as MSTCN
    from actline.segment.decoders.ncm import SegmentNCM as SegmentNCM
    from actline.segment.losses import CostSensitiveLoss as CostSensitiveLoss
    from actline.segment.segmenter import Segmenter as Segmenter
    from actline.timeline import Segment as Segment
    from actline.timeline import Tag as Tag
    from actline.timeline import Timeline as Timeline

_MODULE_OF = {
    "ASFormer": "segment.backbones.asformer",
    "ActlineError": "errors",
    "CostSensitiveLoss": "segment.losses",
    "Dataset": "data.dataset",
    "Forecast": "forecast.result",
    "Forecaster": "forecast.forecaster",
    "InputError": "errors",
    "MSTCN": "segment.backbones.mstcn",
    "Recording": "data.recording",
    "Segment": "timeline",
    "SegmentNCM": "segment.decoders.ncm",
    "Segmenter": "segment.segmenter",
    "Tag": "timeline",
    "Timeline": "timeline",
    "Update": "live.watcher",
    "Watcher": "live.watcher",
    "load": "runs.load",
    "read_timeline": "formats",
    "write_timeline": "formats",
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
