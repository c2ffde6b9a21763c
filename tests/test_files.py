import os
from pathlib import Path

import pytest

from actline import InputError
from actline.files import replace_folder, write_text


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    path = tmp_path / "results.json"
    write_text(path, "old")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"results\.json"):
        write_text(path, "new")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("results.json", "old")]


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    write_text(tmp_path / "model" / "a", "old")
    with pytest.raises(KeyboardInterrupt), replace_folder(tmp_path / "model") as partial:
        write_text(partial / "a", "half")
        raise KeyboardInterrupt
    assert (tmp_path / "model" / "a").read_text() == "old"

    with replace_folder(tmp_path / "model") as partial:
        write_text(partial / "b", "new")
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["b", "model"]


def test_the_old_folder_survives_ctrl_c_between_the_renames(tmp_path, monkeypatch):
    write_text(tmp_path / "model" / "a", "old")
    rename = Path.rename

    def interrupted(path, target):
        rename(path, target)
        if path.name == "model":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt), replace_folder(tmp_path / "model") as partial:
        write_text(partial / "b", "new")
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["a", "model"]


def test_the_old_folder_comes_back_after_a_kill_between_the_renames(tmp_path):
    write_text(tmp_path / ".model.previous" / "a", "old")
    write_text(tmp_path / ".model.partial" / "b", "new")
    with pytest.raises(KeyboardInterrupt), replace_folder(tmp_path / "model"):
        raise KeyboardInterrupt
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["a", "model"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a device or a pipe"):
        write_text(tmp_path / "pipe", "new")
    assert (tmp_path / "pipe").is_fifo()
