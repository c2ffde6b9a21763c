"""Every figure and table of a page as files, for a paper."""

import contextlib
import io
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from actline.drawing import BASELINE, FONTS, PAPER, Box, Canvas, Dot, Line, Text, printable
from actline.errors import format_list, notice
from actline.files import write_bytes
from actline.reports.page import Figure, Page, table_files


def write_parts(page: Page, folder: Path) -> list[Path]:
    fonts = fonts_for(
        (part.canvas for part in page.parts() if isinstance(part, Figure)),
        "the PDF files show boxes for them. Use the page's PDF buttons, or the SVG files",
    )
    written = []
    for part in page.parts():
        if isinstance(part, Figure):
            files = {"svg": part.canvas.svg(part.title).encode(), "pdf": pdf_of(part.canvas, fonts)}
        else:
            files = {suffix: text.encode() for suffix, text in table_files(part).items()}
        for suffix, content in files.items():
            written.append(folder / f"{part.name}.{suffix}")
            write_bytes(written[-1], content)
    return written


# --- A canvas as a PDF, with its text as text and its fonts embedded, or as pixels.


_PIXELS, _POINTS = 96, 72  # to the inch
_SCALE = _POINTS / _PIXELS
_ALIGN = {"start": "left", "middle": "center", "end": "right"}


def fonts_for(canvases: Iterable[Canvas], otherwise: str) -> list[str]:
    """The usual family, and as many more as the text needs. `otherwise` says what boxes mean."""
    texts = (mark.text for canvas in canvases for mark in canvas.marks if isinstance(mark, Text))
    lacking = {ord(character) for text in texts for character in printable(text)}
    installed = {f.name: f.fname for f in font_manager.fontManager.ttflist if f.style == "normal"}
    others = sorted(name for name in installed if not name.startswith(("Last Resort", "cm")))
    families = []
    for name in (*(name for name in FONTS if name in installed), *others):
        try:
            covered = lacking & font_manager.get_font(installed[name]).get_charmap().keys()
        except (OSError, RuntimeError):  # removed since it was listed, or not an outline font
            continue
        families += [name] if covered else []
        if not (lacking := lacking - covered):
            return families or [FONTS[-1]]
    notice(f"No installed font has {format_list(map(chr, sorted(lacking)))}, so {otherwise}.")
    return families or [FONTS[-1]]


def pdf_of(canvas: Canvas, fonts: list[str]) -> bytes:
    file = io.BytesIO()
    with _draw(canvas, fonts) as figure:
        FigureCanvasPdf(figure).print_figure(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def pixels_of(canvas: Canvas, fonts: list[str]) -> NDArray[np.uint8]:
    """(rows, columns, RGBA), clear where nothing is drawn."""
    with _draw(canvas, fonts) as figure:
        figure.set(dpi=_PIXELS, facecolor="none")
        surface = FigureCanvasAgg(figure)
        surface.draw()
        return np.array(surface.buffer_rgba())


@contextlib.contextmanager
def _draw(canvas: Canvas, fonts: list[str]) -> Iterator[matplotlib.figure.Figure]:
    # Type 42, since publishers refuse Type 3. The user's own style might turn on LaTeX.
    settings = {"pdf.fonttype": 42, "font.family": fonts, "text.parse_math": False}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `fonts_for` has said so
        figure = matplotlib.figure.Figure((canvas.width / _PIXELS, canvas.height / _PIXELS))
        place = Affine2D().scale(1 / canvas.width, -1 / canvas.height).translate(0, 1)
        common = {"transform": place + figure.transFigure, "zorder": 1}
        for mark in canvas.marks:
            if isinstance(mark, Box):
                corner, size = (mark.x, mark.y), (mark.width, mark.height)
                figure.add_artist(Rectangle(corner, *size, fc=mark.colour, lw=0)).set(**common)
            elif isinstance(mark, Dot):
                fill = PAPER if mark.is_hollow else mark.colour
                dot = Circle((mark.x, mark.y), mark.radius, fc=fill, ec=mark.colour, lw=_SCALE)
                figure.add_artist(dot).set(**common)
            elif isinstance(mark, Line):
                xs, ys = [x for x, _ in mark.points], [y for _, y in mark.points]
                line = Line2D(xs, ys, c=mark.colour, lw=mark.width * _SCALE, solid_capstyle="butt")
                line.set_dashes((5 / mark.width, 4 / mark.width) if mark.is_dashed else ())
                figure.add_artist(line).set(**common)
            else:
                turn = Affine2D().rotate_deg_around(mark.x, mark.y, -mark.angle)
                x, y = turn.transform((mark.x, mark.y + BASELINE * mark.size))
                figure.text(x, y, printable(mark.text)).set(
                    **common,
                    color=mark.colour,
                    fontsize=mark.size * _SCALE,
                    horizontalalignment=_ALIGN[mark.anchor],
                    rotation=mark.angle,
                    rotation_mode="anchor",
                )
        yield figure
