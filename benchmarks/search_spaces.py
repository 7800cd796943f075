"""Spaces that were measured exhaustively, and searches replayed on them."""

import csv
import gzip
import math
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean, median

from shapetune.tuning.search import Search
from shapetune.tuning.search.settings import Settings

BATCH, CAP = 4, 1000
HISTORY_LENGTH = 100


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


def replay(recording, seed, history=(), settings=Settings()):  # noqa: B008
    """(config, seconds) for each evaluation, up to the cap."""
    search = Search(recording.configs, history, seed, settings=settings)
    while search.told < CAP and (batch := search.ask(BATCH)):
        for config in batch:
            search.tell(config, recording.seconds(config))
            yield config, recording.seconds(config)


def evaluations(recording, entries):
    """How many of `entries` it takes to come close enough to the best."""
    return next((count for count, (_, seconds) in enumerate(entries, 1) if recording.is_reached(seconds)), CAP)


def replay_live(recording, seed, history, rng, noise=0.03, cutoff=4):
    """As a worker searches: until it has settled, with noisy times, and slow runs cut off. Gives what it told."""
    search, told = Search(recording.configs, history, seed), []
    while not search.settled and search.told < CAP:
        for config in search.ask(BATCH):
            seconds = recording.seconds(config)
            if seconds is not None:
                limit = cutoff * search.best[1] if search.best else math.inf
                seconds = min(seconds * rng.lognormvariate(0, noise), limit)
            search.tell(config, seconds)
            told.append((config, seconds))
    return told


def typical(counts):
    """The geometric mean, over spaces, of the median over seeds."""
    return geometric_mean(map(median, counts))
