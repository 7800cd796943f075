"""Races on a scripted device that other programs disturb, which shows what the race's rules cost and save.

Each field has 72 candidates, of which a few are close to the best and most are over twice as slow. The device is slowed
1.3 to 4 times in bursts, whose lengths run from a tenth of a millisecond to 50. A wrong pick is over 2% behind.
"""

import math
import random
from bisect import bisect
from statistics import fmean

from benchmarks import harness
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.tune import tune
from tests.tuning.scripted_bench import ScriptedBench

FIELD = 72
_BETWEEN_SAMPLES = 150e-6  # a request to the runner and its reply


class DisturbedBench(ScriptedBench):
    """`share` of the time is disturbed. A long run is slowed for only that part of it."""

    def __init__(self, times, share, rng):
        super().__init__(times, noise=self._noise)
        self._share, self._rng = share, rng
        self._ends, self._slowdowns = [-rng.random()], [1]

    def _noise(self, name, clock):
        self.now += _BETWEEN_SAMPLES
        work, now = self.times[name], self.now
        while work > 1e-12:
            end, slowdown = self._spell_at(now)
            done = min(work, (end - now) / slowdown)
            work, now = work - done, min(end, now + done * slowdown)
        return (now - self.now) / self.times[name] * self._rng.lognormvariate(0, 0.01)

    def _spell_at(self, now):
        while self._ends[-1] <= now:
            length = 1e-4 * math.exp(self._rng.uniform(0, math.log(500)))
            self._ends.append(self._ends[-1] + length)
            self._slowdowns.append(1.3 * 3 ** self._rng.random() if self._rng.random() < self._share else 1)
        index = bisect(self._ends, now)
        return self._ends[index], self._slowdowns[index]


def field(best, rng):
    """The good candidates are neighbours in the plan, as those that share a param's value are."""
    start = rng.randrange(FIELD - 8)
    ratios = [1 + rng.expovariate(8) if start <= i < start + 8 else 1.3 * 6 ** rng.random() for i in range(FIELD)]
    return {str(index): best * ratio for index, ratio in enumerate(ratios)}


def score(best, share, races, seed=0):
    """The share of wrong picks, the mean and the worst loss, and the mean seconds on the device."""
    losses, seconds = [], []
    for race in range(races):
        rng = random.Random(f"{seed} {race}")
        times = field(best, rng)
        bench = DisturbedBench(times, share, rng)
        losses.append(times[tune(RacePlan((), (tuple(times),)), bench).ranking[0]] / min(times.values()) - 1)
        seconds.append(bench.now)
    return fmean(loss > 0.02 for loss in losses), fmean(losses), max(losses), fmean(seconds)


def main(races):
    harness.heading(f"{races} races each", "Best time", "Disturbed", "Wrong", "Mean loss", "Worst", "Device time")
    for best in (100e-6, 3e-3):
        for share in (0, 0.1, 0.3):
            wrong, mean, worst, seconds = score(best, share, races)
            cells = f"{wrong:.1%}", f"{mean:.2%}", f"{worst:.0%}", f"{seconds * 1e3:.0f} ms"
            harness.row(f"{best * 1e3:g} ms", f"{share:.0%}", *cells)


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--races", type=int, default=400)
    main(**vars(parser.parse_args()))
