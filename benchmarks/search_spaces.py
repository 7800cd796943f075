"""Spaces that were measured exhaustively, and searches replayed on them."""

import csv
import gzip
import math
import random
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from statistics import fmean, geometric_mean, median

from benchmarks import harness
from shapetune.tuning.search import Search
from shapetune.tuning.search.settings import SearchSettings

BATCH, CAP = 4, 1000
HISTORY_LENGTH = 100
FINALISTS = 8
STOP_COLUMNS = "Median evaluations", "Mean loss", "Within 5%", "Worst loss"


@dataclass(eq=False)
class Recording:
    """`entries` has (config, seconds or None) for every config. It is reached at `within` times the best."""

    kernel: str
    where: str
    entries: list
    within: float = 1.05

    @property
    def name(self):
        return f"{self.kernel}, {self.where}"

    @cached_property
    def configs(self):
        return [config for config, _ in self.entries]

    @cached_property
    def best(self):
        return min(seconds for _, seconds in self.entries if seconds is not None)

    @cached_property
    def _times(self):
        return {tuple(config.values()): seconds for config, seconds in self.entries}

    def seconds(self, config):
        return self._times[tuple(config.values())]

    def is_reached(self, seconds):
        return seconds is not None and seconds <= self.within * self.best


def read(path):
    with gzip.open(path, "rt") as file:
        header, *rows = csv.reader(file)
    time = header.index("time_ms")
    entries = [
        (dict(zip(header[:time], map(int, row[:time]), strict=True)), float(row[time]) / 1e3 if row[time] else None)
        for row in rows
    ]
    return Recording(*path.name.partition(".")[0].split("__"), entries)


def replay(recording, seed, history=(), settings=SearchSettings()):  # noqa: B008
    """(config, seconds) for each evaluation, up to the cap."""
    search = Search(recording.configs, history, seed, settings=settings)
    while search.told < CAP and (batch := search.ask(BATCH)):
        for config in batch:
            search.tell(config, recording.seconds(config))
            yield config, recording.seconds(config)


@cache
def earlier_tune(recording, seed):
    return list(islice(replay(recording, seed + 10**6), HISTORY_LENGTH))


def history_from(recordings, seed):
    """In no telling order."""
    return [earlier_tune(recording, seed) for recording in random.Random(seed).sample(recordings, len(recordings))]


def evaluations(recording, entries):
    """How many of `entries` it takes to come close enough to the best."""
    capped = enumerate(islice(entries, CAP), 1)
    return next((count for count, (_, seconds) in capped if recording.is_reached(seconds)), CAP)


def replay_live(recording, seed, history=(), noise=0.03, cutoff=4):
    """As a worker searches: until it has settled, with noisy times, and slow runs cut off. Gives what it told."""
    search, told, rng = Search(recording.configs, history, seed), [], random.Random(seed)
    while not search.settled and search.told < CAP:
        for config in search.ask(BATCH):
            seconds = recording.seconds(config)
            if seconds is not None:
                limit = cutoff * search.best[1] if search.best else math.inf
                seconds = min(seconds * rng.lognormvariate(0, noise), limit)
            search.tell(config, seconds)
            told.append((config, seconds))
    return told


def stop_figures(runs):
    """For (recording, what was told): evaluations, and the loss if a final race finds the best of the finalists."""
    losses = []
    for recording, told in runs:
        finalists = sorted((entry for entry in told if entry[1] is not None), key=lambda entry: entry[1])[:FINALISTS]
        losses.append(min(recording.seconds(config) for config, _ in finalists) / recording.best - 1)
    within = fmean(loss <= 0.05 for loss in losses)
    return f"{median(len(told) for _, told in runs):.0f}", f"{fmean(losses):.1%}", f"{within:.0%}", f"{max(losses):.0%}"


def typical(counts):
    """The geometric mean, over spaces, of the median over seeds."""
    return geometric_mean(map(median, counts))


def tabulate(title, recordings, columns):
    """`columns` maps titles to functions that give a recording's counts. Returns each column's summary."""
    harness.heading(title, "Space", *columns)
    table = []
    for recording in recordings:
        table.append([column(recording) for column in columns.values()])
        harness.row(recording.name, *(f"{median(cell):g}" for cell in table[-1]))
    summaries = [typical(column) for column in zip(*table, strict=True)]
    harness.row("Geometric mean", *(f"{summary:.1f}" for summary in summaries))
    return summaries


def add_seed_options(parser, count=15):
    parser.add_argument("--seeds", type=int, default=count)
    parser.add_argument("--first-seed", type=int, default=5000, help="the search was developed on seeds below 2,000")


def seeds(options):
    return range(options.first_seed, options.first_seed + options.seeds)
