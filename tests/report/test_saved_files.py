"""Figures and tables as files, in which users' text stays text."""

import csv
import io
from xml.etree import ElementTree

import pypdf
import pytest

from actline.drawing import Canvas, Text
from actline.reports.figure_files import fonts_for, pdf_of
from actline.reports.page import Gain, Table, table_files
from made_runs import AWKWARD, MARKUP, write_run, wrong_for


@pytest.fixture(scope="module")
def saved(actline, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run = write_run(folder / "run", AWKWARD, [wrong_for([5, 30], n_classes=5)])
    files = actline("report", run, "--figures", folder / "paper", "--json").json["files"]
    assert sorted(files) == sorted(map(str, (folder / "paper").iterdir()))
    return folder / "paper"


@pytest.mark.slow
def test_each_figure_and_table_has_its_formats(saved):
    names = {s: {p.stem for p in saved.glob(f"*.{s}")} for s in ("svg", "pdf", "csv", "md", "tex")}
    assert names["svg"] == names["pdf"] >= {"confusion", "class-distribution", "examples"}
    assert names["csv"] == names["md"] == names["tex"] >= {"scores", "classes"}
    header, own, baseline = csv.reader((saved / "scores.csv").read_text().splitlines())
    assert (header[1], own[1], baseline[1]) == ("accuracy", "86", "20")


def test_labels_are_text_in_svg_and_pdf(saved):
    svg = ElementTree.parse(saved / "examples.svg")
    assert {text.text for text in svg.iterfind(".//{*}text")} >= set(AWKWARD)
    [page] = pypdf.PdfReader(saved / "examples.pdf").pages
    assert all(label in page.extract_text() for label in AWKWARD)
    fonts = page["/Resources"]["/Font"].values()
    assert {font.get_object()["/Subtype"] for font in fonts} == {"/Type0"}  # never Type 3


def test_a_character_that_no_font_has_is_reported(caplog):
    canvas = Canvas(200, 40, [Text(4, 20, "cut \U000e0fff")])
    pdf = pdf_of(canvas, fonts_for([canvas], "it has boxes"))
    assert "cut" in pypdf.PdfReader(io.BytesIO(pdf)).pages[0].extract_text()
    assert "No installed font" in caplog.text


def test_a_latex_table_says_what_it_needs_and_joins_no_characters():
    def latex(label):
        return table_files(Table("name", "", "", ["step"], [[label]]))["tex"]

    assert "fontenc" in latex("«þvo»") and "fontenc" not in latex("wash")
    assert r"a,{},b\textquotesingle{}\textquotesingle{} \\" in latex("a,,b''")


def test_labels_are_text_in_tables():
    rows = [[label, Gain(-1.25)] for label in (*AWKWARD, "a--b\nc")]
    files = table_files(Table("name", "", "", ["@run", "gain"], rows))

    assert files["csv"].startswith("\ufeff")
    header, *cells = csv.reader(files["csv"][1:].splitlines())
    assert header == ["'@run", "gain"] and {row[1] for row in cells} == {"-1.25"}
    assert [row[0] for row in cells[:5]] == [*AWKWARD[:2], "'=1+1", *AWKWARD[3:]]

    markdown = files["md"].splitlines()
    assert markdown[1:3] == ["|---|--:|", r'| \<b\>cut \& "mix"\</b\> | −1.2 |']
    assert markdown[5] == r"| \$\\frac{a\$ 50%\_#\| | −1.2 |" and len(markdown) == 8

    note, _, _, _, _, *latex = files["tex"].splitlines()
    assert "booktabs" in note and "XeLaTeX" in note and MARKUP not in files["tex"]
    assert latex[3:6] == [
        r"\$\textbackslash{}frac\{a\$  50\%\_\#\textbar{} & $-$1.2 \\",
        r"{[}резать] & $-$1.2 \\",
        r"a-{}-b\textbackslash{}nc & $-$1.2 \\",
    ]
