"""The rule that a lock carries, on real Triton timings, beside the predictor that it is distilled from.

python -m benchmarks.rule_replay [--recordings NAME...] [--seeds N...] [--folder PATH]

This is the "first pick" replay of prediction_replay.py. The rule is made from 200 random shapes. At 300 others, the
first of its configs that the shape offers is taken, or the library's call if there is none. As in a lock, each choice
of dtypes and layouts has a tree, which may choose only configs that were among the five best at one of its shapes.
"""

import argparse
import random
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import shapetune as st
from benchmarks.prediction_replay import FOLDER, Nearest, first_pick, name_of, read, time_of
from shapetune.tuning.distillation import Example, distil


class Rule:
    def __init__(self, seed):
        self._told, self.trees = [], None

    def tell(self, shape, results):
        self._told.append((shape, results))

    def rank(self, shape, configs):
        self.trees = self.trees or self._distil()
        offered = {name_of(config): config for config in configs}
        names = (t.names[place] for t in self.trees if t.words == words_of(shape) for place in t.tree.ranking(shape))
        return [offered[name] for name in names if name in offered] or [{"": "library"}]

    def _distil(self):
        examples, ranked = [], defaultdict(set)
        for shape, results in self._told:
            ranked[name_of(words_of(shape))] |= {name_of(config) for config, _ in sorted(results, key=time_of)[:5]}
        for shape, results in self._told:
            times = {name_of(config): seconds for config, seconds in results}
            examples.append(Example(shape, times, ranked[name_of(words_of(shape))] & times.keys()))
        return distil(examples, {name_of(config): config for _, results in self._told for config, _ in results})


def words_of(shape):
    return {name: value for name, value in shape.items() if isinstance(value, str)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--recordings", nargs="+", help="the default is all in the folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.recordings or sorted(path.name.split(".")[0] for path in options.folder.glob("*.jsonl.gz")):
        shapes = read(options.folder / f"{name}.jsonl.gz")
        for rule in (Nearest, st.Predictor, Rule):
            started, runs = time.process_time(), {seed: rule(seed) for seed in options.seeds}
            loss = fmean(first_pick(run, random.Random(seed).sample(shapes, len(shapes))) for seed, run in runs.items())
            line = f"{name:16}{rule.__name__:11}loss {loss:.2%}{(time.process_time() - started) / len(runs):6.1f} CPU s"
            if rule is Rule:
                trees = [tree for run in runs.values() for tree in run.trees]
                configs, nodes = fmean(len(each.names) for each in trees), fmean(len(each.tree.nodes) for each in trees)
                line += f"  {len(trees) / len(runs):.1f} trees, with {configs:.0f} configs and {nodes:.0f} nodes each"
            print(line, flush=True)


if __name__ == "__main__":
    main()
