"""Replays recorded GPU timings through the race, beside a fixed 7 samples and CubeCL's rule.

Each file in FOLDER is a gzipped CSV with a row for each configuration and its consecutive timings in
`s0`..`s31`. A replay races 60 of them, drawn at random. Each starts with its real first timing, warm-up and
all, and goes on from a random place among the rest. A pick is wrong if its median over all 32 timings is
more than 2% above the field's best.
"""

import csv
import gzip
import random
from itertools import chain, cycle, islice
from pathlib import Path
from statistics import fmean, median

from benchmarks import harness
from shapetune.tuning.evidence import Rules
from shapetune.tuning.outcome import Sample
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.tune import tune

FIELD = 60


class Recording:
    """A bench on which every candidate is right. Checks are free here, as the other rules make none."""

    def __init__(self, field, rng):
        self.samples, self._clock = 0, 0.0
        self._streams = {
            name: chain(times[:1], islice(cycle(times[1:]), rng.randrange(len(times) - 1), None))
            for name, times in field.items()
        }

    def prepare(self, names):
        pass

    def duplicate_of(self, name):
        return None

    def check(self, name, thorough):
        pass

    def clock(self):
        return self._clock

    def sample(self, name, cutoff=None):
        seconds = next(self._streams[name])
        self.samples += 1
        self._clock += seconds
        return Sample(seconds)


def race(names, bench, rules=Rules()):  # noqa: B008
    return tune(RacePlan((), (tuple(names),)), bench, rules=rules).ranking[0]


def fixed_seven(names, bench):
    """Kernel Tuner's default: the mean of 7."""
    return min(names, key=lambda name: fmean(bench.sample(name).seconds for _ in range(7)))


def cubecl(names, bench):
    """Round-robin, 3 to 10 samples; from the third on, what is 1.5x behind is dropped."""
    samples = {name: [] for name in names}
    for count in range(1, 11):
        for name, times in samples.items():
            times.append(bench.sample(name).seconds)
        best = min(map(median, samples.values()))
        if count >= 3:
            samples = {name: times for name, times in samples.items() if median(times) <= 1.5 * best}
            if len(samples) == 1:
                break
    return min(samples, key=lambda name: median(samples[name]))


def read(path):
    with gzip.open(path, "rt") as file:
        return {str(i): [float(row[f"s{n}"]) / 1e3 for n in range(32)] for i, row in enumerate(csv.DictReader(file))}


def score(rule, recorded, replays, seed=0):
    """The share of wrong picks, the mean loss, and the samples taken for each candidate."""
    rng, losses, samples = random.Random(seed), [], 0
    truth = {name: median(times) for name, times in recorded.items()}
    for _ in range(replays):
        names = rng.sample(sorted(recorded), FIELD)
        bench = Recording({name: recorded[name] for name in names}, rng)
        losses.append(truth[rule(names, bench)] / min(truth[name] for name in names) - 1)
        samples += bench.samples
    return fmean(loss > 0.02 for loss in losses), fmean(losses), samples / replays / FIELD


def main(folder, replays):
    rules = {"shapetune": race, "Fixed 7": fixed_seven, "CubeCL's": cubecl}
    harness.heading("Wrong picks, mean loss, samples a candidate", "Recording", *rules)
    for path in sorted(folder.glob("*.csv.gz")):
        scores = [score(rule, read(path), replays) for rule in rules.values()]
        harness.row(path.name.partition(".")[0], *(f"{w:.1%}, {loss:.2%}, {n:.1f}" for w, loss, n in scores))


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--replays", type=int, default=1000)
    main(**vars(parser.parse_args()))
