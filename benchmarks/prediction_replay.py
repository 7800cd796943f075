"""`st.Predictor` on real Triton timings at thousands of shapes, beside the rule of the nearest tuned shape.

python -m benchmarks.prediction_replay [first] [stream] [--recordings NAME...] [--seeds N...] [--folder PATH]

first   Tell 200 random shapes in full. At 300 others, take the first of the ranking, with no timing.
stream  500 random shapes from no history. At each, time only the shortlist, and tell only those times.

A slowdown is the best time among those picked over the shape's best, capped at 10. The loss is its geometric mean,
less 1. In the stream, the nearest rule races all at the first 12 shapes and at every 25th, and otherwise the best 15%.
"""

import argparse
import gzip
import json
import math
import random
import time
from pathlib import Path
from statistics import fmean

import numpy as np

import shapetune as st
from shapetune.tuning.distance import ShapeMetric

FOLDER = Path(__file__).parents[2] / "shared" / "shapes"


class Nearest:
    """Ranks as the nearest tuned shape did, and then as the next nearest."""

    def __init__(self, seed):
        self._metric, self._points, self._rankings = None, [], []

    def tell(self, shape, results):
        sizes = tuple(name for name, value in shape.items() if isinstance(value, int))
        self._metric = self._metric or ShapeMetric(sizes, tuple(name for name in shape if name not in sizes), ())
        self._points.append(self._metric.point(shape))
        self._rankings.append([name_of(config) for config, seconds in sorted(results, key=time_of) if seconds])

    def rank(self, shape, configs):
        distances = self._metric.distances(np.array(self._points), self._metric.point(shape)) if self._points else []
        names = dict.fromkeys(name for index in np.argsort(distances)[:6] for name in self._rankings[index])
        places = {name: place for place, name in enumerate(names)}
        return sorted(configs, key=lambda config: places.get(name_of(config), math.inf))

    def shortlist(self, shape, configs):
        is_full = len(self._points) < 12 or len(self._points) % 25 == 0
        return configs if is_full else self.rank(shape, configs)[: math.ceil(0.15 * len(configs))]


def name_of(config):
    return json.dumps(config, sort_keys=True)


def time_of(result):
    return result[1] or math.inf


def read(path):
    with gzip.open(path) as lines:
        return [(line["shape"], line["results"]) for line in map(json.loads, lines)]


def log_slowdown(picked, results):
    return math.log(min(min(map(time_of, picked)) / min(map(time_of, results)), 10))


def first_pick(predictor, shapes, told=200, asked=300):
    """The loss."""
    for shape, results in shapes[:told]:
        predictor.tell(shape, results)
    logs = []
    for shape, results in shapes[told : told + asked]:
        first = predictor.rank(shape, [config for config, _ in results])[0]
        logs.append(log_slowdown([result for result in results if result[0] == first], results))
    return math.expm1(fmean(logs))


def stream(predictor, shapes, length=500):
    """How many times fewer timings it took, and the loss."""
    logs, timed, offered = [], 0, 0
    for shape, results in shapes[:length]:
        shortlist = predictor.shortlist(shape, [config for config, _ in results])
        picked = [result for result in results if result[0] in shortlist]
        predictor.tell(shape, picked)
        logs.append(log_slowdown(picked, results))
        timed, offered = timed + len(picked), offered + len(results)
    return offered / timed, math.expm1(fmean(logs))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("replays", nargs="*", default=["first", "stream"])
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--recordings", nargs="+", help="the default is all in the folder")
    parser.add_argument("--seeds", nargs="+", type=int, help="the default is 0 1 2 for first, and 0 for stream")
    options = parser.parse_args()
    names = options.recordings or sorted(path.name.split(".")[0] for path in options.folder.glob("*.jsonl.gz"))
    if not names:
        parser.error(f"{options.folder} has no recordings")
    for name in names:
        shapes = read(options.folder / f"{name}.jsonl.gz")
        for replay in options.replays:
            seeds = options.seeds or ([0, 1, 2] if replay == "first" else [0])
            for rule in (Nearest, st.Predictor):
                started = time.process_time()
                runs = [(rule(seed), random.Random(seed).sample(shapes, len(shapes))) for seed in seeds]
                if replay == "first":
                    figures = f"loss {fmean(first_pick(*run) for run in runs):.2%}"
                else:
                    fewer, losses = zip(*(stream(*run) for run in runs), strict=True)
                    figures = f"loss {fmean(losses):.2%}, {fmean(fewer):.1f}x fewer timings"
                seconds = (time.process_time() - started) / len(seeds)
                print(f"{name:16}{replay:8}{rule.__name__:11}{figures:34}{seconds:5.1f} CPU s a run", flush=True)


if __name__ == "__main__":
    main()
