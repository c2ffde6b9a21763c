import json

import numpy as np
import pytest

from actline import Dataset, Segment, Timeline
from actline.data.metadata import describe_training_data
from actline.runs.predict import write_prediction
from clips import wandering, write_clip
from helpers import write_lines

PREDICTED = Timeline([Segment(0, 2, "cut"), Segment(2, 12, "mix")])


@pytest.fixture
def write(tmp_path):
    """For a video with 40 frames in its first two seconds, and 40 in the next ten."""
    times = np.concatenate([np.arange(40) / 20, 2 + np.arange(40) / 4])
    write_clip(tmp_path / "videos" / "a.mkv", wandering(80), rate=4, times=times)
    write_lines(tmp_path / "annotations" / "a.csv", ["start,end,label", "0,2,cut", "2,12,mix"])
    data = Dataset.open(tmp_path, extractor="builtin")
    metadata = describe_training_data(data, data.frame_counts(), 1)
    video = tmp_path / "videos" / "a.mkv"
    return lambda path: write_prediction(PREDICTED, data[0], video, metadata, path, None, None)


def test_a_label_a_frame_counts_a_variable_rate_videos_own_frames(write, tmp_path):
    write(tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text().split() == ["cut"] * 40 + ["mix"] * 40


def test_a_file_that_may_hold_corrections_is_kept(write, tmp_path):
    path, versions = tmp_path / "a.eaf", []
    for correction in ("slice", "chop", "dice"):
        write(path)
        versions.append(path.read_text().replace("cut", correction))
        path.write_text(versions[-1])
    assert [copy.read_text() for copy in sorted(tmp_path.glob("a.eaf.*"))] == versions[:2]


def test_a_boris_project_of_predictions_states_its_videos_facts(write, tmp_path):
    write(tmp_path / "a.boris")
    facts = json.loads((tmp_path / "a.boris").read_text())["observations"]["a"]["media_info"]
    assert facts["hasAudio"] == {"videos/a.mkv": False}
    assert 12 < facts["length"]["videos/a.mkv"] < 12.01
