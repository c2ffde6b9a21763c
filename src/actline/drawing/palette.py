"""One colour for each class."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

# Okabe and Ito's seven, then each time the colour furthest from all before it, the distance being
# the least under normal vision and three simulated kinds of colour blindness.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#771144"),
    *("#88bb66", "#113388", "#99eeaa", "#886633", "#8899ff", "#554477", "#eebb55", "#884444"),
    *("#66ddff", "#553311", "#bbee88", "#ee7788"),
)
PAUSE = "#d9dce1"
INK, MUTED, FAINT, PAPER = "#1b2430", "#5b6675", "#e4e7ec", "#ffffff"
STRIPE_SHARE = 0.25  # of a swatch's height


class Swatch(NamedTuple):
    """No one can tell 200 colours apart, so later classes add a stripe of a second one."""

    fill: str
    stripe: str | None = None

    @property
    def ink(self) -> str:
        """For text on it."""
        red, green, blue = ((value / 255) ** 2.2 for value in bytes.fromhex(self.fill[1:]))
        return INK if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.215 else PAPER


class Palette:
    """Colours go by alphabetical order, so that a model, its run and its data agree on them."""

    def __init__(self, classes: Iterable[str], background: Collection[str]) -> None:
        self._background = background
        self._places: dict[str, int] = {}
        self.add(classes)

    def add(self, labels: Iterable[str]) -> None:
        """Those that it has keep their colours."""
        for label in sorted(set(labels) - set(self._background)):
            self._places.setdefault(label, len(self._places))

    def __getitem__(self, label: str) -> Swatch:
        if label in self._background:
            return Swatch(PAUSE)
        lap, first = divmod(self._places.setdefault(label, len(self._places)), len(COLOURS))
        second = (first + 7 * lap) % len(COLOURS)  # 7 is prime to 20: every pair comes once
        return Swatch(COLOURS[first], None if second == first else COLOURS[second])
