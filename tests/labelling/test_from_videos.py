"""From bare videos to a model, with tags alone."""

import shutil
import subprocess
import sys

import pytest

import actline as library
from clips import write_video_dataset
from helpers import write_lines

pytestmark = pytest.mark.slow


def test_videos_are_suggested_without_torch_and_then_trained_on_from_tags(tmp_path, small):
    data = write_video_dataset(tmp_path / "data", 3)
    truth = {r.id: r.timeline for r in library.Dataset.open(data)}
    shutil.rmtree(data / "annotations")
    code = (
        "import sys, actline; found = actline.suggest(sys.argv[1]); "
        "assert len(found['recordings']) == 3 and found['moments'] and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, data], check=True)

    *tagged, bare = truth
    rows = (f"{name},{s.start + 0.3},{s.label}" for name in tagged for s in truth[name])
    write_lines(data / "tags.csv", ["recording,time,label", *rows])
    quiet = {"fold": "none", "progress": False, "report": False}
    library.train("segment", data, tmp_path / "run", sample_fps=5, **small, **quiet)
    made = library.read_timeline(tmp_path / "run" / "pseudo-labels" / f"{bare}.csv")
    assert [s.label for s in made] == [s.label for s in truth[bare]]
    assert [s.start for s in made] == pytest.approx([s.start for s in truth[bare]], abs=0.5)
    assert library.suggest(data, tmp_path / "run")["recordings"][0] == {"id": bare}
