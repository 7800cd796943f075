"""Replays the search on GPU spaces that were measured exhaustively, counting evaluations to come within 5% of the best.

FOLDER has a gzipped CSV for each KERNEL__DEVICE, and a README.md whose table has the peers' figures.
  score   cold, warm and misled, on the spaces of that table
  select  chooses settings with one kernel left out, and scores them on that kernel
  unseen  the folder's other spaces, at 1%
  stop    what stopping at `settled` loses
  peer    Kernel Tuner beside the cold search
"""

import random
from functools import cache
from pathlib import Path
from statistics import geometric_mean

from benchmarks import harness, search_peer
from benchmarks import search_spaces as spaces
from shapetune.tuning.search.settings import SearchSettings

CANDIDATES = [
    SearchSettings(),
    SearchSettings(optimism=0.5),
    SearchSettings(optimism=1.5),
    SearchSettings(roundness=0),
    SearchSettings(additive=0.2),
]
CHOOSING_SEEDS = range(5)
PEERS = ("TPE", "genetic", "hybrid_vndx", "dual annealing")


class Study:
    def __init__(self, folder, seeds):
        self.seeds = seeds
        by_file = {path.name.partition(".")[0]: spaces.read(path) for path in sorted(folder.glob("*.csv.gz"))}
        lines = (folder / "README.md").read_text().splitlines()
        header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| "))
        self.peers = {by_file[row[0]]: dict(zip(header, row, strict=True)) for row in rows if row[0] in by_file}
        self.all, self.scored = list(by_file.values()), list(self.peers)

    def cold(self, recording, seed):
        return []

    def warm(self, recording, seed):
        return spaces.history_from([r for r in self.all if r.kernel == recording.kernel and r is not recording], seed)

    def shuffled(self, recording, seed):
        """Each tune's times are dealt out afresh. Its configs still show where it spent its effort."""
        rng = random.Random(seed)
        return [
            list(zip([config for config, _ in tune], rng.sample([s for _, s in tune], len(tune)), strict=True))
            for tune in self.warm(recording, seed)
        ]

    def scrambled(self, recording, seed):
        """The times go to random configs."""
        rng = random.Random(seed)
        return [[(rng.choice(recording.configs), s) for _, s in tune] for tune in self.warm(recording, seed)]

    def reversed(self, recording, seed):
        return [[(config, s and 1 / s) for config, s in tune] for tune in self.warm(recording, seed)]

    def foreign(self, recording, seed):
        """From the kernel that shares fewest of its params."""
        other = min(self.scored, key=lambda r: len(r.configs[0].keys() & recording.configs[0].keys()))
        return spaces.history_from([r for r in self.all if r.kernel == other.kernel], seed)

    def best_peer(self, recordings):
        return min(geometric_mean(float(self.peers[r][peer]) for r in recordings) for peer in PEERS)


@cache
def counts(recording, history, seeds, settings=SearchSettings()):  # noqa: B008
    return [spaces.evaluations(recording, spaces.replay(recording, s, history(recording, s), settings)) for s in seeds]


def columns_for(study, *histories):
    return {h.__name__.title(): lambda recording, h=h: counts(recording, h, study.seeds) for h in histories}


def score(study):
    histories = study.cold, study.warm, study.shuffled, study.scrambled, study.foreign, study.reversed
    summaries = spaces.tabulate("Evaluations to come within 5%", study.scored, columns_for(study, *histories))
    harness.row("Against cold", *(f"{summary / summaries[0]:.2f}x" for summary in summaries))


def select(study):
    """Settings are chosen on a few seeds of their own, and the left-out kernel is scored on the study's."""

    def figures(recordings, settings, seeds=CHOOSING_SEEDS):
        return [spaces.typical(counts(r, h, seeds, settings) for r in recordings) for h in (study.cold, study.warm)]

    harness.heading("On every kernel, with the seeds that choose", "Settings", "Cold", "Warm")
    for settings in CANDIDATES:
        harness.row(settings, *(f"{figure:.1f}" for figure in figures(study.scored, settings)))

    harness.heading("Left out", "Kernel", "Chosen on the others", "Best peer", "Cold", "Warm")
    gains = []
    for kernel in dict.fromkeys(recording.kernel for recording in study.scored):
        left_out = [recording for recording in study.scored if recording.kernel == kernel]
        others = [recording for recording in study.scored if recording.kernel != kernel]
        chosen = min(CANDIDATES, key=lambda settings: geometric_mean(figures(others, settings)))
        peer, ours = study.best_peer(left_out), figures(left_out, chosen, study.seeds)
        harness.row(kernel, chosen, f"{peer:.0f}", *(f"{figure:.1f} ({peer / figure:.1f}x)" for figure in ours))
        gains.append([peer / figure for figure in ours])
    harness.row("Geometric mean", "", "", *(f"{geometric_mean(column):.1f}x" for column in zip(*gains, strict=True)))


def unseen(study):
    recordings = [recording for recording in study.all if recording not in study.scored]
    for recording in recordings:
        recording.within = 1.01

    def at_random(recording):
        entries = recording.entries
        return [spaces.evaluations(recording, random.Random(s).sample(entries, len(entries))) for s in range(101)]

    columns = {"Random": at_random, "Kernel Tuner": lambda recording: search_peer.counts(recording, study.seeds)}
    spaces.tabulate("Evaluations to come within 1%", recordings, columns | columns_for(study, study.cold, study.warm))


def stop(study):
    harness.heading("At `settled`, with 3% noise and cut-offs", "History", *spaces.STOP_COLUMNS)
    for history in (study.cold, study.warm, study.foreign):
        runs = [(r, spaces.replay_live(r, seed, history(r, seed))) for r in study.scored for seed in study.seeds]
        harness.row(history.__name__.title(), *spaces.stop_figures(runs))


def peer(study):
    columns = {"Kernel Tuner": lambda recording: search_peer.counts(recording, study.seeds)}
    spaces.tabulate("Evaluations to come within 5%", study.scored, columns | columns_for(study, study.cold))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (score, select, unseen, stop, peer)}
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    spaces.add_seed_options(parser)
    options = parser.parse_args()
    chosen_study = Study(options.folder, spaces.seeds(options))
    for name in options.parts:
        parts[name](chosen_study)
