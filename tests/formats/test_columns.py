"""What a table's columns mean, where their names don't say."""

import pytest

from actline import Dataset, InputError, read_timeline
from helpers import write_lines

STEPS = [(0, 4.5, "cut"), (4.5, 12, "mix"), (12, 20, "cut")]


@pytest.fixture
def read(tmp_path):
    def spans(text, **options):
        path = write_lines(tmp_path / "a.csv", [text])
        return [(s.start, s.end, s.label) for s in read_timeline(path, **options)]

    return spans


def table(header, row, delimiter=","):
    rows = (row.format(n=n + 1, a=a, b=b, d=b - a, x=x) for n, (a, b, x) in enumerate(STEPS))
    text = "\n".join([header, *rows]).strip()
    return text if delimiter == "," else text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    ("header", "row", "taken"),
    [
        ("", "{a},{b},{x}", "column 1 as the start, column 2 as the end, column 3 as the label"),
        ("", "{x},{b},{a}", "column 3 as the start, column 2 as the end, column 1 as the label"),
        ("", "{n},v1,{a},{b},{x}", "column 5 as the label"),
        ("My steps,,\nvon,bis,was", "{a},{b},{x}", "'von' as the start, 'bis' as the end"),
        ("Nr,Dauer,Beginn,Schritt", "{n},{d},{a},{x}", "'Dauer' as the duration"),
        ("Beginn,Dauer,Ende,Schritt", "{a},{d},{b},{x}", "'Ende' as the end"),
        ("wer,von,bis,was", "Ann,{a},{b},{x}", "could also be 'wer'"),
        ("time,until,label", "{a},{b},{x}", "'until' as the end"),
        ("name,Arbeitsgang,start,end", "Anna,{x},{a},{b}", "could also be 'name'"),
        ("step,start,end,what", "{n},{a},{b},{x}", "'what' as the label"),
    ],
)
def test_columns_are_found_by_what_they_hold_and_named(read, caplog, header, row, taken, delimiter):
    assert read(table(header, row, delimiter)) == STEPS
    assert taken in caplog.text and "`columns=" in caplog.text


@pytest.mark.parametrize("columns", ["start=2,end=b,label=c", {"start": 2, "end": "b", "label": 4}])
def test_stated_columns_decide_without_a_notice(read, caplog, columns):
    assert read(table("start,a,b,c,label", "9,{a},{b},{x},no"), columns=columns) == STEPS
    assert not caplog.text


@pytest.mark.parametrize(
    ("unit", "times"),
    [
        ("ms", "0,90000"),
        ("ms", "0,90.000"),
        ("us", "0,9e7"),
        ("min", "0,1.5"),
        ("frames", "0,900"),
        ("m:ss", "00:00:00,01:30:00"),
        ("m:ss:ff", "00:00:00,01:30:00"),
    ],
)
@pytest.mark.parametrize("header", ["start,end,step\n", ""])
def test_a_stated_unit(read, header, unit, times):
    assert read(f"{header}{times},a", time_unit=unit, fps=10) == [(0, 90, "a")]


def test_a_unit_in_the_header_comes_before_the_stated_one(read):
    assert read("Beginn (min),Ende (min),was\n0,1.5,a", time_unit="ms") == [(0, 90, "a")]


def test_large_whole_numbers_are_doubted(read, caplog):
    assert read("start,end,label\n21200,34500,a") == [(21200, 34500, "a")]
    assert "If they are milliseconds" in caplog.text


@pytest.mark.parametrize(
    "times",
    [
        "2024-05-01 23:59:58,2024-05-02 00:00:04.5",
        "2024-05-01T23:59:58+02:00,2024-05-01T22:00:04.5Z",
        "5/1/2024 11:59:58 PM,5/2/2024 12:00:04.5 AM",
        "01/05/2024 23:59:58,02/05/2024 00:00:04.5",
        "01.05.2024 23:59:58,02.05.2024 00:00:04.5",
        "01-May-2024 23:59:58,02-May-2024 00:00:04.5",
        "1714557603,1714557609.5",
        "45413.5,45413.50007523",
        "1714557603000,1714557609500",
    ],
)
def test_dates_alone_count_from_the_first_label(read, caplog, times):
    assert read(f"start,end,label\n{times},a") == [(0, 6.5, "a")]
    assert "count from its first label" in caplog.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("label=Schrit", "no such column .did you mean 'Schritt'"),
        ("lable=x", "did you mean 'label'"),
    ],
)
def test_a_wrong_column_is_named(read, columns, message):
    with pytest.raises(InputError, match=message):
        read(table("start,end,Schritt", "{a},{b},{x}"), columns=columns)


def test_the_folders_file_and_the_flags_state_columns(actline, tmp_path):
    path = write_lines(tmp_path / "annotations/a.csv", ["a,b,c,d", "0,2000,cut,knife"])
    write_lines(tmp_path / "actline.toml", ["fps = 1", 'time_unit = "ms"', 'columns.label = "c"'])
    assert [(s.end, s.label) for s in Dataset.open(tmp_path)[0].timeline] == [(2, "cut")]
    found = actline("inspect", path, "--columns", "label=d", "--time-unit", "ms", "--json").json
    assert found["tracks"]["default"]["segments"] == [{"start": 0, "end": 2, "label": "knife"}]


@pytest.mark.parametrize(
    ("header", "row"),
    [("start,end,phase", ""), ("start,end,phase,surgeon", ",Ann"), ("", "")],
)
def test_steps_may_be_numbered_in_their_order(read, header, row):
    found = read(table(header, "{a},{b},{n}" + row))
    assert found == [(0, 4.5, "1"), (4.5, 12, "2"), (12, 20, "3")]


@pytest.mark.parametrize(("name", "first"), [("description", 0), ("operation", 1)])
def test_a_steps_name_comes_before_its_rows_number(read, name, first):
    text = f"step,{name},start,end\n{first},cut,0,4.5\n{first + 1},mix,4.5,12"
    assert read(text) == STEPS[:2]


def test_a_label_that_never_changes_is_doubted(read, caplog):
    read(table("state,type,start,end", "done,{x},{a},{b}"))
    assert "could also be 'type'" in caplog.text


def test_milliseconds_as_scripts_write_them(read, caplog):
    assert read("a_ordinal,a_onset,a_offset,a_action\n1,1200,4500,cut") == [(1.2, 4.5, "cut")]
    read("start,end,label\n21200.0,34500.0,a")
    assert "If they are milliseconds" in caplog.text


@pytest.mark.parametrize("times", ["12:00:05,12:00:11", "43205 s,43211 s"])
def test_a_time_of_day_is_no_spreadsheets_date(read, times):
    assert read(f"start,end,label\n{times},a") == [(43_205, 43_211, "a")]


@pytest.mark.parametrize("header", ["", "a,b,c\n"])
def test_a_row_that_holds_the_columns_numbers_is_no_header(read, header):
    found = read(f"{header}0,1,cut\n1,2,mix\n2,3,cut", columns="start=1,end=2,label=3")
    assert found == [(0, 1, "cut"), (1, 2, "mix"), (2, 3, "cut")]


def test_a_lone_rows_number_is_not_its_start(read):
    assert read("Nr,Beginn,Ende,was\n1,12,45,cut") == [(12, 45, "cut")]
