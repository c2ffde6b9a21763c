"""`mapping.txt`: the classes of a dataset, in the order that networks number them."""

import re
from pathlib import Path

from actline.errors import InputError
from actline.files import numbered_lines
from actline.formats.labels import composed
from actline.limits import MAX_CLASSES, check_limit

_NUMBERED = re.compile(r"(\d{1,18})(?:\s*[,;]\s*|\s+)(.+)")


def read_mapping(path: Path) -> tuple[str, ...]:
    """Lines of `number name`, as the field writes them, or bare names."""
    lines = [(n, composed(line)) for n, line in numbered_lines(path) if not line.startswith("#")]
    if not lines:
        raise InputError(f"{path} is empty. List the classes as '0 name', or remove the file.")
    check_limit(path, len(lines), MAX_CLASSES, "classes", "Check that it is the right file.")
    matches = [_NUMBERED.fullmatch(line) for _, line in lines]
    numbered = sum(match is not None for match in matches) > len(lines) / 2

    names: dict[int, str] = {}
    for (line_number, line), match in zip(lines, matches, strict=True):
        where = f"{path}, line {line_number}"
        if numbered and match is None:
            raise InputError(f"{where}: {line!r} has no number. Write it as in '0 name'.")
        number, name = (int(match[1]), match[2]) if numbered and match else (line_number, line)
        if number in names or name in names.values():
            twice = number if number in names else repr(name)
            raise InputError(f"{where}: {twice} is listed twice. Give each class one line.")
        names[number] = name
    return tuple(names[number] for number in sorted(names))
