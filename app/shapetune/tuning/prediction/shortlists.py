"""Which configs are worth timing, and the record that says whether timing only those is safe.

A shortlist starts with the likeliest config. It then takes the one that is expected to improve most on those that it
has, for as long as that gain is worth a *price*. So it is short where the winner is plain, and it does not fill up
with near copies of one config."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapetune.tuning.prediction.observations import Floats, Indices

MOST_LOSS = 0.01
FEWEST_RACES = 8
RACES_RECORDED = 100
_LONGEST = 32
# The expected gains, as shares of the kernel's time, that one more timing must bring. The highest safe one is used.
_PRICES = 0.005 * 0.7 ** np.arange(12)
_STANDARD_ERRORS = 0.5
_WIDER = 1.15


@dataclass(frozen=True)
class Picks:
    """Places among `offered` configs in the order of picking, and the gain that each was expected to bring."""

    places: Indices
    gains: Floats
    offered: int

    @classmethod
    def greedy(cls, places: Indices, scenarios: Floats, offered: int) -> "Picks":
        """`scenarios[i]` has losses that the config at `places[i]` might have. The likeliest comes first."""
        picked, gains, best = [0], [np.inf], scenarios[0]
        while len(picked) < min(len(places), _LONGEST + 1) and gains[-1] >= _PRICES[-1]:
            expected = (best - scenarios).clip(0).mean(axis=1)
            expected[picked] = -1
            picked.append(int(expected.argmax()))
            gains.append(expected.max())
            best = np.minimum(best, scenarios[picked[-1]])
        return cls(places[picked], np.array(gains), offered)

    def at(self, price: float) -> Indices | None:
        places = self.places[self.gains >= price]
        return places if is_short(len(places), self.offered) else None


def is_short(length: int, offered: int) -> bool:
    """A longer list would save little, and a full race teaches more."""
    return length <= min(offered // 2, _LONGEST)


@dataclass(frozen=True)
class Audit:
    """What the shortlist would have lost at each price, in a full race that its model had not seen. The loss is None
    where it would have raced all."""

    offered: int
    losses: list[float | None]

    @classmethod
    def of(cls, picks: Picks, losses: Floats) -> "Audit":
        lists = map(picks.at, _PRICES)
        return cls(len(losses), [None if places is None else float(losses[places].min()) for places in lists])


@dataclass(frozen=True)
class TrackRecord:
    """Shortlists at this price had this mean `loss` in so many `races`, which vouch for up to `most_offered`
    configs."""

    price: float
    loss: float
    races: int
    most_offered: int


def earned(audits: Sequence[Audit]) -> TrackRecord | None:
    """The shortest shortlists that have lost under 1% in the latest audits, with a margin for chance."""
    for step, price in enumerate(_PRICES):
        cut = [(audit.offered, loss) for audit in audits[-RACES_RECORDED:] if (loss := audit.losses[step]) is not None]
        if len(cut) >= FEWEST_RACES:
            offered, losses = np.array(cut).T
            if np.expm1(losses.mean() + _STANDARD_ERRORS * losses.std(ddof=1) / np.sqrt(len(cut))) < MOST_LOSS:
                most_offered = int(_WIDER * np.sort(offered)[-FEWEST_RACES // 2])
                return TrackRecord(float(price), float(np.expm1(losses.mean())), len(cut), most_offered)
    return None
