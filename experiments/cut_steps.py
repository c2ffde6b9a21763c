"""Cuts a step out of test recordings, and sees whether `segment` and then `check` name it.

    python experiments/cut_steps.py DATA RUN FOLDER FOLD...

RUN is a segmenter that was trained on those folds of DATA. Each step that occurs once in a test
recording is cut out in turn: from the video, which is encoded again, or else from the features.
The model's timelines are kept in FOLDER. docs/results-checks.md has the results.
"""

import logging
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import actline
from actline.timeline import frame_at


def cut_video(video, step, output):
    import av

    with av.open(video) as source, av.open(output, "w") as target:
        rate, size = source.streams.video[0].average_rate, source.streams.video[0].codec_context
        stream = target.add_stream("libx264", rate, {"crf": "12", "preset": "ultrafast"})
        stream.width, stream.height = size.width, size.height
        cut = range(frame_at(step.start, float(rate)), frame_at(step.end, float(rate)))
        kept = (frame for index, frame in enumerate(source.decode(video=0)) if index not in cut)
        for index, frame in enumerate(kept):
            frame.pts, frame.time_base = index, 1 / rate
            target.mux(stream.encode(frame))
        target.mux(stream.encode())
    return output


def label_edits(data, run, folder, fold):
    """Write `ID.json` for each test recording, and `ID without LABEL.json` for each cut."""
    model = actline.load(run, fold=fold)
    videos = {path.stem: path for path in (data / "videos").glob("*")}
    options = {"extractor": "builtin"} if videos else {"fps": model.fps}
    dataset = actline.Dataset.open(data, **options)
    for recording in dataset.fold(fold)[1]:
        times = Counter(step.label for step in recording.timeline)
        once = [s for s in recording.timeline if times[s.label] == 1 and s.label != "background"]
        for step in [None, *once]:
            path = folder / f"{recording.id}{f' without {step.label}' if step else ''}.json"
            if path.exists():
                continue
            with tempfile.TemporaryDirectory() as scratch:
                source = videos[recording.id] if videos else recording.features
                if step and videos:
                    source = cut_video(source, step, Path(scratch, "cut.mp4"))
                elif step:
                    frames = slice(*(frame_at(t, model.fps) for t in (step.start, step.end)))
                    source = np.delete(source, frames, axis=0)
                actline.write_timeline(model.predict(source, progress=False), path)


def count_findings(run, folder, fold, *, with_confidence):
    """Give, for each outcome, whether each recording had it."""
    timelines = {path.stem: actline.read_timeline(path) for path in sorted(folder.glob("*.json"))}
    if not with_confidence:  # as in a .csv of one recording
        timelines = {
            name: actline.Timeline(actline.Segment(s.start, s.end, s.label) for s in timeline)
            for name, timeline in timelines.items()
        }
    outcomes = defaultdict(list)
    for one in actline.check(timelines, run, fold=fold)["recordings"]:
        _, _, label = one["id"].partition(" without ")
        firm, doubtful = (
            {f["label"] for f in one[key] if f["kind"] == "skipped"}
            for key in ("findings", "doubtful")
        )
        if label:
            outcomes["cut: named as skipped"].append(label in firm)
            outcomes["cut: named, or as a doubt"].append(label in firm | doubtful)
            outcomes[f"  {label}"].append(label in firm)
        else:
            outcomes["uncut: any finding"].append(bool(one["findings"]))
            outcomes["uncut: any skipped"].append(bool(firm))
            outcomes["uncut: any finding or doubt"].append(bool(one["findings"] + one["doubtful"]))
    return outcomes


def main(data, run, folder, folds):
    logging.disable(logging.WARNING)
    for fold in folds:
        label_edits(data, run, folder / f"fold-{fold}", fold)
    for with_confidence in (True, False):
        print("\nWith confidences" if with_confidence else "\nWithout them")
        pooled = defaultdict(list)
        for fold in folds:
            own = count_findings(
                run, folder / f"fold-{fold}", fold, with_confidence=with_confidence
            )
            for name, values in own.items():
                pooled[name] += values
        for name, values in sorted(pooled.items(), reverse=True):
            print(f"{name:32} {100 * np.mean(values):5.1f}% of {len(values)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), [*map(int, sys.argv[4:])])
