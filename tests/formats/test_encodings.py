import pytest

from actline import InputError, read_timeline

LABELS = {
    "cp1250": ["łyżka", "mieszać", "kroić"],
    "cp1251": ["резать", "мешать"],
    "cp1252": ["gießen", "più", "it’s 10°"],  # noqa: RUF001
    "cp1253": ["κόβω", "ανακατεύω"],
    "cp932": ["切る", "混ぜる"],
    "cp949": ["자르기", "섞기"],
    "gbk": ["切菜", "搅拌"],
    "utf-8": ["~{a~}", "+AGE-", "🙂"],
    "utf-16": ["łyżka", "切る"],
}


def labels_in(path):
    return [segment.label for segment in read_timeline(path).segments]


@pytest.mark.parametrize(("encoding", "labels"), LABELS.items())
def test_labels_read_as_typed(tmp_path, encoding, labels):
    rows = [f"{i},{i + 1},{label}\r\n" for i, label in enumerate(labels)]
    path = tmp_path / "steps.csv"
    path.write_bytes("".join(["start,end,label\r\n", *rows]).encode(encoding))
    assert labels_in(path) == labels


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(tmp_path, encoding):
    rows = [f"{i},{i + 1},step {i % 2},{'x' * 500}\n" for i in range(500)]
    path = tmp_path / "steps.csv"
    path.write_text("".join(["start,end,label,note\n", *rows, "500,501,café,\n"]), encoding)
    assert labels_in(path)[-1] == "café"


def test_the_polish_case(shared):
    assert labels_in(shared / "cases/encodings/cp1250.csv")[:3] == LABELS["cp1250"]


def test_bytes_that_are_no_text_are_refused(tmp_path):
    path = tmp_path / "steps.csv"
    path.write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match="not a text file"):
        read_timeline(path)
