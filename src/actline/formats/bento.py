"""Bento's .annot files, which MARS writes too. A channel is a track."""

import re

from actline.formats.annotation import DEFAULT_TRACK, Entry
from actline.formats.media import stem
from actline.formats.source import Source
from actline.formats.times import parse_number

_FACT = re.compile(r"(movie file|annotation [a-z ]+)(?:\(s\))?:[\s,;]*(.*)", re.IGNORECASE)
_CHANNEL = re.compile(r"([^>].*?)-{5}-*+")


def is_annot(source: Source) -> bool:
    return any(re.match(r'[\s"]*Bento\sannotation\sfile', line) for _, line in source.lines(1))


def read_annot(source: Source) -> list[Entry]:
    facts, bouts = {}, []
    track, label = DEFAULT_TRACK, None
    for number, written in source.lines():
        line = written.replace("\xa0", " ").strip(' \t,;"')
        if line.startswith(">"):
            label = line[1:]
        elif line.endswith("-----") and (heading := _CHANNEL.fullmatch(line[:1000])):
            track, label = heading[1], None
        elif label is None:
            if fact := _FACT.fullmatch(line):
                facts[fact[1].lower()] = fact[2]
        elif not line.lower().startswith("start"):
            cells = re.split(r"[\s;]+" if re.search(r"\d[\s;]", line) else r",\s*", line)
            try:
                start, stop, *duration = (parse_number(c.replace(",", ".")) for c in cells)
            except ValueError:
                problem = f"{line[:40]!r} is not a start, a stop and a duration. Correct it."
                raise source.error(number, problem) from None
            bouts.append((start, stop, duration, label, f"line {number}", track))

    stated = facts.get("annotation framerate", "").replace(",", ".")
    rate = (parse_number(stated) if stated else 0) or source.fps
    if not rate:
        raise source.error(1, "the file states no frame rate. Give `fps`.")
    entry = Entry(aliases=(stem(facts.get("movie file", "")),), frame_s=1 / rate)
    # Bento tells seconds from frames by their decimals. Either way, a stop is the last frame.
    in_seconds = "annotation start time" in facts or any(
        value % 1 for start, stop, duration, *_ in bouts for value in (start, stop, *duration)
    )
    for start, stop, _, name, place, channel in bouts:
        if in_seconds:
            entry.add(start, round(stop + 1 / rate, 9), name, place, channel)
        else:
            entry.add(max(start - 1, 0) / rate, stop / rate, name, place, channel)
    if (first := facts.get("annotation start frame", "1")) not in ("0", "1"):
        entry.doubt(
            f"its annotation starts at frame {first[:20]}, and its times are read as counting from "
            "the movie's start. Check a bout against the movie."
        )
    return [entry]
