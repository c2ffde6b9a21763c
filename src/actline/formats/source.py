"""A file as readers see it: text, which is parsed as JSON or XML at most once."""

import contextlib
import gzip
import io
import itertools
import json
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from actline.errors import InputError, notice
from actline.files import decoded_text, read_bytes
from actline.formats.annotation import UNSTATED_FPS
from actline.formats.media import is_media
from actline.formats.workbook import sheets_as_csv
from actline.limits import MAX_DOCUMENT_BYTES, MAX_TEXT_BYTES, check_depth, check_size, too_deep

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_XML = re.compile(r"\s*<(\?xml|!|ANNOTATION_DOCUMENT|annotations\b)")
# A row that begins with a spreadsheet's error, such as #REF! or #N/A, is no comment.
_BLANK_OR_COMMENT = re.compile(r'[\s,;"]*|\s*#(?![A-Z/0]+[!?]|N/A).*')
_OTHER_ALPHABET = re.compile(rb"[\xc0-\xff]{4,}")  # no Western word has so many accents in a row


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    fps: float | None  # as the user stated it
    raw: bytes = b""
    sheet: str | None = None

    @property
    def rate(self) -> float:
        return self.fps or UNSTATED_FPS

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def lines(self, most: int | None = None) -> list[tuple[int, str]]:
        """The lines that are neither blank nor # comments, each with its number."""
        lines = enumerate((self.text if most is None else self.text[:20_000]).split("\n"), 1)
        kept = (pair for pair in lines if not _BLANK_OR_COMMENT.fullmatch(pair[1]))
        return list(itertools.islice(kept, most))

    @cached_property
    def json(self) -> Any:
        """None if it is not JSON."""
        if not _JSON.match(self.text) and self.path.suffix.lower() not in (".json", ".boris"):
            return None
        check_size(self.path, len(self.raw), MAX_DOCUMENT_BYTES, "of JSON")
        try:
            document = json.loads(self.text)
        except json.JSONDecodeError as error:
            problem = f"not valid JSON ({error.msg}). Correct it, or export the file again."
            raise self.error(error.lineno, problem) from None
        except RecursionError:
            raise too_deep(self.path) from None
        except ValueError:
            raise InputError(
                f"{self.path} has a number of thousands of digits. Correct it."
            ) from None
        check_depth(self.path, document)
        return document

    def json_has(self, *keys: str) -> bool:
        return isinstance(self.json, dict) and all(key in self.json for key in keys)

    @cached_property
    def xml(self) -> Element | None:
        """The root, or None if it is not XML."""
        if not _XML.match(self.text):
            return None
        check_size(self.path, len(self.raw), MAX_DOCUMENT_BYTES, "of XML")
        root = self._parsed_xml()
        check_depth(self.path, root)
        return root

    def _parsed_xml(self) -> Element:
        try:
            try:
                return ElementTree.fromstring(self.raw)
            except DefusedXmlException:
                raise
            except (ParseError, ValueError, LookupError):
                # An editor may save in another encoding than the one that the file declares.
                return ElementTree.fromstring(self.text.lstrip())
        except DefusedXmlException:
            raise InputError(
                f"{self.path} declares XML entities, which actline doesn't expand. "
                "Write out their text, and delete the DOCTYPE."
            ) from None
        except ParseError as error:
            problem = f"not valid XML ({str(error).partition(':')[0]}). Export the file again."
            raise self.error(error.position[0], problem) from None


def open_sources(path: Path, fps: float | None) -> list[Source]:
    """One source, or one for each sheet of a workbook."""
    _check_kind(path)
    raw = read_bytes(path, MAX_TEXT_BYTES)
    if raw.startswith(b"\x1f\x8b"):
        raw = _unpacked(path, raw)
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or locked Excel file. Save it as plain .xlsx or CSV.")
    if raw.startswith(b"PK\x03\x04"):
        sources = [Source(path, text, fps, sheet=name) for name, text in sheets_as_csv(path, raw)]
    else:
        sources = [Source(path, decoded_text(path, raw), fps, raw)]
        word = not raw.isascii() and _OTHER_ALPHABET.search(raw)
        if word and not _XML.match(sources[0].text):
            shown = word[0].decode("cp1252")
            if shown in sources[0].text:
                notice(
                    f"{path} is not UTF-8, and is read as Western European text, which gives "
                    f"{shown[:20]!r}. If that is wrong, save it as UTF-8."
                )
    if filled := [source for source in sources if source.text.strip()]:
        return filled
    raise InputError(f"{path} is empty. Fill it in, or remove it.")


def _check_kind(path: Path) -> None:
    """Before a file of gigabytes is read whole."""
    if is_media(path.name) or path.suffix.lower() in (".npy", ".npz"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            if b"\0" in file.read(4096):
                raise InputError(
                    f"{path} is a recording or its features, not an annotation file. Give the file "
                    "that labels it, or the dataset's folder."
                )


def _unpacked(path: Path, raw: bytes) -> bytes:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(io.BytesIO(raw)) as file:
        check_size(path, file.seek(MAX_DOCUMENT_BYTES + 1), MAX_DOCUMENT_BYTES, "unpacked")
        file.seek(0)
        return file.read()
    raise InputError(f"{path} is a damaged gzip file. Save it again, uncompressed.")
