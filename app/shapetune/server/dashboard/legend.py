"""A mark and a colour for each winner on a map. The mark alone tells them apart: `B2` is the second tunable's
second commonest candidate."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_uppercase

from shapetune.spec.candidates import split_name

_COLOURS = 8  # and then grey


@dataclass(frozen=True)
class LegendEntry:
    mark: str
    colour: int
    cells: int
    predicted_cells: int
    order: tuple[int, int]  # of the marks


def legend_of(winners: Iterable[str], predicted: Iterable[str] = ()) -> dict[str, LegendEntry]:
    """By candidate, the commonest first. Predictions never change the order of those that have won."""
    won, guessed = Counter(sorted(winners)), Counter(sorted(predicted))
    cells = won.most_common() + [(name, 0) for name, _ in guessed.most_common() if name not in won]
    families: dict[str, list[str]] = {}
    for name, _ in cells:
        families.setdefault(split_name(name)[0], []).append(name)
    by_tunable = len(cells) > _COLOURS and len(families) > 1
    orders = {
        name: (family, place) for family, names in enumerate(families.values()) for place, name in enumerate(names)
    }
    legend = {}
    for rank, (name, count) in enumerate(cells):
        family, place = orders[name]
        number = str(place + 1) if len(families[split_name(name)[0]]) > 1 else ""
        legend[name] = LegendEntry(
            _letters(family) + number, min(family if by_tunable else rank, _COLOURS), count, guessed[name], orders[name]
        )
    return legend


def _letters(number: int) -> str:
    """A to Z, and then AA."""
    rounds, letter = divmod(number, len(ascii_uppercase))
    return (_letters(rounds - 1) if rounds else "") + ascii_uppercase[letter]
