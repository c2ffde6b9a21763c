"""Annotation files in and out."""

from actline.formats.catalogue import WRITABLE
from actline.formats.reading import read_timeline
from actline.formats.saving import write_timeline

__all__ = ["WRITABLE", "read_timeline", "write_timeline"]
