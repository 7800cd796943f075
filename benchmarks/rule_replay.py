"""The rule that a lock carries, on real Triton timings, beside the predictor that it is distilled from.

python benchmarks/rule_replay.py [--recordings NAME...] [--seeds N...] [--folder PATH]

This is the "first pick" replay of prediction_replay.py. The rule is made from 200 random shapes. At 300 others, the
first of its configs that the shape offers is taken, or the library's call if there is none. As in a lock, it may choose
only configs that won at some shape.
"""

import argparse
import random
import time
from pathlib import Path
from statistics import fmean

from prediction_replay import FOLDER, Nearest, first_pick, name_of, read, time_of

import shapetune as st
from shapetune.tuning.distillation import Example, distil


class Distilled:
    def __init__(self, seed):
        self._told, self.names, self.tree = [], None, None

    def tell(self, shape, results):
        self._told.append((shape, results))

    def rank(self, shape, configs):
        if self.tree is None:
            known = {name_of(config): config for _, results in self._told for config, _ in results}
            winners = {name_of(min(results, key=time_of)[0]) for _, results in self._told}
            times = [
                (shape, {name_of(config): seconds for config, seconds in results}) for shape, results in self._told
            ]
            self.names, self.tree = distil(
                [Example(shape, each, winners & each.keys()) for shape, each in times], known
            )
        offered = {name_of(config): config for config in configs}
        ranked = [offered[name] for place in self.tree.ranking(shape) if (name := self.names[place]) in offered]
        return ranked or [config for config in configs if config[""] == "library"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--recordings", nargs="+", help="the default is all in the folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.recordings or sorted(path.name.split(".")[0] for path in options.folder.glob("*.jsonl.gz")):
        shapes = read(options.folder / f"{name}.jsonl.gz")
        for rule in (Nearest, st.Predictor, Distilled):
            started, runs = time.process_time(), {seed: rule(seed) for seed in options.seeds}
            loss = fmean(first_pick(run, random.Random(seed).sample(shapes, len(shapes))) for seed, run in runs.items())
            line = f"{name:16}{rule.__name__:11}loss {loss:.2%}{(time.process_time() - started) / len(runs):6.1f} CPU s"
            if rule is Distilled:
                configs, nodes = zip(*((len(run.names), len(run.tree.nodes)) for run in runs.values()), strict=True)
                line += f"  {fmean(configs):.0f} configs, {fmean(nodes):.0f} nodes"
            print(line, flush=True)


if __name__ == "__main__":
    main()
