"""Every figure and table of a page as files, for a paper."""

from pathlib import Path

from actline.files import write_bytes
from actline.report.parts import Figure, Page
from actline.report.pdf import fonts_for, pdf_of
from actline.report.tables import table_files


def write_parts(page: Page, folder: Path) -> list[Path]:
    fonts = fonts_for(part.canvas for part in page.parts() if isinstance(part, Figure))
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
